#include "cli/batch_output.h"

#include <sys/file.h>
#include <unistd.h>

#include <fstream>

#include "base/json.h"
#include "base/log.h"
#include "platform/remarks.h"

namespace moraine::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kInputKey = "the input";

}  // namespace

BatchOutput::BatchOutput(fs::path path, std::string_view input, const CommandLine::Values& settings)
    : path_(std::move(path)), run_(settings) {
  std::error_code absent;
  // Whether stdout is emptied first is for the shell to say.
  if (path_ == "-" || path_ == "/dev/stdout" || equivalent(path_, "/dev/stdout", absent)) {
    path_ = "stdout";
    return;
  }
  file_.reset(std::fopen(path_.c_str(), "ae"));
  if (!file_) fail();
  descriptor_ = fileno(file_.get());
  if (!is_regular_file(path_)) return;

  if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error("another run is writing {}; wait for it, or give -o another file", path_.string());
  }
  note_ = weakly_canonical(path_, absent).native() + ".moraine-resume";
  run_[kInputKey] = batch_digest(input);
  if (exists(note_, absent) && !is_empty(path_)) resume(input);
}

void BatchOutput::resume(std::string_view input) {
  std::ifstream replies(path_, std::ios::binary);
  if (!replies) throw Error("cannot read {}: {}", path_.string(), errno_text());
  try {
    require_same_run();
    kept_ = count_replies(input, replies);
  } catch (const Error& error) {
    throw Error(
        "{0} is unfinished, and cannot be resumed: {1}. Run the first command again, or remove {0} to start "
        "afresh",
        path_.string(), error.what());
  }
  num_bytes_ = kept_.num_bytes;
}

void BatchOutput::require_same_run() const {
  const Json before = read_json(note_);
  const Json now = parse_json(to_text(run_), "the flags");  // as a note would have them
  for (const Json* side : {&before, &now}) {
    for (const auto& entry : side->items()) {
      const auto value_in = [&entry](const Json& run) {
        return run.contains(entry.key()) ? to_text(run[entry.key()]) : "not given";
      };
      if (value_in(before) == value_in(now)) continue;
      if (entry.key() == kInputKey) throw Error("it answers another input");
      throw Error("{} was {}, and now is {}", entry.key(), value_in(before), value_in(now));
    }
  }
}

void BatchOutput::start() {
  if (note_.empty()) return;
  // Old replies must be gone from the disk before a note vouches for the file.
  if (ftruncate(descriptor_, num_bytes_) != 0 || fsync(descriptor_) != 0) fail();
  if (kept_.num_requests == 0) return write_note();
  log_info("Resuming {} after the {} that it has", path_.string(), counted(kept_.num_requests, "line"));
}

void BatchOutput::write_note() const {
  std::ofstream note(note_);
  note << to_text(run_, 2) << '\n';
  note.close();
  if (note) return;
  log_warning("cannot write {}: {}; an interrupted run will start afresh", note_.string(), errno_text());
  unlink(note_.c_str());
}

void BatchOutput::write(std::string_view line) {
  for (std::string_view rest = line; !rest.empty();) {
    const ssize_t count = ::write(descriptor_, rest.data(), rest.size());
    if (count < 0 && errno != EINTR) fail();
    rest.remove_prefix(std::max<ssize_t>(count, 0));
  }
  num_bytes_ += std::ssize(line);
}

void BatchOutput::finish() {
  if (note_.empty()) return;
  if (fsync(descriptor_) != 0) fail();
  unlink(note_.c_str());
}

void BatchOutput::fail() const {
  const std::string reason = errno_text();
  if (note_.empty()) throw Error("cannot write to {}: {}", path_.string(), reason);
  std::error_code ignored;  // the next run drops a half line too
  resize_file(path_, num_bytes_, ignored);
  throw Error("cannot write to {}: {}; fix that, and the same command goes on from here", path_.string(),
              reason);
}

}  // namespace moraine::cli
