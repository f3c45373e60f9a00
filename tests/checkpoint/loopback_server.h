// A minimal HTTP server on 127.0.0.1, for one request per connection.
#ifndef REPRISE_TESTS_CHECKPOINT_LOOPBACK_SERVER_H_
#define REPRISE_TESTS_CHECKPOINT_LOOPBACK_SERVER_H_

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace reprise::test {

class LoopbackServer {
 public:
  struct Request {
    std::string Header(const std::string& name) const {
      return headers.count(name) != 0 ? headers.at(name) : "";
    }

    std::string method;
    std::string path;
    std::map<std::string, std::string> headers;
  };

  struct Reply {
    int status = 200;  // 0 sends nothing, and waits for the client to give up.
    std::map<std::string, std::string> headers = {};
    std::string body = {};
    size_t sent_bytes = std::string::npos;  // The connection drops after this much of the body.
    bool sends_length = true;
  };

  explicit LoopbackServer(std::function<Reply(const Request&)> handler)
      : handler_(std::move(handler)), socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
    sockaddr_in address = {};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    socklen_t length = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (bind(socket_, generic, length) != 0 || listen(socket_, SOMAXCONN) != 0 ||
        getsockname(socket_, generic, &length) != 0) {
      std::abort();
    }
    url_ = absl::StrCat("http://127.0.0.1:", ntohs(address.sin_port));
    thread_ = std::thread([this] {
      for (int client; (client = accept(socket_, nullptr, nullptr)) >= 0; close(client)) {
        Serve(client);
      }
    });
  }

  ~LoopbackServer() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }

  const std::string& url() const { return url_; }

  // The requests since the last call.
  std::vector<Request> TakeRequests() {
    const std::lock_guard<std::mutex> lock(mutex_);
    return std::exchange(requests_, {});
  }

 private:
  void Serve(int client) {
    std::string head;
    char byte = 0;
    while (!absl::EndsWith(head, "\r\n\r\n")) {
      if (read(client, &byte, 1) != 1) return;
      head += byte;
    }
    const std::vector<std::string> words = absl::StrSplit(head, ' ');
    Request request = {words[0], words[1], {}};
    for (const absl::string_view line : absl::StrSplit(head, "\r\n")) {
      request.headers.insert(std::pair<std::string, std::string>(absl::StrSplit(line, ": ")));
    }
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      requests_.push_back(request);
    }
    const Reply reply = handler_(request);
    if (reply.status == 0) {
      while (read(client, &byte, 1) == 1) continue;
      return;
    }
    std::string text = absl::StrCat("HTTP/1.1 ", reply.status, " -\r\nConnection: close\r\n");
    if (reply.sends_length) absl::StrAppend(&text, "Content-Length: ", reply.body.size(), "\r\n");
    for (const auto& [name, value] : reply.headers) {
      absl::StrAppend(&text, name, ": ", value, "\r\n");
    }
    absl::StrAppend(&text, "\r\n",
                    reply.body.substr(0, request.method == "HEAD" ? 0 : reply.sent_bytes));
    send(client, text.data(), text.size(), MSG_NOSIGNAL);
  }

  std::function<Reply(const Request&)> handler_;
  int socket_;
  std::string url_;
  std::mutex mutex_;
  std::vector<Request> requests_;
  std::thread thread_;
};

}  // namespace reprise::test

#endif  // REPRISE_TESTS_CHECKPOINT_LOOPBACK_SERVER_H_
