#include "server/connection.h"

#include <algorithm>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "api/routes.h"
#include "base/log.h"
#include "base/numbers.h"
#include "server/access.h"
#include "server/page.h"

namespace moraine {
namespace {

namespace asio = boost::asio;
using asio::awaitable;
using Clock = Wire::Clock;

awaitable<void> as_coroutine(const std::function<void()>& work) { co_return work(); }

awaitable<void> run_on(asio::thread_pool& pool, const std::function<void()>& work) {
  co_await asio::co_spawn(pool, as_coroutine(work), asio::use_awaitable);
}

[[noreturn]] void refuse_for_now(Site& site, std::string_view cause) {
  site.metrics.on_queue_full();
  throw RequestError(
      {.status = 429, .message = fmt::format("{}; try again", cause), .code = "rate_limit_exceeded"});
}

[[noreturn]] void refuse_as_full(Site& site) {
  refuse_for_now(site, fmt::format("the queue is full, at {} requests (--max-num-queued-reqs)",
                                   site.options.max_num_queued_reqs));
}

// In the engine each choice is a request, so a few clients with a large `n` fill the queue too.
void require_room_in_engine(Site& site) {
  if (site.model.engine().num_open_requests() >= site.options.max_num_queued_reqs) refuse_as_full(site);
}

// One body's part of Site::num_held_bytes. Only what has come counts, so promising a large body takes
// nobody's room. One that finds none is refused: if it waited, all might be waiting for each other.
class HeldBody {
 public:
  explicit HeldBody(Site& site) : site_(site) {}
  ~HeldBody() { site_.num_held_bytes -= num_bytes_; }
  HeldBody(const HeldBody&) = delete;
  HeldBody& operator=(const HeldBody&) = delete;

  // Large bodies get only half of the room, so that they keep no ordinary request out.
  void grow_to(size_t num_bytes) {
    constexpr size_t kOrdinaryBytes = 1 << 20;
    site_.num_held_bytes += num_bytes - std::exchange(num_bytes_, num_bytes);
    const size_t room = site_.options.max_held_bytes / (num_bytes > kOrdinaryBytes ? 2 : 1);
    if (site_.num_held_bytes <= room) return;
    refuse_for_now(site_, fmt::format("the bodies that are coming in pass {} together", format_bytes(room)));
  }

