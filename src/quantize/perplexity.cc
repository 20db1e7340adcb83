#include "quantize/perplexity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/progress.h"
#include "engine/execution/executor.h"
#include "engine/open_model.h"
#include "quantize/windows.h"

namespace moraine {
namespace {

constexpr int kDefaultWindow = 2048;

// Each token of a step has a row of logits.
constexpr int kStepTokens = 256;

// A row of logits as a distribution.
class Prediction {
 public:
  explicit Prediction(std::span<const float> logits)
      : logits_(logits), top_(std::ranges::max_element(logits) - logits.begin()) {
    double sum = 0;
    for (const float logit : logits) sum += std::exp(logit - logits[top_]);
    log_total_ = logits[top_] + std::log(sum);
  }

  size_t top() const { return top_; }
  double logprob(size_t token) const { return logits_[token] - log_total_; }

  double divergence_from(const Prediction& truth) const {
    double sum = 0;
    for (size_t token = 0; token < logits_.size(); ++token) {
      const double expected = truth.logprob(token);
      sum += std::exp(static_cast<float>(expected)) * (expected - logprob(token));
    }
    return sum;
  }

 private:
  std::span<const float> logits_;
  size_t top_;
  double log_total_;
};

// Of one token, or summed over many.
struct Score {
  double loss = 0;
  double baseline_loss = 0;
  double divergence = 0;
  int64_t agreements = 0;

  Score operator+(const Score& other) const {
    return {loss + other.loss, baseline_loss + other.baseline_loss, divergence + other.divergence,
            agreements + other.agreements};
  }
};

Score score_row(const ResultRows& logits, const std::optional<ResultRows>& baseline_logits, int row,
                Token next) {
  const Prediction model(logits[row]);
  if (!baseline_logits) return {.loss = -model.logprob(next)};
  const Prediction baseline((*baseline_logits)[row]);
  return {-model.logprob(next), -baseline.logprob(next), model.divergence_from(baseline),
          model.top() == baseline.top()};
}

// One sequence at a time has the cache to itself. It runs on the first replica, whose logits reach rank 0.
ResultRows logits_of(Executor& executor, std::span<const Token> window, Range positions) {
  const Capacity& capacity = executor.deployment().capacity;
  std::vector<WorkerInput> inputs(capacity.num_replicas);
  inputs[0].step = lone_step(capacity, window, positions);
  for (int stage = 0; stage < executor.num_stages(); ++stage) {
    executor.start(Pass::target, std::exchange(inputs, {}));
    executor.finish();
  }
  return executor.own_worker().logits();
}

// A sliding group's blocks must hold a step beside its window.
int step_tokens(const Executor& executor) {
  const Capacity& capacity = executor.deployment().capacity;
  int most = capacity.num_tokens;
  for (const auto [retention, num_blocks] : capacity.cache_groups) {
    if (retention.kind != Retention::Kind::sliding ||
        num_blocks * capacity.block_size >= executor.deployment().max_model_len) {
      continue;
    }
    most = std::min(most,
                    (num_blocks - retention.blocks_in_window(capacity.block_size)) * capacity.block_size + 1);
  }
  return most;
}

Score score_windows(Executor& model, Executor* baseline, const Windows& windows, Progress& progress) {
  ThreadPool& pool = model.own_worker().pool();
  const int step = std::min(step_tokens(model), step_tokens(baseline != nullptr ? *baseline : model));
  Score total;
  for (const std::vector<Token>& window : windows) {
    const int num_inputs = static_cast<int>(window.size()) - 1;
    for (int first = 0; first < num_inputs; first += step) {
      const Range positions{first, std::min(first + step, num_inputs)};
      const ResultRows logits = logits_of(model, window, positions);
      const auto baseline_logits =
          baseline != nullptr ? std::optional(logits_of(*baseline, window, positions)) : std::nullopt;
      std::vector<Score> scores(positions.size());
      pool.for_each(static_cast<int>(scores.size()), [&](int row, int /*thread*/) {
        scores[row] = score_row(logits, baseline_logits, row, window[first + row + 1]);
      });
      total = std::accumulate(scores.begin(), scores.end(), total);
      if (!std::isfinite(total.loss + total.divergence)) {
        throw Error("the logits are not finite: a weight is damaged, or overflows; try --dtype float32");
      }
      progress.advance(std::ssize(scores));
    }
  }
  return total;
}

EngineOptions for_scoring(EngineOptions options, int window) {
  options.model.max_model_len = window;
  options.scheduler.max_num_batched_tokens = std::min(options.scheduler.max_num_batched_tokens, kStepTokens);
  options.scheduler.max_num_seqs = options.scheduler.max_num_batched_tokens;
  options.speculation.reset();
  options.model.language_model_only = true;
  options.graphs.enforce_eager = true;
  return options;
}

}  // namespace

Perplexity measure_perplexity(const Checkpoint& checkpoint, const std::optional<Checkpoint>& baseline,
                              const std::filesystem::path& text, const EngineOptions& options) {
  EngineOptions baseline_options = options;
  baseline_options.model.quantization.clear();
  if (options.cache.kv_cache_dtype.starts_with("int")) baseline_options.cache.kv_cache_dtype = "auto";
  const Model model = runnable_model(checkpoint, options);
  const std::optional<Model> baseline_model =
      baseline ? std::optional(runnable_model(*baseline, baseline_options)) : std::nullopt;
  if (!model.generates() || (baseline && !baseline_model->generates())) {
    throw Error("{} predicts no tokens, so it has no perplexity",
                model.generates() ? baseline->name : checkpoint.name);
  }

  const int max_positions =
      std::min(model.max_positions, baseline ? baseline_model->max_positions : kDefaultWindow);
  const int window = options.model.max_model_len.value_or(std::min(max_positions, kDefaultWindow));
  if (window < 2) throw Error("--max-model-len is {}, but a prediction takes two tokens", window);
  const Windows windows = read_windows(text, Tokenizer(checkpoint.tokenizer_path()), window);
  require_in_vocabulary(windows, model.vocab_size);
  if (baseline && (baseline_model->vocab_size != model.vocab_size ||
                   read_windows(text, Tokenizer(baseline->tokenizer_path()), window) != windows)) {
    throw Error(
        "{} and {} differ in vocabulary, so they cannot be compared token by token; run each without "
        "--baseline",
        checkpoint.name, baseline->name);
  }

  Executor executor(checkpoint, for_scoring(options, window));
  const std::unique_ptr<Executor> baseline_executor =
      baseline
          ? std::make_unique<Executor>(*baseline, for_scoring(baseline_options, window), executor.world(), 1)
          : nullptr;

  int64_t num_tokens = 0;
  for (const std::vector<Token>& tokens : windows) num_tokens += std::ssize(tokens) - 1;
  Progress progress("scoring tokens", num_tokens);
  const Score total = score_windows(executor, baseline_executor.get(), windows, progress);

  const auto mean = [num_tokens](double sum) { return sum / static_cast<double>(num_tokens); };
  Perplexity result{.perplexity = std::exp(mean(total.loss)), .num_tokens = num_tokens};
  if (baseline) {
    result.comparison = {std::exp(mean(total.baseline_loss)), mean(total.divergence), mean(total.agreements)};
  }
  return result;
}

}  // namespace moraine
