#pragma once

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "api/batch.h"
#include "cli/run_batch/resume_note.h"

namespace moraine::cli {

// Where run-batch writes. Until a file has all its replies, a note lies beside it, so that the same command
// can go on with it. A finished file stays as it is until there is a new answer, and a copy of it until the
// last. Stdout, pipes and devices are only written to.
class BatchOutput {
 public:
  // Changes nothing yet, so it may come before the model loads. Throws if `path` cannot be written, is no
  // batch output, or has unfinished replies to another input. `input` must outlive this.
  BatchOutput(std::filesystem::path path, std::filesystem::path input_path, std::string_view input);

  bool is_file() const { return !note_path_.empty(); }

  // What an interrupted run has left, and its note if that is anything.
  const BatchSummary& kept() const { return kept_; }
  const std::optional<ResumeNote>& interrupted() const { return interrupted_; }

  // Throws if `run` cannot go on from there.
  void require_same_run(const ResumeNote& run) const;

  void start(ResumeNote run);

  // A file gets the whole line or none of it.
  void write(std::string_view line, bool failed);

  // Throws if an earlier run's answers have stayed, for want of any new one.
  void finish(const BatchSummary& summary);

 private:
  std::ifstream read() const;
  void examine();
  void set_previous_aside();
  void take_over();
  void append(std::string_view lines);
  [[noreturn]] void refuse_to_resume(std::string_view reason) const;
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  std::filesystem::path input_path_;
  std::string_view input_;
  std::filesystem::path note_path_;  // these two are empty unless the output is a file
  std::filesystem::path previous_path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  int descriptor_ = STDOUT_FILENO;

  ResumeNote run_;
  std::optional<ResumeNote> interrupted_;
  BatchSummary kept_;
  int64_t num_bytes_ = 0;  // in whole lines

  bool has_old_answers_ = false;
  std::string held_failures_;  // for as long as it has
};

}  // namespace moraine::cli
