#pragma once

#include <string>
#include <string_view>

namespace moraine::testing {

struct HttpResponse {
  int status = 0;
  std::string head;  // the status line and the headers
  std::string body;
};

// A connection to a port on 127.0.0.1 that sends exactly the bytes it is given. Throws where a real client
// would give up.
class HttpClient {
 public:
  explicit HttpClient(int port);
  ~HttpClient();
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;

  void send(std::string_view bytes) const;

  // A GET without a body, else a POST. Each of `headers` ends with CRLF.
  void send_request(std::string_view path, std::string_view body = {}, std::string_view headers = {}) const;

  HttpResponse receive_head();
  std::string receive_chunk();  // empty at the end of the body
  HttpResponse receive();
  std::string receive_until_closed();

  HttpResponse request(std::string_view path, std::string_view body = {}, std::string_view headers = {});

 private:
  bool read_more();
  std::string take(size_t size);
  std::string take_through(std::string_view end);

  int socket_;
  std::string unread_;
};

}  // namespace moraine::testing
