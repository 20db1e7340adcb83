#include "server/router/router.h"

#include <algorithm>
#include <list>

#include "api/routes.h"
#include "base/json.h"
#include "server/connection.h"
#include "server/forwarding.h"
#include "server/router/directory.h"

namespace moraine {
namespace {

using boost::asio::awaitable;

Failure lost_model(Connection& client) {
  client.record().take_back_as_lost();
  return {.status = 500,
          .message = fmt::format(R"(the model "{}" failed before the request was finished, and is started )"
                                 "again; the server's log has the cause",
                                 client.record().model()),
          .code = "model_failed"};
}

// As the route's protocol has it. The Responses API has the fields at the top, and its SDKs raise on "error".
std::string events_of_failure(const Failure& failure, std::string_view path) {
  const std::string body = error_reply(failure, path).body;
  if (path.starts_with("/v1/messages")) return fmt::format("event: error\ndata: {}\n\n", body);
  if (path != "/v1/responses") return fmt::format("data: {}\n\ndata: [DONE]\n\n", body);
  Json event = parse_json(body, "an error");
  event.update({{"type", "error"}, {"code", failure.code}, {"message", failure.message}, {"param", nullptr}});
  return fmt::format("event: error\ndata: {}\n\n", to_text(event));
}

awaitable<void> relay_stream(Connection& client, Upstream& upstream) {
  client.begin_stream();
  while (true) {
    co_await client.let_reader_catch_up();
    client.wire().send_piece(upstream.take_events());
    if (upstream.has_ended()) break;
    co_await client.sleep_until(Wire::Clock::time_point::max());
  }
  if (!upstream.is_whole()) {
    client.wire().send_piece(events_of_failure(lost_model(client), client.request().path));
  }
  client.wire().end_stream();
}

}  // namespace

Router::Router(boost::asio::io_context& io, std::vector<RoutedModel> models, const MachineBudget& budget,
               const ServerOptions& options)
    : io_(io), options_(options), pool_(io, std::move(models), budget, options, store_) {}

std::vector<std::string> Router::names() const {
  std::vector<std::string> names(pool_.size());
  for (int index = 0; index < pool_.size(); ++index) names[index] = pool_.model(index).name();
  return names;
}

awaitable<void> Router::answer(Connection& client) {
  Relay relay;
  co_await forward(client, relay);
  if (!relay.upstream) co_return;
  Upstream& upstream = *relay.upstream;
  while (!upstream.streams() && !upstream.has_ended()) {
    co_await client.sleep_until(Wire::Clock::time_point::max());
  }
  if (upstream.streams()) {
    co_await relay_stream(client, upstream);
  } else {
    client.send_reply(upstream.is_whole() ? upstream.take_reply()
                                          : error_reply(lost_model(client), client.request().path));
  }
}

// Until the model has the body. What needs no model is answered here, so that none is loaded in vain.
awaitable<void> Router::forward(Connection& client, Relay& relay) {
  HeldBody held(client.server());
  std::string text = co_await client.read_body(held);
  const HttpRequest& request = client.request();
  require_route(request.method, request.path);
  if (const std::optional<Reply> reply = describe_models(pool_, request)) co_return client.send_reply(*reply);

  std::string name;
  const std::function<void()> read_name = [&] {
    if (client.wire().is_closed()) throw ClientGone();
    try {
      name = named_model(request, text, store_, client.tenant().value());
    } catch (const std::exception& exception) {
      throw RequestError(failure_of(exception));
    }
  };
  co_await run_on(client.server().workers, read_name);
  const int model = choose_model(pool_, request, name);
  client.record().set_model(pool_.model(model).name());
  require_ability(pool_.model(model).name(), pool_.model(model).capabilities, request.method, request.path);
  relay.lease.emplace(pool_, model, client.wire().waker());
  Descriptor socket = co_await await_model(client, *relay.lease);

  text.insert(0, forwarded_head(request, client.record().provenance(), client.tenant(), text.size()));
  relay.upstream.emplace(as_socket(io_.get_executor(), std::move(socket)), std::move(text),
                         client.wire().waker());
  client.record().hand_over();
  while (relay.upstream->is_sending()) co_await client.sleep_until(Wire::Clock::time_point::max());
}

awaitable<Descriptor> Router::await_model(Connection& client, ModelPool::Lease& lease) const {
  constexpr std::chrono::milliseconds kPause(5);  // for a process that has yet to take up a burst of requests
  const Wire::Clock::time_point deadline = Wire::Clock::now() + options_.router.load_timeout;
  while (true) {
    if (Descriptor socket = lease.connect()) co_return socket;
    if (Wire::Clock::now() >= deadline) break;
    co_await client.sleep_until(lease.is_waiting() ? deadline : Wire::Clock::now() + kPause);
  }
  throw RequestError({
      .status = 503,
      .message = fmt::format(
          R"(the model "{}" was not loaded within {:g} s (--model-load-timeout); try again)",
          client.record().model(), std::chrono::duration<double>(options_.router.load_timeout).count()),
  });
}

// A model that does not answer is left out, so that it hides no other.
awaitable<std::vector<std::string>> Router::metrics(Connection& client, bool with_routing) {
  const Wire::Clock::time_point deadline = Wire::Clock::now() + std::chrono::seconds(2);
  const std::string question = forwarded_head(client.request(), client.record().provenance(),
                                              with_routing ? client.tenant() : std::nullopt, 0);
  std::vector<std::string> texts;
  std::list<Upstream> upstreams;
  for (int index = 0; index < pool_.size(); ++index) {
    texts.push_back(load_metrics(pool_.model(index).name(), pool_.stats(index)));
    if (Descriptor socket = pool_.connect_in_passing(index)) {
      upstreams.emplace_back(as_socket(io_.get_executor(), std::move(socket)), question,
                             client.wire().waker());
    }
  }
  for (Upstream& upstream : upstreams) {
    while (!upstream.has_ended() && Wire::Clock::now() < deadline) {
      co_await client.wire().sleep_until(deadline);
    }
    if (!upstream.is_whole()) continue;
    if (Reply reply = upstream.take_reply(); reply.status == 200) texts.push_back(std::move(reply.body));
  }
  co_return texts;
}

// Whoever restarted the server for one model's failure would take the others with it.
void Router::require_health() const {
  if (!pool_.has_hope()) throw RequestError({.status = 503, .message = "none of the models can be loaded"});
}

}  // namespace moraine
