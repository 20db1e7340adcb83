#include "server/router/upstream.h"

#include <array>
#include <boost/asio/write.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>

namespace moraine {

struct Upstream::Transfer : std::enable_shared_from_this<Transfer> {
  using error_code = boost::system::error_code;

  Transfer(Wire::Socket socket, std::string request, std::function<void()> wake)
      : socket(std::move(socket)), request(std::move(request)), wake(std::move(wake)) {
    parser.body_limit(UINT64_MAX);
    parser.eager(true);
  }

  // A failure shows in the response, which may also be a refusal that came before the end of the request.
  void send() {
    boost::asio::async_write(socket, boost::asio::buffer(request),
                             [self = shared_from_this()](const error_code& /*error*/, size_t /*count*/) {
                               std::string().swap(self->request);
                               self->wake();
                             });
  }

  void receive() {
    if (has_ended || std::exchange(is_receiving, true)) return;
    socket.async_read_some(boost::asio::buffer(buffer),
                           [self = shared_from_this()](const error_code& error, size_t count) {
                             self->is_receiving = false;
                             self->has_ended = error || !self->parse({self->buffer.data(), count});
                             if (!self->streams()) self->receive();
                             self->wake();
                           });
  }

  // Returns whether there is more to come.
  bool parse(std::string_view bytes) {
    unparsed += bytes;
    error_code error;
    unparsed.erase(0, parser.put(boost::asio::buffer(unparsed), error));
    return !parser.is_done() && (!error || error == boost::beast::http::error::need_more);
  }

  bool streams() const { return parser.is_header_done() && parser.chunked(); }

  Wire::Socket socket;
  std::string request;
  std::function<void()> wake;
  boost::beast::http::response_parser<boost::beast::http::string_body> parser;
  std::array<char, 16 << 10> buffer{};
  std::string unparsed;
  size_t num_searched = 0;  // of the body, for the end of an event
  bool is_receiving = false;
  bool has_ended = false;
};

Upstream::Upstream(Wire::Socket socket, std::string request, std::function<void()> wake)
    : transfer_(std::make_shared<Transfer>(std::move(socket), std::move(request), std::move(wake))) {
  transfer_->send();
  transfer_->receive();
}

Upstream::~Upstream() {
  boost::system::error_code ignored;
  transfer_->socket.close(ignored);  // NOLINT(bugprone-unused-return-value): it is `ignored` again
}

bool Upstream::is_sending() const { return !transfer_->request.empty() && !has_ended(); }

bool Upstream::has_ended() const { return transfer_->has_ended; }

bool Upstream::is_whole() const { return transfer_->parser.is_done(); }

bool Upstream::streams() const { return transfer_->streams(); }

Reply Upstream::take_reply() {
  auto& response = transfer_->parser.get();
  return {static_cast<int>(response.result_int()), std::move(response.body())};
}

// Half an event would spoil the error that follows it if the process is lost.
std::string Upstream::take_events() {
  transfer_->receive();
  std::string& text = transfer_->parser.get().body();
  const size_t from = std::max<size_t>(transfer_->num_searched, 1) - 1;
  const size_t last = std::string_view(text).substr(from).rfind("\n\n");
  std::string events = text.substr(0, last == text.npos ? 0 : from + last + 2);
  text.erase(0, events.size());
  transfer_->num_searched = text.size();
  return events;
}

}  // namespace moraine
