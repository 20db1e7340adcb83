#include "quantize/perplexity.h"

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/output.h"
#include "cli/rank.h"

namespace moraine::cli {
namespace {

std::string as_json(const Perplexity& result) {
  std::string text = fmt::format(R"({{"perplexity": {}, "tokens": {})", result.perplexity, result.num_tokens);
  if (const auto& comparison = result.comparison) {
    text +=
        fmt::format(R"(, "baseline_perplexity": {}, "kl_divergence": {}, "top1_agreement": {})",
                    comparison->baseline_perplexity, comparison->kl_divergence, comparison->top1_agreement);
  }
  return text + "}\n";
}

std::string as_table(const Perplexity& result) {
  std::string text =
      fmt::format("tokens           {}\nperplexity       {:.4f}\n", result.num_tokens, result.perplexity);
  if (const auto& comparison = result.comparison) {
    text += fmt::format(
        "baseline         {:.4f}\nchange           {:+.2f}%\nKL divergence    {:.5f}\ntop-1 agreement  "
        "{:.2f}%\n",
        comparison->baseline_perplexity, 100 * (result.perplexity / comparison->baseline_perplexity - 1),
        comparison->kl_divergence, 100 * comparison->top1_agreement);
  }
  return text;
}

}  // namespace

void perplexity(CommandLine& line) {
  std::filesystem::path text;
  std::optional<std::string> baseline_name;
  bool wants_json = false;
  line.add("--text", "The text to score, in windows of --max-model-len (2048) tokens", text);
  line.value("--baseline", "MODEL",
             "A model to compare with; --quantization and a cache of integers do not apply to it",
             [&](const std::string& name) { baseline_name = name; });
  line.add("--json", "Print JSON", wants_json);
  ModelFlags model(line);
  EngineFlags flags(line);
  line.without_effect({"Graphs", "Speculation", "LoRA", "Images", "--skip-tokenizer-init", "--seed",
                       "--no-async-scheduling", "--max-num-seqs", "--long-prefill-token-threshold",
                       "--no-enable-prefix-caching"});
  line.check([&flags] {
    if (flags.skip_tokenizer_init) throw UsageError("a text needs the tokenizer: drop --skip-tokenizer-init");
  });
  line.parse();
  const RankRole role(flags);
  if (role.is_worker()) return role.work();
  if (text.empty()) throw UsageError("a text is needed: give --text FILE");

  const CheckpointParts parts{.weights = !flags.options.model.dummy_weights};
  const Checkpoint checkpoint = model.open(parts);
  std::optional<Checkpoint> baseline;
  if (baseline_name) baseline = model.open_other(*baseline_name, parts);
  const Perplexity result = measure_perplexity(checkpoint, baseline, text, flags.options);
  print(wants_json ? as_json(result) : as_table(result));
}

}  // namespace moraine::cli
