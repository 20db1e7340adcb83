#pragma once

#include <algorithm>
#include <future>
#include <memory>
#include <vector>

#include "engine/engine.h"

namespace moraine::testing {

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

inline Output generate(Engine& engine, Request request) { return start(engine, std::move(request)).get(); }

}  // namespace moraine::testing
