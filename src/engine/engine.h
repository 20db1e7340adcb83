#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "checkpoint/checkpoint.h"
#include "engine/options.h"
#include "engine/request.h"

namespace moraine {

// What was settled at start-up.
struct EngineLimits {
  int vocab_size = 0;
  int max_model_len = 0;  // prompt and output together; the cache always holds one request this long
  int block_size = 0;
  int num_blocks = 0;
  int num_threads = 0;
  std::string instruction_set;
  bool reads_pictures = false;
};

struct EngineStats {
  int num_running = 0;
  int num_waiting = 0;
  int num_used_blocks = 0;  // held by requests; blocks kept only for reuse do not count

  // Totals since start-up.
  int64_t num_prefix_queries = 0;  // in tokens
  int64_t num_prefix_hits = 0;     // in tokens
  int64_t num_preemptions = 0;
  int64_t num_steps = 0;
  int64_t num_step_tokens = 0;
  int64_t num_eager_steps = 0;
  std::map<int, int64_t> num_replays;        // by captured size
  std::map<std::string, double> op_seconds;  // with EngineOptions::profile
};

// Runs requests on a model, in a thread of its own. Every method may be called from any thread.
class Engine {
 public:
  // Loads the model, or throws an Error with every problem found.
  Engine(const Checkpoint& checkpoint, const EngineOptions& options);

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

  // Up to date by the time that a sink hears of a step.
  EngineStats stats() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace moraine
