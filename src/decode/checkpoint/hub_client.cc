#include "decode/checkpoint/hub_client.h"

#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/strip.h"
#include "decode/checkpoint/hub_cache.h"
#include "decode/checkpoint/json.h"

namespace reprise::decode {
namespace {

constexpr int kMaxRedirects = 10;
constexpr int kMaxDownloadAttempts = 5;
constexpr char kRoomAdvice[] = "; free some space, or set HF_HOME to a folder on another disk";

std::string PercentEncode(const std::string& text, absl::string_view also_plain) {
  std::string encoded;
  for (const char c : text) {
    const bool plain =
        absl::ascii_isalnum(c) || absl::StrContains("-._~", c) || absl::StrContains(also_plain, c);
    encoded += plain ? std::string(1, c) : absl::StrFormat("%%%02X", static_cast<uint8_t>(c));
  }
  return encoded;
}

std::optional<int64_t> ByteCount(const std::string& text) {
  int64_t bytes = 0;
  if (!absl::SimpleAtoi(text, &bytes) || bytes < 0) return std::nullopt;
  return bytes;
}

// The blob's name: the entity tag without its quotes, or empty if that is no plain file name.
std::string BlobName(const HttpReply& reply) {
  constexpr size_t kMaxLength = 128;
  std::string header = reply.Header("x-linked-etag");
  if (header.empty()) header = reply.Header("etag");
  const absl::string_view tag =
      absl::StripSuffix(absl::StripPrefix(absl::StripPrefix(header, "W/"), "\""), "\"");
  const bool plain = std::all_of(tag.begin(), tag.end(), [](char c) {
    return absl::ascii_isalnum(c) || c == '-' || c == '_';
  });
  return plain && tag.size() <= kMaxLength ? std::string{tag} : "";
}

absl::Status CheckRoom(const File& file, uint64_t needed) {
  struct statvfs disk = {};
  // Some network file systems report no size at all.
  if (fstatvfs(file.fd(), &disk) != 0 || disk.f_blocks == 0) return absl::OkStatus();
  const uint64_t available = uint64_t{disk.f_bavail} * disk.f_frsize;
  if (needed <= available) return absl::OkStatus();
  return Error(Code::kUnavailable, "it needs ", needed, " bytes and the cache's disk has ",
               available, kRoomAdvice);
}

// Appends the body of one reply to an unfinished blob.
class BlobWriter {
 public:
  BlobWriter(const File& file, int64_t length, std::optional<int64_t> total)
      : file_(file), length_(length), total_(total) {}

  absl::Status Restart() {
    length_ = 0;
    if (ftruncate(file_.fd(), 0) != 0) return file_.LastError(Code::kUnavailable, "write");
    return absl::OkStatus();
  }

  absl::Status CheckHash(const HttpClient& http, const std::string& expected) {
    REPRISE_ASSIGN_OR_RETURN(const std::string actual, http.Sha256OfFile(file_.path()));
    return actual == expected ? absl::OkStatus() : Discard("does not have the file's SHA-256");
  }

  absl::Status Append(const HttpReply& reply, absl::string_view data) {
    if (!std::exchange(begun_, true)) REPRISE_RETURN_IF_ERROR(Begin(reply));
    const auto count = static_cast<int64_t>(data.size());
    if (total_.has_value() && length_ + count > *total_) return Discard("is longer than announced");
    const absl::Status written = file_.Write(data);
    if (!written.ok()) return Error(Code::kUnavailable, written.message(), kRoomAdvice);
    length_ += count;
    return absl::OkStatus();
  }

  // After a reply that ended without an error.
  absl::Status CheckWhole(const HttpReply& reply) {
    if (total_.has_value() ? length_ == *total_ : reply.framed) return absl::OkStatus();
    // A body that says it is whole and is too short is some other document, not the file's start.
    if (reply.framed) return Discard("is shorter than announced");
    return Error(Code::kUnavailable, "the connection closed after ", length_,
                 " bytes, which may not be all; try again");
  }

