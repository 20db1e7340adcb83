#include "api/batch.h"
#include "base/file.h"
#include "base/log.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/output.h"
#include "cli/rank.h"

namespace moraine::cli {
namespace {

namespace fs = std::filesystem;

// Opened at once, so that a bad path is known before the model loads, but emptied only by start().
class ResultFile {
 public:
  ResultFile(fs::path path, const fs::path& input) : path_(std::move(path)) {
    if (path_ == "-") return;
    std::error_code absent;
    if (is_regular_file(path_, absent) && equivalent(path_, input, absent)) {
      throw Error("{} is the input too; give -o another file", path_.string());
    }
    file_.reset(std::fopen(path_.c_str(), "a"));
    if (!file_) throw Error("cannot write to {}: {}", path_.string(), errno_text());
  }

  void start() const {
    if (file_ && is_regular_file(path_)) resize_file(path_, 0);
  }

  void write(std::string_view text) const { file_ ? print(text, file_.get(), path_.native()) : print(text); }

 private:
  fs::path path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
};

}  // namespace

void run_batch(CommandLine& line) {
  fs::path input_path;
  fs::path output_path = "-";
  line.add("-i,--input-file", "Requests, one JSON object a line; - for stdin", input_path);
  line.add("-o,--output-file", "Replies, in the same order (stdout)", output_path);
  ServingFlags flags(line);
  line.parse();
  const RankRole role(flags.engine().options);
  if (role.is_follower()) return follow_front();
  if (input_path.empty()) throw UsageError("the requests are needed: give -i FILE");
  if (input_path == "-") input_path = "/dev/stdin";

  const std::string input = read_text(input_path);
  const ResultFile results(output_path, input_path);
  ServedModel model = flags.load();
  results.start();

  // As many again wait in the engine's queue, so that no slot is idle while the next line is tokenised.
  const int concurrency = 2 * std::min(flags.engine().options.max_num_seqs, 1 << 16);
  const BatchSummary summary =
      answer_batch(model, input, concurrency, [&results](std::string_view text) { results.write(text); });
  model.engine().throw_if_failed();
  if (summary.num_failed > 0) {
    log_warning("{} of {} requests failed; \"error\" in their lines says why", summary.num_failed,
                summary.num_requests);
  } else {
    log_info("Answered {} requests", summary.num_requests);
  }
}

}  // namespace moraine::cli
