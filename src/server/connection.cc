#include "server/connection.h"

#include <algorithm>

#include "api/routes.h"
#include "base/log.h"
#include "server/access.h"
#include "server/forwarding.h"
#include "server/merged_metrics.h"
#include "server/page.h"

namespace moraine {

using boost::asio::awaitable;

awaitable<void> Connection::serve(ServerState& server, Wire::Socket socket, std::string client_address) {
  try {
    Connection connection(server, std::move(socket), std::move(client_address));
    while (connection.wire_->is_reusable()) co_await connection.answer_next();
    co_await connection.wire_->linger();
  } catch (const ClientGone&) {                   // NOLINT(bugprone-empty-catch): nobody is left to tell
  } catch (const boost::system::system_error&) {  // NOLINT(bugprone-empty-catch): nor then
  } catch (const std::exception& exception) {
    log_error("a connection failed: {}", exception.what());
  }
}

Connection::Connection(ServerState& server, Wire::Socket socket, std::string client_address)
    : server_(server),
      wire_(std::make_shared<Wire>(std::move(socket), server.options.client_timeout, server.tls)),
      client_address_(std::move(client_address)) {
  server_.connections.insert(this);
}

// NOLINTNEXTLINE(bugprone-exception-escape): Asio throws here only if the reactor itself has failed.
Connection::~Connection() {
  close();
  if (record_) publish_record(/*was_delivered=*/false);
  if (!wire_->tls_problem().empty() && server_.options.request_log.is_on) {
    log_info("TLS with {} failed: {}", client_address_, wire_->tls_problem());
  }
  if (is_queued_) --server_.num_queued;
  server_.connections.erase(this);
}

Wire::Clock::duration Connection::idle_time() const {
  return is_answering_ ? Wire::Clock::duration() : Wire::Clock::now() - idle_since_;
}

std::optional<std::string> Connection::tenant() const {
  return server_.is_behind_router ? forwarded_tenant(request())
                                  : find_tenant(request(), server_.options.api_keys);
}

awaitable<void> Connection::answer_next() {
  try {
    co_await wire_->read_head();
    record();
    co_await answer();
  } catch (const RequestError& error) {
    send_reply(error_reply(error.failure(), request().path));
  }
  co_await wire_->flush();
  publish_record(/*was_delivered=*/true);
  if (std::exchange(is_queued_, false)) --server_.num_queued;
  is_answering_ = false;
  idle_since_ = Wire::Clock::now();
  co_await wire_->sleep_until(idle_since_);  // gives others a turn, however many requests have come already
}

awaitable<void> Connection::answer() {
  refuse_foreign_host(request(), server_.options.allowed_hosts);
  const CorsOptions& cors = server_.options.cors;
  if (is_preflight(request(), cors)) {
    send_whole(200, "text/plain", "", grant_preflight(request(), cors));
  } else if (request().path == "/metrics") {
    co_await answer_metrics();
  } else if (request().path == "/health") {
    answer_health();
  } else if (request().path == "/") {
    answer_page();
  } else if (request().path == "/version") {
    answer_version();
  } else {
    co_await answer_call();
  }
}

awaitable<void> Connection::answer_metrics() {
  require_method_get();
  const bool sends_all_prompts = server_.options.api_keys.size() <= 1 && tenant();
  std::vector<std::string> texts =
      co_await server_.backend.metrics(*this, /*with_routing=*/sends_all_prompts);
  std::string text;
  const std::function<void()> merge = [&] {
    for (const auto& [model, metrics] : server_.http_metrics) texts.push_back(metrics.text());
    text = merge_metrics(texts);
  };
  co_await run_on(server_.reporter, merge);
  send_whole(200, "text/plain; version=0.0.4; charset=utf-8", text);
}

void Connection::answer_health() {
  require_method_get();
  require_not_draining();
  server_.backend.require_health();
  send_whole(200, "text/plain", "");
}

// A browser cannot send a key with an address. So its 401 is the page too, which holds nothing of this server
// and asks for the key. No cookie is set, which leaves other sites nothing to ride on.
void Connection::answer_page() {
  if (request().header("accept").find("text/html") == std::string_view::npos) require_api_key();
  require_method_get();
  const bool has_key = tenant().has_value();
  HttpHeaders headers = page_headers();
  if (!has_key) headers.emplace_back("WWW-Authenticate", "Bearer");
  send_whole(has_key ? 200 : 401, "text/html; charset=utf-8", page_html(), std::move(headers));
}

void Connection::answer_version() {
  require_api_key();
  require_method_get();
  send_whole(200, "application/json", fmt::format(R"({{"version":"{}"}})", server_.options.version));
}

awaitable<void> Connection::answer_call() {
  require_api_key();
  refuse_foreign_form(request(), server_.options.cors);
  require_not_draining();
  is_answering_ = true;
  co_await server_.backend.answer(*this);
}

void Connection::require_method_get() const {
  if (request().method != "GET") throw RequestError(wrong_method(request().path, "GET"));
}

void Connection::require_api_key() const {
  if (tenant()) return;
  throw RequestError({
      .status = 401,
      .message = R"(the API key is missing or wrong; send "Authorization: Bearer KEY" or "x-api-key: KEY")",
      .code = "invalid_api_key",
  });
}

void Connection::require_not_draining() const {
  if (server_.is_draining) throw RequestError({.status = 503, .message = "the server is shutting down"});
}

// The place is taken after the body has come, so that clients which stall in theirs keep nobody out.
awaitable<std::string> Connection::read_body(HeldBody& held) {
  const std::function<void(size_t)> hold = [&held](size_t num_bytes) { held.grow_to(num_bytes); };
  std::string body = co_await wire_->read_body(hold);
  if (request().method == "POST") {
    if (server_.num_queued >= server_.options.max_num_queued_reqs) refuse_as_full(server_.options);
    is_queued_ = true;
    ++server_.num_queued;
  }
  co_return body;
}

awaitable<void> Connection::sleep_until(Wire::Clock::time_point time) {
  if (wire_->has_hung_up()) throw ClientGone();
  co_await wire_->sleep_until(time);
}

// It begins with the request's headers, or with the failure to read them.
RequestRecord& Connection::record() {
  if (record_) return *record_;
  const RequestLogOptions& log = server_.options.request_log;
  if (!server_.is_behind_router) {
    return record_.emplace(request(), provenance_of(request(), client_address_), log);
  }
  record_.emplace(request(), forwarded_provenance(request()), log).set_model(server_.backend.names().front());
  return *record_;
}

// One that has reached no model counts under the first name: the only one, or the empty one.
void Connection::publish_record(bool was_delivered) {
  const auto metrics = server_.http_metrics.lower_bound(record().model());
  if (metrics != server_.http_metrics.end()) record().count(metrics->second);
  record().log(was_delivered);
  record_.reset();
}

// Adds what every response has.
HttpHeaders Connection::begin_response(int status, const char* content_type, HttpHeaders headers) {
  record().set_status(status);
  headers.emplace_back("X-Request-Id", record().id());
  if (request().path.starts_with("/v1/messages")) headers.emplace_back("Request-Id", record().id());
  if (server_.is_draining) wire_->make_last_response();
  headers.emplace_back("Content-Type", content_type);
  headers.emplace_back("X-Content-Type-Options", "nosniff");
  std::ranges::move(cors_headers(request(), server_.options.cors), std::back_inserter(headers));
  return headers;
}

void Connection::send_whole(int status, const char* content_type, std::string_view body,
                            HttpHeaders headers) {
  wire_->send_whole(status, begin_response(status, content_type, std::move(headers)), body);
}

void Connection::send_reply(const Reply& reply) {
  HttpHeaders headers;
  if (reply.status == 401) headers.emplace_back("WWW-Authenticate", "Bearer");
  if (reply.status == 429 || reply.status == 503) headers.emplace_back("Retry-After", "1");
  send_whole(reply.status, "application/json", reply.body, std::move(headers));
}

// The second header keeps nginx from collecting the events.
void Connection::begin_stream() {
  wire_->begin_stream(begin_response(200, "text/event-stream; charset=utf-8",
                                     {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}));
}

awaitable<void> Connection::let_reader_catch_up() {
  if (wire_->num_unsent() <= server_.options.max_unsent_bytes) co_return;
  co_await wire_->flush(Wire::Clock::now() + server_.options.client_timeout);
}

}  // namespace moraine
