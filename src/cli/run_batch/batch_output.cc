#include "cli/run_batch/batch_output.h"

#include <unistd.h>

#include <utility>

#include "base/file_lock.h"
#include "base/file_writing.h"
#include "base/json.h"
#include "base/log.h"
#include "platform/remarks.h"

namespace moraine::cli {
namespace {

namespace fs = std::filesystem;

std::string quoted_for_shell(const fs::path& path) {
  std::string text = "'";
  for (const char c : path.native()) text += c == '\'' ? R"('\'')" : std::string(1, c);
  return text + "'";
}

bool copy_to_disk(const fs::path& from, const fs::path& to, std::error_code& failure) {
  if (!copy_file(from, to, failure)) return false;
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> copy(std::fopen(to.c_str(), "re"), std::fclose);
  if (!copy || fsync(fileno(copy.get())) != 0) failure.assign(errno, std::generic_category());
  return !failure;
}

}  // namespace

BatchOutput::BatchOutput(fs::path path, fs::path input_path, std::string_view input)
    : path_(std::move(path)), input_path_(std::move(input_path)), input_(input) {
  std::error_code absent;
  // Whether stdout is emptied first is for the shell to say.
  if (path_ == "-" || path_ == "/dev/stdout" || equivalent(path_, "/dev/stdout", absent)) {
    path_ = "stdout";
    return;
  }
  if (is_block_file(path_, absent)) throw Error("{} is a disk; give -o a file", path_.string());
  if (is_regular_file(path_, absent) && equivalent(path_, input_path_, absent)) {
    throw Error("{} is the input too; give -o another file", path_.string());
  }
  file_.reset(std::fopen(path_.c_str(), "ae"));
  if (!file_) fail();
  descriptor_ = fileno(file_.get());
  if (!is_regular_file(path_)) return;

  lock_for_writing(descriptor_, path_);
  const fs::path real_path = weakly_canonical(path_, absent);
  note_path_ = real_path.native() + ".moraine-resume";
  previous_path_ = real_path.native() + ".moraine-previous";
  examine();
}

std::ifstream BatchOutput::read() const {
  std::ifstream file(path_, std::ios::binary);
  if (!file) throw Error("cannot read {}: {}", path_.string(), errno_text());
  return file;
}

void BatchOutput::examine() {
  std::ifstream file = read();
  const std::optional<BatchSummary> found = survey_replies(file);
  if (!found) {
    throw Error(
        "{} is not batch output, and is left as it is; -i names the requests, and -o a file for the replies",
        path_.string());
  }
  const std::optional<ResumeNote> note = ResumeNote::read(note_path_);
  if (!note) {
    has_old_answers_ = found->has_answer();
    std::error_code absent;
    if (!has_old_answers_ || !exists(symlink_status(previous_path_, absent))) return;
    throw Error(
        "{} is where the answers in {} are kept while they are replaced; move it away, or give -o another "
        "file",
        previous_path_.string(), path_.string());
  }
  run_.has_previous = note->has_previous;
  if (found->num_requests == 0) return;
  try {
    if (note->input != batch_digest(input_)) throw Error("it answers another input");
    file = read();
    kept_ = count_replies(input_, file);
  } catch (const Error& error) {
    throw Error(
        "{0} is unfinished, and cannot be resumed: {1}. Run the first command again, or remove {0} to start "
        "afresh",
        path_.string(), error.what());
  }
  if (kept_.num_requests > 0) interrupted_ = note;
  num_bytes_ = kept_.num_bytes;
}

void BatchOutput::require_same_run(const ResumeNote& run) const {
  if (const auto conflict = interrupted_ ? interrupted_->conflict_with(run) : std::nullopt) {
    refuse_to_resume(*conflict);
  }
}

void BatchOutput::refuse_to_resume(std::string_view reason) const {
  throw Error(
      "{0} is unfinished, and cannot be resumed: {1}. It is left as it is, with {2} answered. For the rest, "
      "pipe "
      "`tail -n +{3} {4}` into this command with `-i -` and another file for -o; or remove {0} to start "
      "afresh",
      path_.string(), reason, counted(kept_.num_requests, "request"),
      next_line_number(input_, kept_.num_requests), quoted_for_shell(input_path_));
}

void BatchOutput::start(ResumeNote run) {
  if (!is_file()) return;
  if (interrupted_ && interrupted_->max_model_len != run.max_model_len) {
    refuse_to_resume(fmt::format("--max-model-len came to {}, and now comes to {}",
                                 interrupted_->max_model_len, run.max_model_len));
  }
  run.input = batch_digest(input_);
  run.has_previous = run_.has_previous;
  run_ = std::move(run);
  if (!has_old_answers_) take_over();
}

// A copy, so that the file keeps its lock, its links and its permissions.
void BatchOutput::set_previous_aside() {
  if (std::error_code failure; !copy_to_disk(path_, previous_path_, failure)) {
    if (failure != std::errc::file_exists) unlink(previous_path_.c_str());
    throw Error(
        "cannot keep the answers in {0} as {1} while they are replaced: {2}; empty {0}, or give -o another "
        "file",
        path_.string(), previous_path_.string(), failure.message());
  }
  log_info("Until this run is finished, the earlier answers are in {}", previous_path_.string());
  run_.has_previous = true;
  has_old_answers_ = false;
}

void BatchOutput::take_over() {
  // Old replies must be gone from the disk before a note vouches for the file.
  if (ftruncate(descriptor_, num_bytes_) != 0 || fsync(descriptor_) != 0) fail();
  if (interrupted_) {
    log_info("Resuming {} after the {} that it has", path_.string(), counted(kept_.num_requests, "line"));
  } else if (!run_.write(note_path_)) {
    log_warning("cannot write {}: {}; an interrupted run will start afresh", note_path_.string(),
                errno_text());
    unlink(note_path_.c_str());
  }
}

void BatchOutput::write(std::string_view line, bool failed) {
  if (has_old_answers_ && failed) {
    held_failures_ += line;
    return;
  }
  if (has_old_answers_) {
    set_previous_aside();
    take_over();
    append(std::exchange(held_failures_, {}));
  }
  append(line);
}

void BatchOutput::append(std::string_view lines) {
  if (!write_all(descriptor_, std::as_bytes(std::span(lines)))) fail();
  num_bytes_ += std::ssize(lines);
}

void BatchOutput::finish(const BatchSummary& summary) {
  if (!is_file()) return;
  if (has_old_answers_) {
    const std::string first = held_failures_.substr(0, held_failures_.find('\n'));
    throw Error("no request was answered, so {} keeps its earlier answers; {}", path_.string(),
                first.empty()
                    ? "the input is empty"
                    : "the first failed with " + to_text(parse_json(first, "a reply")["error"]["message"]));
  }
  if (fsync(descriptor_) != 0) fail();
  if (run_.has_previous && summary.has_answer()) unlink(previous_path_.c_str());
  unlink(note_path_.c_str());
}

void BatchOutput::fail() const {
  const std::string reason = errno_text();
  if (!is_file()) throw Error("cannot write to {}: {}", path_.string(), reason);
  std::error_code ignored;  // the next run drops a half line too
  resize_file(path_, num_bytes_, ignored);
  throw Error("cannot write to {}: {}; fix that, and the same command goes on from here", path_.string(),
              reason);
}

}  // namespace moraine::cli
