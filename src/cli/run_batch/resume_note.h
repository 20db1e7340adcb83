#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace moraine::cli {

// Lies beside the output of an unfinished batch, and holds all that shapes its replies.
struct ResumeNote {
  using Entries = std::map<std::string, std::string>;

  static constexpr int kVersion = 1;
  static constexpr const char* kUnreadable = "";  // in place of the fingerprint of a pipe

  // Nothing if there is no such file, or an empty one. Throws for a file that is no note. Of a note of
  // another version, this gives only the version and the input.
  static std::optional<ResumeNote> read(const std::filesystem::path& path);

  // Returns whether it is on the disk.
  bool write(const std::filesystem::path& path) const;

  // Why the replies of `later` would not be those of this run, if so. The last three members play no part.
  std::optional<std::string> conflict_with(const ResumeNote& later) const;

  int version = kVersion;  // 0 for a note that has none
  std::string input;       // its batch_digest()
  std::string release;     // of moraine, as any may change results
  Entries flags;           // as typed
  Entries files;           // their fingerprints

  std::string model_name;     // in the replies
  int max_model_len = 0;      // as the model and memory allowed
  bool has_previous = false;  // whether the run has set earlier replies aside
};

}  // namespace moraine::cli
