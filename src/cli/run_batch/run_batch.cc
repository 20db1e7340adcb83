#include "api/batch.h"
#include "base/file.h"
#include "base/log.h"
#include "checkpoint/file_names.h"
#include "checkpoint/lora/adapters.h"
#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/rank.h"
#include "cli/run_batch/batch_output.h"
#include "cli/run_batch/fingerprint.h"

namespace moraine::cli {
namespace {

namespace fs = std::filesystem;

// Threads, ranks and the sizes of batch and cache may differ in a resumed run.
ResumeNote describe_run(const CommandLine& line, const ServingFlags& flags, const Checkpoint& checkpoint) {
  ResumeNote run{.release = release(),
                 .flags = line.given({"Weights", "Images", "Requests", "--device", "--instruction-set",
                                      "--seed", "--kv-cache-dtype", "--skip-tokenizer-init", "--hf-overrides",
                                      "--rope-scaling", "--rope-theta"})};
  ThreadPool pool(thread_count(flags.engine().options.device));
  for (auto& [name, sum] : fingerprints(checkpoint, flags.parts(), pool)) {
    run.files[fmt::format("the model's {}{}", is_weight_file(name) ? "weights file " : "", name)] =
        std::move(sum);
  }
  for (const LoraModule& module : flags.engine().options.model.lora_modules) {
    run.files["the adapter " + module.name] = lora::checksum_of(checkpoint, module, pool);
  }
  for (const auto& [flag, file] : {std::pair{"--chat-template", flags.chat_template()},
                                   {"--generation-config", flags.generation_config()}}) {
    if (file.empty()) continue;
    run.flags.erase(flag);
    run.files[fmt::format("the {} file", flag)] =
        is_other(file) ? ResumeNote::kUnreadable : fingerprint(file, pool);
  }
  return run;
}

}  // namespace

void run_batch(CommandLine& line) {
  fs::path input_path;
  fs::path output_path = "-";
  line.add("-i,--input-file", "Requests, one JSON object a line; - for stdin", input_path);
  line.add("-o,--output-file", "Replies, in the same order; an unfinished file is resumed (stdout)",
           output_path);
  ServingFlags flags(line);
  line.parse();
  const RankRole role(flags.engine());
  if (role.is_worker()) return role.work();
  if (input_path.empty()) throw UsageError("the requests are needed: give -i FILE");
  if (input_path == "-") input_path = "/dev/stdin";

  const std::string input = read_text(input_path);
  BatchOutput output(output_path, input_path, input);
  Checkpoint checkpoint = flags.open();
  ResumeNote run = output.is_file() ? describe_run(line, flags, checkpoint) : ResumeNote();
  output.require_same_run(run);
  // The same files from another folder answer under the name that they had.
  if (output.interrupted()) checkpoint.name = output.interrupted()->model_name;
  ServedModel model = flags.load(checkpoint);
  run.model_name = checkpoint.name;
  run.max_model_len = model.limits().max_model_len;
  output.start(std::move(run));

  // As many again wait in the engine's queue, so that no slot is idle while the next line is tokenised.
  const int concurrency = 2 * std::min(flags.engine().options.scheduler.max_num_seqs, 1 << 16);
  const auto write = [&](std::string_view reply, bool failed) {
    model.engine().throw_if_failed();  // what fails with a lost rank is left for the next run
    output.write(reply, failed);
  };
  const BatchSummary summary = answer_batch(model, input, concurrency, write, output.kept());
  output.finish(summary);
  if (summary.num_requests > 0 && !summary.has_answer()) {
    throw Error("every request failed; \"error\" in each line says why");
  }
  if (summary.num_failed > 0) {
    log_warning("{} of {} requests failed; \"error\" in their lines says why", summary.num_failed,
                summary.num_requests);
  } else {
    log_info("Answered {} requests", summary.num_requests);
  }
}

}  // namespace moraine::cli
