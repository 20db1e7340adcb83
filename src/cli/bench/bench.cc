#include <algorithm>

#include "base/json.h"
#include "cli/bench/benchmark.h"
#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/output.h"
#include "cli/rank.h"

namespace moraine::cli {
namespace {

// Of an even count, the mean of the two in the middle.
double typical_run(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

void add_phase(Json& report, const std::string& name, const Phase& phase) {
  const std::vector<double>& runs = phase.tokens_per_second;
  report[name + "_tokens_per_second"] = runs.empty() ? Json() : Json(typical_run(runs));
  report[name + "_runs"] = runs;
  if (!phase.op_seconds.empty()) report["profile"][name] = phase.op_seconds;
}

std::string describe_phase(std::string_view name, const Phase& phase) {
  const std::vector<double>& runs = phase.tokens_per_second;
  if (runs.empty()) return "";
  std::string text = fmt::format("{:<8}{:>10.1f} tokens/s  ({:.1f} to {:.1f})\n", name, typical_run(runs),
                                 std::ranges::min(runs), std::ranges::max(runs));

  std::vector<std::pair<double, std::string>> ops;
  double total_seconds = 0;
  for (const auto& [op, seconds] : phase.op_seconds) {
    if (seconds > 0) ops.emplace_back(seconds, op);
    total_seconds += seconds;
  }
  std::ranges::sort(ops, std::greater());
  for (const auto& [seconds, op] : ops) {
    text += fmt::format("  {:<32}{:>10.1f} ms{:>7.1f}%\n", op, 1e3 * seconds / runs.size(),
                        100 * seconds / total_seconds);
  }
  return text;
}

}  // namespace

void bench(CommandLine& line) {
  Workload workload;
  bool as_json = false;
  bool profile = false;
  line.add("--input-len", "Tokens to prefill in each sequence", workload.input_len);
  line.add("--output-len", "Tokens to generate in each sequence", workload.output_len, 0);
  line.add("--concurrency", "Sequences at once", workload.concurrency);
  line.add("--depth", "Tokens that each sequence holds before the clock starts", workload.depth, 0);
  line.add("--repeats", "Runs to take the median of", workload.repeats);
  line.add("--profile", "Give the time of each op", profile);
  line.add("--json", "Print JSON", as_json);
  ModelFlags model(line);
  EngineFlags flags(line);
  line.without_effect({"Images", "--skip-tokenizer-init", "--tokenizer", "--tokenizer-revision"},
                      {"--language-model-only"});
  line.parse();
  const RankRole role(flags);
  if (role.is_worker()) return role.work();

  EngineOptions& options = flags.options;
  if (workload.depth > 0 && !options.cache.enable_prefix_caching) {
    throw UsageError("--depth works through the prefix cache: drop --no-enable-prefix-caching");
  }
  workload.seed = flags.seed.value_or(0);
  options.device.profile = profile;
  options.scheduler.max_num_seqs = std::max(options.scheduler.max_num_seqs, workload.concurrency);
  options.scheduler.max_num_batched_tokens =
      std::max(options.scheduler.max_num_batched_tokens, workload.concurrency);

  const Checkpoint checkpoint = model.open({.tokenizer = false, .weights = !options.model.dummy_weights});
  Engine engine(checkpoint, options);
  const Measurements measured = measure(engine, workload);

  if (as_json) {
    Json report = {{"model", checkpoint.name},
                   {"threads", engine.num_threads()},
                   {"instruction_set", engine.device_name()},
                   {"input_len", workload.input_len},
                   {"output_len", workload.output_len},
                   {"concurrency", workload.concurrency},
                   {"depth", workload.depth}};
    add_phase(report, "prefill", measured.prefill);
    add_phase(report, "decode", measured.decode);
    return print(to_text(report, 2) + "\n");
  }
  print(fmt::format("{}: {} x ({} in, {} out) at depth {}, {} threads, {}\n", checkpoint.name,
                    workload.concurrency, workload.input_len, workload.output_len, workload.depth,
                    engine.num_threads(), engine.device_name()));
  print(describe_phase("prefill", measured.prefill) + describe_phase("decode", measured.decode));
}

}  // namespace moraine::cli