  int64_t length() const { return length_; }
  int64_t total() const { return total_.value_or(0); }

 private:
  absl::Status Begin(const HttpReply& reply) {
    if (reply.status == 206) {
      const bool continues =
          absl::StartsWith(reply.Header("content-range"), absl::StrCat("bytes ", length_, "-"));
      return continues ? absl::OkStatus() : Discard("holds the wrong part of the file");
    }
    const std::optional<int64_t> size = ByteCount(reply.Header("content-length"));
    if (!total_.has_value()) total_ = size;
    if (size.has_value() && size != total_) return Discard("differs in size from the file");
    return Restart();  // The server ignored the range, if there was one.
  }

  absl::Status Discard(absl::string_view fault) {
    REPRISE_RETURN_IF_ERROR(Restart());
    return Error(Code::kUnavailable, "the server's reply ", fault, "; try again");
  }

  const File& file_;
  int64_t length_;
  std::optional<int64_t> total_;
  bool begun_ = false;
};

}  // namespace

absl::StatusOr<HubClient> HubClient::Connect(std::string repo) {
  REPRISE_ASSIGN_OR_RETURN(HubConnection connection, ReadHubConnection());
  REPRISE_ASSIGN_OR_RETURN(std::unique_ptr<HttpClient> http, HttpClient::Create(connection));
  return HubClient(std::move(repo), std::move(connection), std::move(http));
}

HubClient::HubClient(std::string repo, HubConnection connection, std::unique_ptr<HttpClient> http)
    : repo_(std::move(repo)), connection_(std::move(connection)), http_(std::move(http)) {
  const std::string& endpoint = connection_.endpoint;
  origin_ = endpoint.substr(0, endpoint.find('/', endpoint.find("//") + 2)) + "/";
}

std::string HubClient::host() const {
  const std::string authority(absl::StripSuffix(origin_, "/"));
  return authority.substr(authority.find_last_of("/@") + 1);  // Without any password.
}

std::string HubClient::Url(const std::string& revision, const std::string& name) const {
  return absl::StrCat(connection_.endpoint, "/", repo_, "/resolve/", PercentEncode(revision, ""),
                      "/", PercentEncode(name, "/"));
}

absl::StatusOr<HttpReply> HubClient::Follow(HttpRequest request) {
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    request.bearer_token = absl::StartsWith(request.url, origin_) ? connection_.token : "";
    REPRISE_ASSIGN_OR_RETURN(HttpReply reply, http_->Send(request));
    if (reply.redirect.empty()) return reply;
    // A file's commit and tag are on the hub's own reply, not on that of the storage behind it.
    const bool describes_file =
        !reply.Header("x-linked-etag").empty() ||
        (!reply.Header("x-repo-commit").empty() && !absl::StartsWith(reply.redirect, origin_));
    if (!request.on_body && describes_file) return reply;
    const bool allowed =
        absl::StartsWith(reply.redirect, "https://") ||
        (absl::StartsWith(reply.redirect, "http://") && absl::StartsWith(request.url, "http://"));
    if (!allowed) return Error(Code::kUnavailable, "refused a redirect to a URL that is not HTTPS");
    request.url = reply.redirect;
  }
  return Error(Code::kUnavailable, "too many redirects; check HF_ENDPOINT");
}

absl::Status HubClient::Refusal(const HttpReply& reply) const {
  const std::string code = reply.Header("x-error-code");
  const std::string message = reply.Header("x-error-message");
  const std::string said =
      absl::StrCat("HTTP ", reply.status, message.empty() ? "" : " " + Quoted(message));
  if (code == "GatedRepo") {
    return Error(Code::kNotFound, "the model is gated; accept its terms at ", host(), "/", repo_,
                 " and set HF_TOKEN to that account's token");
  }
  if (code == "RevisionNotFound") return Error(Code::kNotFound, "there is no such revision");
  // The hub answers 401 for a repository that does not exist, so as not to reveal private ones.
  if (code == "RepoNotFound" || reply.status == 401 || reply.status == 403) {
    return Error(Code::kNotFound, "no such model, or no access to it (", said,
                 "); check the name, and HF_TOKEN if the model is private");
  }
  return Error(Code::kUnavailable, "the server answered ", said, "; try again later");
}

