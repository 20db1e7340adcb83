#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>

#include "base/error.h"

namespace moraine::testing {

// A web server on loopback that sends fixed bytes for each path. After an empty reply it says nothing until
// the client gives up.
class ImageHost {
 public:
  explicit ImageHost(std::map<std::string, std::string> replies) : replies_(std::move(replies)) {
    setenv("no_proxy", "*", 1);
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof(address);
    if (bind(listener_, generic, size) != 0 || listen(listener_, 8) != 0 ||
        getsockname(listener_, generic, &size) != 0) {
      throw Error("cannot listen on loopback: {}", errno_text());
    }
    port_ = ntohs(address.sin_port);
    thread_ = std::thread([this] { serve(); });
  }

  ~ImageHost() {
    shutdown(listener_, SHUT_RDWR);
    thread_.join();
    close(listener_);
  }

  std::string url(std::string_view path, std::string_view host = "127.0.0.1") const {
    return fmt::format("http://{}:{}{}", host, port_, path);
  }

  int num_requests() const { return num_requests_; }

  static std::string ok(const std::string& body) { return "HTTP/1.0 200 OK\r\n\r\n" + body; }
  static std::string redirect(const std::string& url) {
    return "HTTP/1.0 302 Found\r\nLocation: " + url + "\r\n\r\n";
  }

 private:
  void serve() {
    for (int client = 0; (client = accept(listener_, nullptr, nullptr)) >= 0; close(client)) {
      ++num_requests_;
      std::string request;
      char next = 0;
      while (!request.ends_with("\r\n\r\n") && recv(client, &next, 1, 0) == 1) request += next;
      const size_t path_at = request.find(' ') + 1;
      const auto found = replies_.find(request.substr(path_at, request.find(' ', path_at) - path_at));
      const std::string reply = found == replies_.end() ? "HTTP/1.0 404 Not Found\r\n\r\n" : found->second;
      send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
      if (reply.empty()) recv(client, &next, 1, 0);
    }
  }

  std::map<std::string, std::string> replies_;
  int listener_ = socket(AF_INET, SOCK_STREAM, 0);
  int port_ = 0;
  std::atomic<int> num_requests_ = 0;
  std::thread thread_;
};

}  // namespace moraine::testing
