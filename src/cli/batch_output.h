#pragma once

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string_view>

#include "api/batch.h"
#include "cli/command_line.h"

namespace moraine::cli {

// Where run-batch writes. Until a file has all its replies, a note lies beside it that says what it answers
// and with which flags, so that the same command can go on with it. Stdout, pipes and devices are only
// written to.
class BatchOutput {
 public:
  // Changes nothing yet, so it may come before the model loads. Throws if `path` cannot be written, or has
  // unfinished replies to another input or of other `settings`.
  BatchOutput(std::filesystem::path path, std::string_view input, const CommandLine::Values& settings);

  // What an interrupted run has left.
  const BatchSummary& kept() const { return kept_; }

  // Drops everything else that the file holds.
  void start();

  // A file gets the whole line or none of it.
  void write(std::string_view line);

  void finish();

 private:
  void resume(std::string_view input);
  void require_same_run() const;
  void write_note() const;
  [[noreturn]] void fail() const;

  std::filesystem::path path_;
  CommandLine::Values run_;
  std::filesystem::path note_;  // empty unless the output is a file
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, std::fclose};
  int descriptor_ = STDOUT_FILENO;
  BatchSummary kept_;
  int64_t num_bytes_ = 0;  // in whole lines
};

}  // namespace moraine::cli
