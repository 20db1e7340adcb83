#include "cli/bench/benchmark.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <random>

#include "base/error.h"
#include "base/numbers.h"
#include "base/progress.h"

namespace moraine::cli {
namespace {

using Clock = std::chrono::steady_clock;
using Prompts = std::vector<std::vector<Token>>;

// Where the engine stood at one moment of a round.
struct Mark {
  Clock::time_point time;
  int64_t num_output_tokens = 0;
  EngineStats stats;
};

struct RoundMarks {
  Mark submitted;
  Mark all_started;  // the last sequence to start has its first token
  Mark all_running;  // its last token before any sequence ended
  int64_t num_computed_prompt_tokens = 0;
};

// Runs some prompts side by side. Those that start early go on until the last has `output_len` tokens, so
// that all decode together for that long. They take the adapters in turn, if there are any.
class Round {
 public:
  static RoundMarks run(Engine& engine, const Prompts& prompts, int output_len) {
    const auto round = std::make_shared<Round>(engine, prompts.size(), output_len);
    for (size_t i = 0; i < prompts.size(); ++i) {
      const int prompt_len = prompts[i].size();
      const int max_tokens = output_len > 1 ? engine.limits().max_model_len - prompt_len : 1;
      const int num_adapters = engine.limits().lora_modules.size();
      const int lora_id = num_adapters > 0 ? 1 + static_cast<int>(i) % num_adapters : 0;
      engine.submit(
          {.prompt = prompts[i],
           .sampling = {.temperature = 0},
           .max_tokens = max_tokens,
           .lora_id = lora_id},
          [round, i, prompt_len](const Output& output) { return round->receive(i, prompt_len, output); });
    }
    return round->wait();
  }

  Round(Engine& engine, size_t num_sequences, int output_len)
      : engine_(engine), output_len_(output_len), lengths_(num_sequences), marks_{.submitted = mark()} {}

 private:
  Mark mark() const { return {Clock::now(), num_output_tokens_, engine_.stats()}; }

  bool receive(size_t sequence, int prompt_len, const Output& output) {
    const std::scoped_lock lock(mutex_);
    const bool is_first = lengths_[sequence] == 0;
    lengths_[sequence] += output.tokens.size();
    num_output_tokens_ += output.tokens.size();
    if (output.finish == FinishReason::error) error_ = output.error;

    if (is_first) marks_.num_computed_prompt_tokens += prompt_len - output.num_cached_tokens;
    if (is_first && ++num_started_ == lengths_.size()) {
      last_to_start_ = sequence;
      marks_.all_started = marks_.all_running = mark();
    } else if (sequence == last_to_start_ && num_ended_ == 0) {
      marks_.all_running = mark();
    }

    const bool ends =
        output.finish || num_ended_ > 0 || (last_to_start_ && lengths_[*last_to_start_] >= output_len_);
    if (ends && ++num_ended_ == lengths_.size()) ended_.notify_one();
    return !ends;
  }

  RoundMarks wait() {
    std::unique_lock lock(mutex_);
    ended_.wait(lock, [this] { return num_ended_ == lengths_.size(); });
    if (error_) throw Error("{}", *error_);
    if (engine_.stats().num_preemptions > marks_.submitted.stats.num_preemptions) {
      throw Error("the KV cache could not hold all sequences at once; raise --kv-cache-memory-bytes");
    }
    return marks_;
  }

  Engine& engine_;
  int output_len_;
  std::mutex mutex_;
  std::condition_variable ended_;
  std::vector<int> lengths_;
  int64_t num_output_tokens_ = 0;
  size_t num_started_ = 0;
  size_t num_ended_ = 0;
  std::optional<size_t> last_to_start_;
  std::optional<std::string> error_;
  RoundMarks marks_;
};

void record(Phase& phase, const Mark& from, const Mark& to, int64_t num_tokens) {
  phase.tokens_per_second.push_back(num_tokens / std::chrono::duration<double>(to.time - from.time).count());
  for (const auto& [op, seconds] : to.stats.op_seconds) phase.op_seconds[op] += seconds;
  for (const auto& [op, seconds] : from.stats.op_seconds) phase.op_seconds[op] -= seconds;
}

void check_room(const EngineLimits& limits, const Workload& workload) {
  const int64_t length = int64_t{workload.depth} + workload.input_len + workload.output_len;
  if (length > limits.max_model_len) {
    throw Error("--depth, --input-len and --output-len come to {} tokens, but the model's length is {}",
                length, limits.max_model_len);
  }
  if (workload.concurrency * ceil_div(length, limits.block_size) > limits.num_blocks) {
    throw Error("{} sequences of {} tokens do not fit a KV cache of {}; raise --kv-cache-memory-bytes",
                workload.concurrency, length, int64_t{limits.num_blocks} * limits.block_size);
  }
}

}  // namespace

Measurements measure(Engine& engine, const Workload& workload) {
  check_room(engine.limits(), workload);
  std::mt19937_64 random(workload.seed);
  std::uniform_int_distribution<Token> any_token(0, engine.limits().vocab_size - 1);
  const auto extended = [&](Prompts prompts, int num_tokens) {
    for (std::vector<Token>& prompt : prompts) {
      std::generate_n(std::back_inserter(prompt), num_tokens, [&] { return any_token(random); });
    }
    return prompts;
  };

  Progress progress("Measuring", workload.repeats + 1);
  Round::run(engine, extended(Prompts(1), workload.input_len), std::min(workload.output_len, 4));
  const Prompts contexts = extended(Prompts(workload.concurrency), workload.depth);
  if (workload.depth > 0) Round::run(engine, contexts, 1);
  progress.advance();

  Measurements measurements;
  for (int repeat = 0; repeat < workload.repeats; ++repeat) {
    // The phases are separate rounds, so that no step of one holds tokens of the other. The second finds its
    // prompts in the prefix cache, and is not timed until every sequence decodes.
    const Prompts prompts = extended(contexts, workload.input_len);
    const RoundMarks prefill = Round::run(engine, prompts, 1);
    record(measurements.prefill, prefill.submitted, prefill.all_started, prefill.num_computed_prompt_tokens);

    if (workload.output_len > 1) {
      const RoundMarks decode = Round::run(engine, prompts, workload.output_len);
      const int64_t num_tokens = decode.all_running.num_output_tokens - decode.all_started.num_output_tokens;
      if (num_tokens == 0) throw Error("a sequence ended before the last one began; raise --max-model-len");
      record(measurements.decode, decode.all_started, decode.all_running, num_tokens);
    }
    progress.advance();
  }
  return measurements;
}

}  // namespace moraine::cli
