#include "api/batch.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/batch_output.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/rank.h"

namespace moraine::cli {
namespace {

namespace fs = std::filesystem;

// Those that shape the replies. Threads, ranks and the sizes of batch and cache may differ in a resumed run.
CommandLine::Values settings_of(const CommandLine& line, const ModelFlags& model) {
  CommandLine::Values settings = line.given({"Weights", "Pictures", "Requests", "--revision", "--seed",
                                             "--max-model-len", "--kv-cache-dtype", "--skip-tokenizer-init"});
  settings["the model"] =
      fs::is_directory(model.name()) ? fs::canonical(model.name()).string() : model.name();
  return settings;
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
  const RankRole role(flags.engine().options);
  if (role.is_follower()) return follow_front();
  if (input_path.empty()) throw UsageError("the requests are needed: give -i FILE");
  if (input_path == "-") input_path = "/dev/stdin";

  const std::string input = read_text(input_path);
  std::error_code absent;
  if (is_regular_file(output_path, absent) && equivalent(output_path, input_path, absent)) {
    throw Error("{} is the input too; give -o another file", output_path.string());
  }
  BatchOutput output(output_path, input, settings_of(line, flags.model()));
  ServedModel model = flags.load();
  output.start();

  // As many again wait in the engine's queue, so that no slot is idle while the next line is tokenised.
  const int concurrency = 2 * std::min(flags.engine().options.max_num_seqs, 1 << 16);
  const auto write = [&](std::string_view reply) {
    model.engine().throw_if_failed();  // what fails with a lost rank is left for the next run
    output.write(reply);
  };
  const BatchSummary summary = answer_batch(model, input, concurrency, write, output.kept());
  output.finish();
  if (summary.num_failed > 0) {
    log_warning("{} of {} requests failed; \"error\" in their lines says why", summary.num_failed,
                summary.num_requests);
  } else {
    log_info("Answered {} requests", summary.num_requests);
  }
}

}  // namespace moraine::cli
