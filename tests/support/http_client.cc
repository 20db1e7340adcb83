#include "support/http_client.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "base/error.h"
#include "support/sanitizers.h"

namespace moraine::testing {

HttpClient::HttpClient(int port) : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const timeval patience{.tv_sec = kIsSanitized ? 600 : 120};
  setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  const int on = 1;
  setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    throw Error("cannot connect to port {}: {}", port, errno_text());
  }
}

HttpClient::~HttpClient() { close(socket_); }

void HttpClient::send(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0) throw Error("cannot send: {}", errno_text());
    bytes.remove_prefix(count);
  }
}

void HttpClient::send_request(std::string_view path, std::string_view body, std::string_view headers) const {
  send(fmt::format("{} {} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n{}\r\n{}",
                   body.empty() ? "GET" : "POST", path, body.size(), headers, body));
}

void HttpClient::begin_upload(std::string_view path, std::string_view body) {
  send(fmt::format("POST {} HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: {}\r\n\r\n", path,
                   body.size()));
  if (const HttpResponse response = receive_head(); response.status != 100) throw Error("{}", response.head);
  unsent_body_ = body;
}

HttpResponse HttpClient::finish_upload() {
  send(unsent_body_);
  return receive();
}

bool HttpClient::has_news() const {
  pollfd input{socket_, POLLIN, 0};
  return !unread_.empty() || poll(&input, 1, 0) > 0;
}

HttpResponse HttpClient::receive_head() {
  const std::string head = take_through("\r\n\r\n");
  return {.status = std::stoi(head.substr(head.find(' '))), .head = head};
}

std::string HttpClient::receive_chunk() {
  std::string chunk = take(std::stoul(take_through("\r\n"), nullptr, 16));
  if (take(2) != "\r\n") throw Error("a chunk is longer than it says");
  return chunk;
}

std::string HttpClient::receive_chunks() {
  std::string body;
  for (std::string chunk = receive_chunk(); !chunk.empty(); chunk = receive_chunk()) body += chunk;
  return body;
}

HttpResponse HttpClient::receive() {
  constexpr std::string_view kLength = "Content-Length: ";
  HttpResponse response = receive_head();
  if (const size_t at = response.head.find(kLength); at != std::string::npos) {
    response.body = take(std::stoul(response.head.substr(at + kLength.size())));
  } else if (response.head.find("Transfer-Encoding: chunked") != std::string::npos) {
    response.body = receive_chunks();
  } else {
    response.body = receive_until_closed();
  }
  return response;
}

std::string HttpClient::receive_some(size_t max_size) {
  if (unread_.empty()) read_more();
  return take(std::min(max_size, unread_.size()));
}

std::string HttpClient::receive_until_closed() {
  while (read_more()) {
  }
  return take(unread_.size());
}

HttpResponse HttpClient::request(std::string_view path, std::string_view body, std::string_view headers) {
  send_request(path, body, headers);
  return receive();
}

bool HttpClient::read_more() {
  std::array<char, 1 << 16> bytes{};
  const ssize_t count = recv(socket_, bytes.data(), bytes.size(), 0);
  if (count < 0) throw Error("cannot receive: {}", errno_text());
  unread_.append(bytes.data(), count);
  return count > 0;
}

std::string HttpClient::take(size_t size) {
  while (unread_.size() < size) {
    if (!read_more()) throw Error("the server closed the connection");
  }
  std::string taken = unread_.substr(0, size);
  unread_.erase(0, size);
  return taken;
}

std::string HttpClient::take_through(std::string_view end) {
  std::string taken;
  while (!taken.ends_with(end)) taken += take(1);
  return taken;
}

}  // namespace moraine::testing
