#include "engine/cache/block_folder.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/disk.h"
#include "base/error.h"
#include "base/file_writing.h"
#include "base/log.h"
#include "base/numbers.h"

namespace moraine {
namespace {

constexpr std::string_view kBlockEnding = ".moraine-block";
constexpr int64_t kUsualMaxBytes = int64_t{32} << 30;
constexpr int64_t kMaxUnwrittenBytes = 256 << 20;

// Other runs may fill the folder too, so it is read again whenever this share of the bound has been written.
constexpr int kScansPerBound = 16;

int64_t bytes_on_disk(int64_t size) {
  constexpr int64_t kPageBytes = 4096;
  return round_up(size, kPageBytes);
}

std::unique_ptr<File> open_own(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  auto file = std::make_unique<File>(path, descriptor);
  struct stat status{};
  return fstat(descriptor, &status) == 0 && is_own_file(status) ? std::move(file) : nullptr;
}

bool set_time(const std::filesystem::path& path, BlockFolder::Time time) {
  const auto [seconds, nanoseconds] =
      std::div(std::chrono::nanoseconds(time.time_since_epoch()).count(), int64_t{1'000'000'000});
  const std::array times = {timespec{seconds, nanoseconds}, timespec{seconds, nanoseconds}};
  return utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) == 0;
}

}  // namespace

BlockFolder::BlockFolder(std::filesystem::path folder, std::optional<int64_t> max_bytes)
    : folder_(std::move(folder)) {
  const std::error_code error = make_private_folder(folder_);
  if (error || access(folder_.c_str(), R_OK | W_OK | X_OK) != 0) {
    throw Error("cannot write in {}: {}; give --prefix-cache-dir another folder", folder_.string(),
                error ? error.message() : errno_text());
  }
  for (auto& [key, entry] : scan()) add(key, std::move(entry));
  max_bytes_ = max_bytes.value_or(std::min(kUsualMaxBytes, (free_disk_bytes(folder_) + num_bytes_) / 2));
  keep_within_bound();
  writer_ = std::thread([this] { run_jobs(); });
}

BlockFolder::~BlockFolder() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  changed_.notify_all();
  writer_.join();
}

std::filesystem::path BlockFolder::path_of(const std::string& key) const {
  return folder_ / fmt::format("{}{}", key, kBlockEnding);
}

BlockFolder::Entries BlockFolder::scan() const {
  Entries found;
  std::error_code gone;
  for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder_, gone)) {
    struct stat status{};
    if (path.extension() != kBlockEnding || lstat(path.c_str(), &status) != 0 || !is_own_file(status)) {
      continue;
    }
    const auto [seconds, nanoseconds] = status.st_mtim;
    found[path.stem()] = {Time(std::chrono::seconds(seconds) + std::chrono::nanoseconds(nanoseconds)),
                          bytes_on_disk(status.st_size)};
  }
  return found;
}

bool BlockFolder::has(const std::string& key) const {
  const std::scoped_lock lock(mutex_);
  return entries_.contains(key);
}

std::optional<Shards> BlockFolder::read(const std::string& key) {
  std::unique_lock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return std::nullopt;
  const std::shared_ptr<const Shards> unwritten = found->second.unwritten;
  lock.unlock();
  if (unwritten) return *unwritten;

  const std::unique_ptr<File> file = open_own(path_of(key));
  if (auto shards = file ? read_block_file(*file) : std::nullopt) return shards;
  lock.lock();
  if (file && !std::exchange(has_warned_of_damage_, true)) {
    log_warning("{} is damaged, so its tokens are computed again, like those of any other damaged file",
                file->path().string());
  }
  file ? remove(key) : forget(key);
  return std::nullopt;
}

void BlockFolder::write(const std::string& key, Shards shards, Time used_at) {
  const int64_t size = bytes_on_disk(block_file_bytes(shards));
  const auto unwritten = std::make_shared<const Shards>(std::move(shards));
  const std::scoped_lock lock(mutex_);
  if (size > max_bytes_ || entries_.contains(key)) return;
  add(key, {used_at, size, unwritten});
  keep_within_bound();
  if (!entries_.contains(key)) return;  // all others are worth more
  num_unwritten_bytes_ += size;
  post([this, key, unwritten] { write_file(key, *unwritten); });
}

bool BlockFolder::touch(const std::string& key, Time used_at) {
  const std::scoped_lock lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return false;
  if (used_at <= found->second.used_at) return true;
  by_use_.erase({std::exchange(found->second.used_at, used_at), key});
  by_use_.emplace(used_at, key);
  post([this, key, used_at] {
    if (set_time(path_of(key), used_at)) return;
    const std::scoped_lock relock(mutex_);
    if (entries_.contains(key) && !entries_[key].unwritten) forget(key);
  });
  return true;
}

