#include <curl/curl.h>
#include <dlfcn.h>
#include <sha2.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "decode/checkpoint/http.h"

namespace reprise::decode {
namespace {

using CurlLong = long;  // NOLINT(google-runtime-int): the type of libcurl's numeric options.
using CurlHandle = std::unique_ptr<CURL, decltype(&curl_easy_cleanup)>;
using CurlList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

// Opened at the first download. With the thirty libraries that it needs, linking it would cost
// every process 5 MB and half of its start-up time.
struct Libcurl {
  static const Libcurl& Get() {
    static const Libcurl kOpened;
    return kOpened;
  }

  void* const library = dlopen("libcurl.so.4", RTLD_NOW | RTLD_LOCAL);
// NOLINTBEGIN(bugprone-macro-parentheses): it declares a name.
#define REPRISE_CURL_CALL(name) \
  decltype(&curl_##name) name = reinterpret_cast<decltype(name)>(dlsym(library, "curl_" #name))
  // NOLINTEND(bugprone-macro-parentheses)
  REPRISE_CURL_CALL(easy_cleanup);
  REPRISE_CURL_CALL(easy_getinfo);
  REPRISE_CURL_CALL(easy_init);
  REPRISE_CURL_CALL(easy_perform);
  REPRISE_CURL_CALL(easy_setopt);
  REPRISE_CURL_CALL(easy_strerror);
  REPRISE_CURL_CALL(global_init);
  REPRISE_CURL_CALL(slist_append);
  REPRISE_CURL_CALL(slist_free_all);
#undef REPRISE_CURL_CALL
};

struct CurlTransfer {
  static size_t OnHeader(char* data, size_t, size_t size, void* self) {
    HttpReply& reply = static_cast<CurlTransfer*>(self)->reply;
    const absl::string_view line(data, size);
    if (absl::StartsWith(line, "HTTP/")) {
      // A proxy's reply, or an interim one, may have come first.
      reply = HttpReply();
      reply.framed = !absl::StartsWith(line, "HTTP/1");
      return absl::SimpleAtoi(line.substr(line.find(' ') + 1, 3), &reply.status) ? size : 0;
    }
    const std::pair<absl::string_view, absl::string_view> field =
        absl::StrSplit(line, absl::MaxSplits(':', 1));
    const std::string name = absl::AsciiStrToLower(field.first);
    reply.headers[name] = std::string(absl::StripAsciiWhitespace(field.second));
    reply.framed |= name == "content-length" || name == "transfer-encoding";
    return size;
  }

  static size_t OnBody(char* data, size_t, size_t size, void* self) {
    auto& transfer = *static_cast<CurlTransfer*>(self);
    if (transfer.reply.succeeded()) {
      transfer.body_status = transfer.request->on_body(transfer.reply, {data, size});
    }
    return transfer.body_status.ok() ? size : 0;
  }

  const HttpRequest* request = nullptr;
  HttpReply reply;
  absl::Status body_status;
};

class CurlClient final : public HttpClient {
 public:
  CurlClient(CurlHandle handle, const HubConnection& connection) : handle_(std::move(handle)) {
    constexpr int kMaxTimeoutSeconds = 1'000'000;  // libcurl refuses much larger ones.
    const CurlLong timeout = std::min(connection.timeout_seconds, kMaxTimeoutSeconds);
    Set(CURLOPT_USERAGENT, "reprise");
    Set(CURLOPT_NOSIGNAL, CurlLong{1});
    Set(CURLOPT_CONNECTTIMEOUT, timeout);
    Set(CURLOPT_LOW_SPEED_LIMIT, CurlLong{1});
    Set(CURLOPT_LOW_SPEED_TIME, timeout);
    Set(CURLOPT_BUFFERSIZE, CurlLong{CURL_MAX_READ_SIZE});
    Set(CURLOPT_HEADERFUNCTION, &CurlTransfer::OnHeader);
    Set(CURLOPT_WRITEFUNCTION, &CurlTransfer::OnBody);
    if (!connection.ca_file.empty()) Set(CURLOPT_CAINFO, connection.ca_file.c_str());
    if (!connection.ca_folder.empty()) Set(CURLOPT_CAPATH, connection.ca_folder.c_str());
  }

  absl::StatusOr<HttpReply> Send(const HttpRequest& request) override {
    std::vector<std::string> lines = {"Accept-Encoding: identity"};
    if (!request.bearer_token.empty()) {
      lines.push_back("Authorization: Bearer " + request.bearer_token);
    }
    if (request.first_byte > 0) {
      lines.push_back(absl::StrCat("Range: bytes=", request.first_byte, "-"));
    }
    CurlList headers(nullptr, curl_.slist_free_all);
    for (const std::string& line : lines) {
      headers.reset(curl_.slist_append(headers.release(), line.c_str()));
    }
    CurlTransfer transfer;
    transfer.request = &request;
    Set(CURLOPT_URL, request.url.c_str());
    Set(request.on_body ? CURLOPT_HTTPGET : CURLOPT_NOBODY, CurlLong{1});
    Set(CURLOPT_HTTPHEADER, headers.get());
    Set(CURLOPT_HEADERDATA, &transfer);
    Set(CURLOPT_WRITEDATA, &transfer);

    const CURLcode result = curl_.easy_perform(handle_.get());
    REPRISE_RETURN_IF_ERROR(transfer.body_status);
    if (result != CURLE_OK) {
      const bool is_trust =
          result == CURLE_PEER_FAILED_VERIFICATION || result == CURLE_SSL_CACERT_BADFILE;
      return Error(Code::kUnavailable, curl_.easy_strerror(result),
                   is_trust ? "; set SSL_CERT_FILE to the certificates that your network needs"
                            : "; check the network and HF_ENDPOINT, and try again");
    }
    const char* redirect = nullptr;
    curl_.easy_getinfo(handle_.get(), CURLINFO_REDIRECT_URL, &redirect);
    if (redirect != nullptr) transfer.reply.redirect = redirect;
    return std::move(transfer.reply);
  }

  absl::StatusOr<std::string> Sha256OfFile(const std::string& path) const override {
    char digest[SHA256_DIGEST_STRING_LENGTH];
    if (SHA256File(path.c_str(), digest) == nullptr) {
      return Error(Code::kUnavailable, "cannot read ", path);
    }
    return digest;
  }

 private:
  template <class T>
  void Set(CURLoption option, T value) {
    curl_.easy_setopt(handle_.get(), option, value);
  }

  const Libcurl& curl_ = Libcurl::Get();
  CurlHandle handle_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpClient>> HttpClient::Create(const HubConnection& connection) {
  const Libcurl& curl = Libcurl::Get();
  if (curl.library == nullptr) {
    return Error(
        Code::kUnsupported,
        "libcurl.so.4 does not load; install libcurl, or fetch the model with `hf download`");
  }
  static const CURLcode kStarted = curl.global_init(CURL_GLOBAL_DEFAULT);
  CurlHandle handle(kStarted == CURLE_OK ? curl.easy_init() : nullptr, curl.easy_cleanup);
  if (handle == nullptr) return Error(Code::kUnavailable, "libcurl failed to start");
  return std::unique_ptr<HttpClient>(std::make_unique<CurlClient>(std::move(handle), connection));
}

}  // namespace reprise::decode
