// Single HTTP requests. http_curl.cc implements them; without libcurl, http_absent.cc refuses.
#ifndef REPRISE_DECODE_CHECKPOINT_HTTP_H_
#define REPRISE_DECODE_CHECKPOINT_HTTP_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/strings/string_view.h"
#include "decode/checkpoint/hub_settings.h"
#include "reprise/status.h"

namespace reprise::decode {

struct HttpReply {
  // Empty if the header is absent. `name` is in lower case.
  std::string Header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
  bool succeeded() const { return status / 100 == 2; }

  int status = 0;
  std::map<std::string, std::string> headers;
  std::string redirect;  // The absolute URL that a redirect leads to.
  // Whether the protocol marks the body's end, so that a dropped connection is an error.
  bool framed = false;
};

struct HttpRequest {
  std::string url;
  std::string bearer_token;
  int64_t first_byte = 0;  // Above 0, asks for a range.
  // Takes the body of a successful reply, piece by piece. Without it, the request is a HEAD.
  std::function<absl::Status(const HttpReply&, absl::string_view)> on_body;
};

// Reuses connections, and follows no redirect. Threads: one caller at a time.
class HttpClient {
 public:
  // Takes the timeout and the certificates from `connection`.
  static absl::StatusOr<std::unique_ptr<HttpClient>> Create(const HubConnection& connection);
  virtual ~HttpClient() = default;

  // Any whole reply is a success here. A failed transfer is kUnavailable, or on_body's own error.
  virtual absl::StatusOr<HttpReply> Send(const HttpRequest& request) = 0;

  // In hexadecimal, for checking a download. Its library is needed only where libcurl is.
  virtual absl::StatusOr<std::string> Sha256OfFile(const std::string& path) const = 0;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_CHECKPOINT_HTTP_H_