bool BlockFolder::is_backed_up() const {
  const std::scoped_lock lock(mutex_);
  return num_unwritten_bytes_ >= kMaxUnwrittenBytes;
}

void BlockFolder::on_caught_up(std::function<void()> listener) {
  const std::scoped_lock lock(mutex_);
  caught_up_listener_ = std::move(listener);
}

void BlockFolder::wait_until_written() const {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return jobs_.empty(); });
}

int64_t BlockFolder::num_bytes() const {
  const std::scoped_lock lock(mutex_);
  return num_bytes_;
}

void BlockFolder::add(const std::string& key, Entry entry) {
  num_bytes_ += entry.num_bytes;
  by_use_.emplace(entry.used_at, key);
  entries_[key] = std::move(entry);
}

void BlockFolder::forget(const std::string& key) {
  const auto node = entries_.extract(key);
  if (node.empty()) return;
  num_bytes_ -= node.mapped().num_bytes;
  by_use_.erase({node.mapped().used_at, key});
}

void BlockFolder::remove(std::string key) {
  forget(key);
  post([this, key = std::move(key)] { unlink(path_of(key).c_str()); });
}

void BlockFolder::keep_within_bound() {
  while (num_bytes_ > max_bytes_) remove(by_use_.begin()->second);
}

void BlockFolder::post(std::function<void()> job) {
  jobs_.push_back(std::move(job));
  changed_.notify_all();
}

void BlockFolder::run_jobs() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return is_stopping_ || !jobs_.empty(); });
    if (jobs_.empty()) return;
    const std::function<void()> job = std::move(jobs_.front());
    lock.unlock();
    try {
      job();
    } catch (const std::exception& error) {
      log_warning("the prefix cache in {} has a problem: {}", folder_.string(), error.what());
    }
    lock.lock();
    jobs_.pop_front();
    if (jobs_.empty()) changed_.notify_all();
  }
}

void BlockFolder::write_file(const std::string& key, const Shards& shards) {
  const auto is_disk_full = [](std::error_code error) {
    return error.value() == ENOSPC || error.value() == EDQUOT;
  };
  std::error_code error = write_block_file(path_of(key), shards);
  if (error && !is_failing_) {
    log_warning("cannot write to the prefix cache in {}: {}; some prompts will be computed again",
                folder_.string(), error.message());
  }
  is_failing_ = static_cast<bool>(error);
  while (is_disk_full(error) && make_room_on_disk(key)) error = write_block_file(path_of(key), shards);

  const int64_t size = bytes_on_disk(block_file_bytes(shards));
  std::unique_lock lock(mutex_);
  std::optional<Time> used_at;
  if (const auto found = entries_.find(key); error) {
    forget(key);
  } else if (found != entries_.end() && found->second.unwritten.get() == &shards) {
    found->second.unwritten.reset();
    used_at = found->second.used_at;
  }
  const bool was_backed_up =
      std::exchange(num_unwritten_bytes_, num_unwritten_bytes_ - size) >= kMaxUnwrittenBytes;
  const std::function<void()> listener = was_backed_up ? caught_up_listener_ : nullptr;
  lock.unlock();
  if (listener) listener();
  if (used_at) set_time(path_of(key), *used_at);
  num_bytes_since_scan_ += size;
  if (num_bytes_since_scan_ > max_bytes_ / kScansPerBound) notice_other_runs();
}

// Only a file that is worth less gives way.
bool BlockFolder::make_room_on_disk(const std::string& key) {
  std::unique_lock lock(mutex_);
  const auto is_written_or_this = [&](const auto& use) {
    return use.second == key || !entries_[use.second].unwritten;
  };
  const auto oldest = std::ranges::find_if(by_use_, is_written_or_this);
  if (!entries_.contains(key) || oldest->second == key) return false;
  const std::string victim = oldest->second;
  forget(victim);
  lock.unlock();
  unlink(path_of(victim).c_str());
  return true;
}

void BlockFolder::notice_other_runs() {
  num_bytes_since_scan_ = 0;
  Entries found = scan();
  const std::scoped_lock lock(mutex_);
  std::vector<std::string> gone;
  for (const auto& [key, entry] : entries_) {
    if (found.erase(key) == 0 && !entry.unwritten) gone.push_back(key);
  }
  for (const std::string& key : gone) forget(key);
  for (auto& [key, entry] : found) add(key, std::move(entry));
  keep_within_bound();
}

}  // namespace moraine
