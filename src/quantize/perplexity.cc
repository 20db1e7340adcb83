#include "quantize/perplexity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"
#include "base/machine.h"
#include "base/progress.h"
#include "device/cpu/cpu_device.h"
#include "engine/deployment.h"
#include "quantize/sequence_steps.h"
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

Score score_row(const ResultRows& logits, const ResultRows* baseline_logits, int row, Token next) {
  const Prediction model(logits[row]);
  if (baseline_logits == nullptr) return {.loss = -model.logprob(next)};
  const Prediction baseline((*baseline_logits)[row]);
  return {-model.logprob(next), -baseline.logprob(next), model.divergence_from(baseline),
          model.top() == baseline.top()};
}

Score score_windows(Program& model, Program* baseline, const Windows& windows, SequenceSteps& steps,
                    ThreadPool& pool, Progress& progress) {
  Score total;
  for (const std::vector<Token>& window : windows) {
    const int num_inputs = static_cast<int>(window.size()) - 1;
    for (int first = 0; first < num_inputs; first += kStepTokens) {
      const Step step = steps.step(window, {first, std::min(first + kStepTokens, num_inputs)});
      const ResultRows logits = model.eager().run(step).front();
      const ResultRows* baseline_logits = baseline != nullptr ? baseline->eager().run(step).data() : nullptr;
      std::vector<Score> scores(step.tokens.size());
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

// Planning refuses what does not fit the memory or the model's positions.
std::unique_ptr<Program> load(const Model& model, EngineOptions options, int window,
                              const SequenceSteps& steps, Device& device) {
  options.max_model_len = window;
  const Deployment deployment = plan_deployment(model, options, available_memory_bytes());
  return device.load(model.graph, steps.capacity(deployment.capacity.cache_element));
}

}  // namespace

Perplexity measure_perplexity(const Checkpoint& checkpoint, const std::optional<Checkpoint>& baseline,
                              const std::filesystem::path& text, const EngineOptions& options) {
  EngineOptions baseline_options = options;
  baseline_options.quantization.clear();
  const Model model = runnable_model(checkpoint, options);
  const std::optional<Model> baseline_model =
      baseline ? std::optional(runnable_model(*baseline, baseline_options)) : std::nullopt;

  const int max_positions =
      std::min(model.max_positions, baseline ? baseline_model->max_positions : kDefaultWindow);
  const int window = options.max_model_len.value_or(std::min(max_positions, kDefaultWindow));
  if (window < 2) throw Error("--max-model-len is {}, but a prediction takes two tokens", window);
  const Windows windows = read_windows(text, Tokenizer(checkpoint.folder), window);
  require_in_vocabulary(windows, model.vocab_size);
  if (baseline && (baseline_model->vocab_size != model.vocab_size ||
                   read_windows(text, Tokenizer(baseline->folder), window) != windows)) {
    throw Error(
        "{} and {} differ in vocabulary, so they cannot be compared token by token; run each without "
        "--baseline",
        checkpoint.name, baseline->name);
  }

  ThreadPool pool(thread_count(options));
  CpuDevice device(pool, cpu::kernels_named(options.instruction_set));
  SequenceSteps steps(longest(windows), kStepTokens);
  const std::unique_ptr<Program> program = load(model, options, window, steps, device);
  const std::unique_ptr<Program> baseline_program =
      baseline ? load(*baseline_model, baseline_options, window, steps, device) : nullptr;

  int64_t num_tokens = 0;
  for (const std::vector<Token>& tokens : windows) num_tokens += std::ssize(tokens) - 1;
  Progress progress("scoring tokens", num_tokens);
  const Score total = score_windows(*program, baseline_program.get(), windows, steps, pool, progress);

  const auto mean = [num_tokens](double sum) { return sum / static_cast<double>(num_tokens); };
  Perplexity result{.perplexity = std::exp(mean(total.loss)), .num_tokens = num_tokens};
  if (baseline) {
    result.comparison = {std::exp(mean(total.baseline_loss)), mean(total.divergence), mean(total.agreements)};
  }
  return result;
}

}  // namespace moraine
