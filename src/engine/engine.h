#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "checkpoint/checkpoint.h"
#include "engine/options.h"
#include "engine/request.h"
#include "engine/stats.h"

namespace moraine {

class World;

// What was settled at start-up.
struct EngineLimits {
  int vocab_size = 0;
  int max_model_len = 0;  // prompt and output together; the cache always holds one request this long
  int block_size = 0;
  int num_blocks = 0;           // of all data-parallel groups
  int num_threads = 0;          // of a rank
  std::string instruction_set;  // or the name of the GPU
  bool reads_pictures = false;
};

// Runs requests on a model, in a thread of its own. Every method may be called from any thread.
class Engine {
 public:
  // Loads the model, or throws an Error with every problem found. A layout of several ranks starts or joins
  // them, unless it is given a `world` whose other ranks follow orders already.
  Engine(const Checkpoint& checkpoint, const EngineOptions& options, std::shared_ptr<World> world = nullptr);

  // Requests that are still open end with FinishReason::error.
  ~Engine();

  const EngineLimits& limits() const;

  // Throws an Error for a request that cannot run: an empty prompt, a token outside the vocabulary, or a
  // prompt that leaves no room for an output. max_tokens beyond the model's length just ends there.
  void check(const Request& request) const;

  // Checks and queues the request.
  RequestId submit(Request request, OutputSink sink);

  // Frees the request before the next step. Its sink may still hear of the step under way.
  // A request that has ended is ignored.
  void cancel(RequestId id);

  // Ends every open request with this error, before the next step.
  void fail_all(std::string reason);

  // Up to date by the time that a sink hears of a step.
  EngineStats stats() const;
  int num_open_requests() const;  // running and waiting, without the cost of the rest

  // Only a lost rank or GPU ends an engine. Every request, open or later, then gets that error. The listener,
  // which replaces the one before, is called after those that were open have, or at once if that is past.
  void on_failure(std::function<void()> listener);
  bool has_failed() const;
  void throw_if_failed() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace moraine