 private:
  Site& site_;
  size_t num_bytes_ = 0;
};

}  // namespace

awaitable<void> Connection::serve(Site& site, asio::ip::tcp::socket socket) {
  try {
    Connection connection(site, std::move(socket));
    while (connection.wire_->is_reusable()) co_await connection.answer_next();
    co_await connection.wire_->linger();
  } catch (const ClientGone&) {                   // NOLINT(bugprone-empty-catch): nobody is left to tell
  } catch (const boost::system::system_error&) {  // NOLINT(bugprone-empty-catch): nor then
  } catch (const std::exception& exception) {
    log_error("a connection failed: {}", exception.what());
  }
}

Connection::Connection(Site& site, asio::ip::tcp::socket socket)
    : site_(site), wire_(std::make_shared<Wire>(std::move(socket), site.options.client_timeout, site.tls)) {
  site_.connections.insert(this);
}

// NOLINTNEXTLINE(bugprone-exception-escape): Asio throws here only if the reactor itself has failed.
Connection::~Connection() {
  close();
  if (record_) record_->publish(/*was_delivered=*/false);
  if (!wire_->tls_problem().empty() && site_.options.request_log.is_on) {
    log_info("TLS with {} failed: {}", wire_->client_address(), wire_->tls_problem());
  }
  if (is_queued_) --site_.num_queued;
  site_.connections.erase(this);
}

Clock::duration Connection::idle_time() const {
  return is_answering_ ? Clock::duration() : Clock::now() - idle_since_;
}

std::optional<std::string> Connection::tenant() const {
  return find_tenant(request(), site_.options.api_keys);
}

awaitable<void> Connection::answer_next() {
  try {
    co_await wire_->read_head();
    record();
    co_await answer();
  } catch (const RequestError& error) {
    send_failure(error.failure());
  }
  co_await wire_->flush();
  record().publish(/*was_delivered=*/true);
  record_.reset();
  if (std::exchange(is_queued_, false)) --site_.num_queued;
  is_answering_ = false;
  idle_since_ = Clock::now();
  co_await wire_->sleep_until(idle_since_);  // gives others a turn, however many requests have come already
}

awaitable<void> Connection::answer() {
  refuse_foreign_host(request(), site_.options.allowed_hosts);
  const CorsOptions& cors = site_.options.cors;
  if (is_preflight(request(), cors)) {
    send_whole(200, "text/plain", "", grant_preflight(request(), cors));
  } else if (is_probe(request().path)) {
    co_await answer_probe();
  } else if (request().path == "/") {
    answer_page();
  } else if (request().path == "/version") {
    answer_version();
  } else {
    co_await answer_call();
  }
}

awaitable<void> Connection::answer_probe() {
  require_method_get();
  if (request().path == "/metrics") {
    const bool sends_all_prompts = site_.options.api_keys.size() <= 1 && tenant();
    std::string text;
    const std::function<void()> write = [&] {
      text = site_.metrics.text(/*with_routing=*/sends_all_prompts);
    };
    co_await run_on(site_.reporter, write);
    co_return send_whole(200, "text/plain; version=0.0.4; charset=utf-8", text);
  }
  require_not_draining();
  if (site_.stalls.is_stalled()) {
    throw RequestError({.status = 503, .message = "the engine has work and makes no progress"});
  }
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
  send_whole(200, "application/json", fmt::format(R"({{"version":"{}"}})", site_.options.version));
}

awaitable<void> Connection::answer_call() {
  require_api_key();
  refuse_foreign_form(request(), site_.options.cors);
  require_not_draining();
  is_answering_ = true;

  std::optional<Call> call;
  co_await start(call);
  if (call->streams()) {
    co_await send_stream(*call);
  } else {
    co_await send_reply(*call);
  }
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
  if (site_.is_draining) throw RequestError({.status = 503, .message = "the server is shutting down"});
}

void Connection::take_place_in_queue() {
  if (site_.num_queued >= site_.options.max_num_queued_reqs) refuse_as_full(site_);
  require_room_in_engine(site_);
  is_queued_ = true;
  ++site_.num_queued;
}

awaitable<void> Connection::start(std::optional<Call>& call) {
  HeldBody held(site_);
  const std::function<void(size_t)> hold = [&held](size_t num_bytes) { held.grow_to(num_bytes); };
  const std::string body = co_await wire_->read_body(hold);
  // The place is taken after the body has come, so that clients which stall in theirs keep nobody out.
  if (request().method == "POST") take_place_in_queue();

  const Listener listener{.wake = wire_->waker(), .observer = &record()};
  ImagePolicy images = ImagePolicy::defer;
  const std::function<void()> parse = [&] {
    if (wire_->is_closed()) throw ClientGone();
    if (is_queued_) require_room_in_engine(site_);  // those before it may have filled that since
    call.emplace(site_.model, request().method, request().target, body, listener, tenant().value(), images);
  };
  co_await run_on(site_.workers, parse);
  if (!call->is_deferred()) co_return;
  // It waits as text, which is counted. Parsed, it could be many times as large.
  images = ImagePolicy::read;
  co_await run_on(site_.image_workers, parse);
}

awaitable<void> Connection::send_reply(Call& call) {
  while (!call.ready()) co_await await_news(call, Clock::time_point::max());
  Reply reply;
  const std::function<void()> write = [&] { reply = call.take_reply(); };
  co_await run_on(site_.workers, write);
  send_whole(reply.status, "application/json", reply.body);
}

// The engine never waits for a reader: what is not yet read waits in the wire.
awaitable<void> Connection::send_stream(Call& call) {
  const ServerOptions& options = site_.options;
  const auto next_keep_alive = [interval = options.keep_alive_interval] {
    return interval.count() > 0 ? Clock::now() + interval : Clock::time_point::max();
  };
  std::string events;
  const std::function<void()> write = [&] { events = call.take_events(); };

  // The second header keeps nginx from collecting the events.
  wire_->begin_stream(begin_response(200, "text/event-stream; charset=utf-8",
                                     {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}));
  for (Clock::time_point keep_alive_at = next_keep_alive(); !call.stream_ended(); events.clear()) {
    if (wire_->num_unsent() > options.max_unsent_bytes) {
      co_await wire_->flush(Clock::now() + options.client_timeout);
    }
    co_await await_news(call, keep_alive_at);
    if (call.ready() && call.has_long_events()) {
      co_await run_on(site_.workers, write);
    } else if (call.ready()) {
      write();
    }
    // Tokens too may give no event, while their text is held back.
    if (events.empty() && Clock::now() < keep_alive_at) continue;
    if (events.empty() && !call.stream_ended()) events = call.keep_alive();
    wire_->send_piece(events);
    keep_alive_at = next_keep_alive();
  }
  wire_->end_stream();
}

// May return with none. It gives other connections a turn even if there is news already.
awaitable<void> Connection::await_news(const Call& call, Clock::time_point until) {
  if (wire_->has_hung_up()) throw ClientGone();
  co_await wire_->sleep_until(call.ready() ? Clock::now() : until);
}

// It begins with the request's headers, or with the failure to read them.
RequestRecord& Connection::record() {
  return record_
             ? *record_
             : record_.emplace(request(), wire_->client_address(), site_.metrics, site_.options.request_log);
}

// Adds what every response has.
HttpHeaders Connection::begin_response(int status, const char* content_type, HttpHeaders headers) {
  record().set_status(status);
  headers.emplace_back("X-Request-Id", record().id());
  if (request().path.starts_with("/v1/messages")) headers.emplace_back("Request-Id", record().id());
  if (site_.is_draining) wire_->make_last_response();
  headers.emplace_back("Content-Type", content_type);
  headers.emplace_back("X-Content-Type-Options", "nosniff");
  std::ranges::move(cors_headers(request(), site_.options.cors), std::back_inserter(headers));
  return headers;
}

void Connection::send_whole(int status, const char* content_type, std::string_view body,
                            HttpHeaders headers) {
  wire_->send_whole(status, begin_response(status, content_type, std::move(headers)), body);
}

void Connection::send_failure(const Failure& failure) {
  HttpHeaders headers;
  if (failure.status == 401) headers.emplace_back("WWW-Authenticate", "Bearer");
  if (failure.status == 429 || failure.status == 503) headers.emplace_back("Retry-After", "1");
  send_whole(failure.status, "application/json", error_reply(failure, request().path).body,
             std::move(headers));
}

}  // namespace moraine
