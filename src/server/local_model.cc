#include "server/local_model.h"

#include "base/log.h"
#include "server/connection.h"

namespace moraine {
namespace {

using boost::asio::awaitable;
using Clock = Wire::Clock;

constexpr const char* kNoProgress = "the engine has work and makes no progress";

// May return with none. It lets other connections run even if there is some already.
awaitable<void> wait_for_output(Connection& client, const Call& call, Clock::time_point until) {
  return client.sleep_until(call.ready() ? Clock::now() : until);
}

awaitable<void> send_whole_reply(Connection& client, Call& call) {
  while (!call.ready()) co_await wait_for_output(client, call, Clock::time_point::max());
  Reply reply;
  const std::function<void()> write = [&] { reply = call.take_reply(); };
  co_await run_on(client.server().workers, write);
  client.send_reply(reply);
}

}  // namespace

LocalModel::LocalModel(ServedModel& model, const ServerOptions& options, std::function<void()> on_beat)
    : model_(model), options_(options), on_beat_(std::move(on_beat)) {}

awaitable<void> LocalModel::answer(Connection& client) {
  std::optional<Call> call;
  co_await start(client, call);
  if (call->streams()) {
    co_await send_stream(client, *call);
  } else {
    co_await send_whole_reply(client, *call);
  }
}

// In the engine each choice is a request, so a few clients with a large `n` fill the queue too. So is each
// text that is pooled, but those come by the thousand, and take one step.
void LocalModel::require_room_in_engine() const {
  constexpr int kTextsPerPlace = 64;
  const int num_taken = model_.engine().num_open_requests() / (model_.limits().pooling ? kTextsPerPlace : 1);
  if (num_taken >= options_.max_num_queued_reqs) refuse_as_full(options_);
}

awaitable<void> LocalModel::start(Connection& client, std::optional<Call>& call) {
  HeldBody held(client.server());
  const std::string body = co_await client.read_body(held);
  const HttpRequest& request = client.request();
  const bool needs_room = request.method == "POST";
  if (needs_room) require_room_in_engine();

  client.record().feed(metrics_);
  const Listener listener{.wake = client.wire().waker(), .observer = &client.record()};
  FetchPolicy fetching = FetchPolicy::defer;
  const std::function<void()> parse = [&] {
    if (client.wire().is_closed()) throw ClientGone();
    if (needs_room) require_room_in_engine();  // those before it may have filled that since
    call.emplace(model_, request.method, request.target, body, listener, client.tenant().value(), fetching);
  };
  co_await run_on(client.server().workers, parse);
  if (!call->is_deferred()) co_return;
  // It waits as text, which is counted. Parsed, it could be many times as large.
  fetching = FetchPolicy::fetch;
  co_await run_on(client.server().fetch_workers, parse);
}

// The engine never waits for a reader: what is not yet read waits in the wire.
awaitable<void> LocalModel::send_stream(Connection& client, Call& call) const {
  const auto next_keep_alive = [interval = options_.keep_alive_interval] {
    return interval.count() > 0 ? Clock::now() + interval : Clock::time_point::max();
  };
  std::string events;
  const std::function<void()> write = [&] { events = call.take_events(); };

  client.begin_stream();
  for (Clock::time_point keep_alive_at = next_keep_alive(); !call.stream_ended(); events.clear()) {
    co_await client.let_reader_catch_up();
    co_await wait_for_output(client, call, keep_alive_at);
    if (call.ready() && call.has_long_events()) {
      co_await run_on(client.server().workers, write);
    } else if (call.ready()) {
      write();
    }
    // Tokens too may give no event, while their text is held back.
    if (events.empty() && Clock::now() < keep_alive_at) continue;
    if (events.empty() && !call.stream_ended()) events = call.keep_alive();
    client.wire().send_piece(events);
    keep_alive_at = next_keep_alive();
  }
  client.wire().end_stream();
}

awaitable<std::vector<std::string>> LocalModel::metrics(Connection& client, bool with_routing) {
  std::vector<std::string> texts;
  const std::function<void()> write = [&] { texts.push_back(metrics_.text(with_routing)); };
  co_await run_on(client.server().reporter, write);
  co_return texts;
}

void LocalModel::watch() {
  const bool was_stalled = stalls_.is_stalled();
  stalls_.observe(model_.engine().stats());
  if (!stalls_.is_stalled()) return on_beat_();
  if (!was_stalled) log_warning(kNoProgress);
}

void LocalModel::require_health() const {
  if (stalls_.is_stalled()) throw RequestError({.status = 503, .message = kNoProgress});
}

// A failed engine has given every request its error already.
void LocalModel::end_requests() {
  Engine& engine = model_.engine();
  if (!engine.has_failed()) engine.fail_all("the server shut down before the request was finished");
}

}  // namespace moraine
