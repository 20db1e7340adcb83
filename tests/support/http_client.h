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

  // A POST that the server has taken up, and that stays open until its body is sent.
  void begin_upload(std::string_view path, std::string_view body);
  HttpResponse finish_upload();

  // Whether a receive would find something, without waiting.
  bool has_news() const;

  HttpResponse receive_head();
  std::string receive_chunk();   // empty at the end of the body
  std::string receive_chunks();  // the rest of the body
  HttpResponse receive();
  std::string receive_some(size_t max_size);  // empty once the server has closed
  std::string receive_until_closed();

  HttpResponse request(std::string_view path, std::string_view body = {}, std::string_view headers = {});

 private:
  bool read_more();
  std::string take(size_t size);
  std::string take_through(std::string_view end);

  int socket_;
  std::string unread_;
  std::string unsent_body_;
};

}  // namespace moraine::testing