absl::StatusOr<RemoteFile> HubClient::Describe(const std::string& revision,
                                               const std::string& name) {
  HttpRequest request;
  request.url = Url(revision, name);
  REPRISE_ASSIGN_OR_RETURN(const HttpReply reply, Follow(request));
  RemoteFile remote;
  remote.name = name;
  const std::string code = reply.Header("x-error-code");
  if (reply.status == 404 && (code.empty() || code == "EntryNotFound")) {
    remote.presence =
        code.empty() ? RemoteFile::Presence::kNotServed : RemoteFile::Presence::kAbsent;
    return remote;
  }
  if (!reply.succeeded() && reply.redirect.empty()) return Refusal(reply);

  remote.commit = reply.Header("x-repo-commit");
  remote.etag = BlobName(reply);
  if (!IsCommitHash(remote.commit) || remote.etag.empty()) {
    return Error(Code::kUnavailable, "the reply for ", name,
                 " has no valid commit and ETag; check HF_ENDPOINT and any proxy");
  }
  if (IsCommitHash(revision) && remote.commit != revision) {
    return Error(Code::kUnavailable, "the server offers ", name, " from commit ", remote.commit,
                 " instead of ", revision, "; try again");
  }
  // Git LFS names a file by its hash. A mirror's own ETag may be anything.
  remote.etag_is_sha256 = !reply.Header("x-linked-etag").empty() && remote.etag.size() == 64;
  remote.size = ByteCount(reply.Header("x-linked-size"));
  if (!remote.size.has_value() && reply.succeeded()) {
    remote.size = ByteCount(reply.Header("content-length"));
  }
  return remote;
}

absl::Status HubClient::Download(const RemoteFile& remote, const File& partial,
                                 const std::function<void(int64_t, int64_t)>& report) {
  for (int attempt = 1;; ++attempt) {
    REPRISE_ASSIGN_OR_RETURN(const size_t held, partial.Size());
    BlobWriter writer(partial, static_cast<int64_t>(held), remote.size);
    if (writer.length() >= writer.total()) REPRISE_RETURN_IF_ERROR(writer.Restart());
    REPRISE_RETURN_IF_ERROR(CheckRoom(partial, writer.total() - writer.length()));

    HttpRequest request;
    request.url = Url(remote.commit, remote.name);
    request.first_byte = writer.length();
    request.on_body = [&](const HttpReply& reply, absl::string_view data) {
      REPRISE_RETURN_IF_ERROR(writer.Append(reply, data));
      report(writer.length(), writer.total());
      return absl::OkStatus();
    };
    const absl::StatusOr<HttpReply> reply = Follow(request);
    // The hub has just described the file, so this comes from its storage or from a proxy.
    if (reply.ok() && reply->status == 403 && reply->Header("x-error-code").empty()) {
      return Error(Code::kUnavailable, "the download of ", remote.name,
                   " was refused (HTTP 403); check any proxy, and try again");
    }
    if (reply.ok() && !reply->succeeded()) return Refusal(*reply);
    absl::Status status = reply.ok() ? writer.CheckWhole(*reply) : reply.status();
    if (status.ok() && remote.etag_is_sha256) return writer.CheckHash(*http_, remote.etag);
    // A connection that dropped after making headway is worth another try.
    if (status.ok() || writer.length() <= request.first_byte || attempt == kMaxDownloadAttempts) {
      return status;
    }
  }
}

}  // namespace reprise::decode
