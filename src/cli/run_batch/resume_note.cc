#include "cli/run_batch/resume_note.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>
#include <memory>
#include <vector>

#include "base/error.h"
#include "base/json.h"
#include "checkpoint/config.h"

namespace moraine::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNoteVersionKey = "moraine_resume_version";

ResumeNote parse_note(const Config& json) {
  if (!json.has(kNoteVersionKey)) return {.version = 0, .input = json.get<std::string>("the input")};
  ResumeNote note{.version = json.get<int>(kNoteVersionKey), .input = json.get<std::string>("input", "")};
  if (note.version != ResumeNote::kVersion) return note;
  note.release = json.get<std::string>("release");
  for (const auto& flag : json.get<Config>("flags").strings()) note.flags.insert(flag);
  for (const auto& file : json.get<Config>("files").strings()) note.files.insert(file);
  note.model_name = json.get<std::string>("model_name");
  note.max_model_len = json.get<int>("max_model_len");
  note.has_previous = json.get<bool>("has_previous");
  return note;
}

void compare_flags(const ResumeNote::Entries& before, const ResumeNote::Entries& now,
                   std::vector<std::string>& changes) {
  ResumeNote::Entries all = before;
  all.insert(now.begin(), now.end());
  for (const auto& entry : all) {
    const auto value_in = [&flag = entry.first](const ResumeNote::Entries& flags) {
      return flags.contains(flag) ? to_text(flags.at(flag)) : "not given";
    };
    if (value_in(before) == value_in(now)) continue;
    changes.push_back(fmt::format("{} was {}, and now is {}", entry.first, value_in(before), value_in(now)));
  }
}

void compare_files(const ResumeNote::Entries& before, const ResumeNote::Entries& now,
                   std::vector<std::string>& changes) {
  for (const auto& [name, sum] : before) {
    if (!now.contains(name)) {
      changes.push_back(name + " is gone");
    } else if (sum == ResumeNote::kUnreadable || now.at(name) == ResumeNote::kUnreadable) {
      changes.push_back(name + " comes from a pipe, and cannot be compared");
    } else if (sum != now.at(name)) {
      changes.push_back(name + " has changed");
    }
  }
  for (const auto& [name, sum] : now) {
    if (!before.contains(name)) changes.push_back(name + " is new");
  }
}

}  // namespace

std::optional<ResumeNote> ResumeNote::read(const fs::path& path) {
  std::error_code absent;
  const fs::file_status status = symlink_status(path, absent);
  if (!exists(status) || (is_regular_file(status) && is_empty(path))) return std::nullopt;
  try {
    return parse_note(Config::read(path));
  } catch (const Error&) {
    throw Error(
        "{} is where the resume note goes, and cannot be read as one; move it away, or give -o another file",
        path.string());
  }
}

bool ResumeNote::write(const fs::path& path) const {
  const Json json = {{kNoteVersionKey, version},
                     {"input", input},
                     {"release", release},
                     {"flags", flags},
                     {"files", files},
                     {"model_name", model_name},
                     {"max_model_len", max_model_len},
                     {"has_previous", has_previous}};
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "we"), std::fclose);
  return file && std::fputs((to_text(json, 2) + "\n").c_str(), file.get()) != EOF &&
         std::fflush(file.get()) == 0 && fsync(fileno(file.get())) == 0;
}

std::optional<std::string> ResumeNote::conflict_with(const ResumeNote& later) const {
  if (version != later.version) {
    return fmt::format("{} version of moraine began it, whose results may differ",
                       version < later.version ? "an older" : "a newer");
  }
  std::vector<std::string> changes;
  if (release != later.release) {
    changes.push_back(fmt::format("moraine was version {}, and now is {}", release, later.release));
  }
  compare_flags(flags, later.flags, changes);
  compare_files(files, later.files, changes);
  if (changes.empty()) return std::nullopt;

  constexpr size_t kMostListed = 8;  // a model may have hundreds of shards
  if (const size_t count = changes.size(); count > kMostListed) {
    changes.resize(kMostListed);
    changes.push_back(fmt::format("and {} more", count - kMostListed));
  }
  return fmt::format("{}", fmt::join(changes, "; "));
}

}  // namespace moraine::cli
