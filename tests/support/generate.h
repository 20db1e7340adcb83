#pragma once

#include <algorithm>
#include <future>
#include <memory>
#include <vector>

#include "engine/engine.h"

namespace moraine::testing {

// So that what is drafted does not depend on the clock.
inline Speculation fixed(Speculation speculation) {
  speculation.is_adaptive = false;
  return speculation;
}

// Submits a request. The future holds all its outputs as one.
inline std::future<Output> start(Engine& engine, Request request) {
  auto promise = std::make_shared<std::promise<Output>>();
  std::future<Output> future = promise->get_future();
  engine.submit(std::move(request), [promise, whole = Output()](Output part) mutable {
    const auto prepend = [](auto& rest, const auto& start) {
      rest.insert(rest.begin(), start.begin(), start.end());
    };
    prepend(part.tokens, whole.tokens);
    prepend(part.logprobs, whole.logprobs);
    prepend(part.prompt_logprobs, whole.prompt_logprobs);
    whole = std::move(part);
    if (whole.finish) promise->set_value(whole);
    return true;
  });
  return future;
}

// Submits requests so that they arrive in one step: the output of another holds the engine until then.
inline std::vector<std::future<Output>> start_together(Engine& engine, const std::vector<Request>& requests) {
  std::promise<void> all_queued;
  const auto is_held = std::make_shared<std::promise<void>>();
  std::future<void> held = is_held->get_future();
  engine.submit({.prompt = {1}, .max_tokens = 1},
                [is_held, gate = all_queued.get_future().share()](const Output&) {
                  is_held->set_value();
                  gate.wait();
                  return true;
                });
  held.wait();
  std::vector<std::future<Output>> futures(requests.size());
  std::ranges::transform(requests, futures.begin(),
                         [&](const Request& request) { return start(engine, request); });
  all_queued.set_value();
  return futures;
}

inline Output generate(Engine& engine, Request request) { return start(engine, std::move(request)).get(); }

}  // namespace moraine::testing
