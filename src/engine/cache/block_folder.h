#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <unordered_map>

#include "engine/cache/block_file.h"

namespace moraine {

// The files of --prefix-cache-dir: one for each block, KEY.moraine-block, within a bound on their size. A
// thread of its own does all writing. Nothing else in the folder is touched, nor another user's files.
//
// A file has a checksum, so one that was cut short by a kill or a power cut is like any damaged one, and
// nothing is synced or renamed. Its time of modification says when it was last of use.
class BlockFolder {
 public:
  using Time = std::chrono::system_clock::time_point;

  // Makes the folder if it is not there, or throws an Error. By default the bound depends on the free space.
  BlockFolder(std::filesystem::path folder, std::optional<int64_t> max_bytes);

  // Waits for what is still to be written.
  ~BlockFolder();

  bool has(const std::string& key) const;

  // None if the file is gone or damaged, and then it is forgotten.
  std::optional<Shards> read(const std::string& key);

  // These two return at once. touch() is false if there is no such file.
  void write(const std::string& key, Shards shards, Time used_at);
  bool touch(const std::string& key, Time used_at);

  // Whether so much waits to be written that more should not be added. The listener hears when that ends.
  bool is_backed_up() const;
  void on_caught_up(std::function<void()> listener);
  void wait_until_written() const;

  int64_t num_bytes() const;
  int64_t max_bytes() const { return max_bytes_; }

 private:
  struct Entry {
    Time used_at;
    int64_t num_bytes = 0;
    std::shared_ptr<const Shards> unwritten;
  };

  using Entries = std::unordered_map<std::string, Entry>;  // by key

  std::filesystem::path path_of(const std::string& key) const;
  Entries scan() const;

  // With the lock held.
  void add(const std::string& key, Entry entry);
  void forget(const std::string& key);
  void remove(std::string key);
  void keep_within_bound();
  void post(std::function<void()> job);

  // On the writer's thread.
  void run_jobs();
  void write_file(const std::string& key, const Shards& shards);
  bool make_room_on_disk(const std::string& key);
  void notice_other_runs();

  const std::filesystem::path folder_;
  int64_t max_bytes_ = 0;

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  Entries entries_;  // as the folder will be once the jobs are done
  std::set<std::pair<Time, std::string>> by_use_;
  int64_t num_bytes_ = 0;
  int64_t num_unwritten_bytes_ = 0;
  std::deque<std::function<void()>> jobs_;  // the first may be under way
  std::function<void()> caught_up_listener_;
  bool is_stopping_ = false;
  bool has_warned_of_damage_ = false;

  // Only the writer's thread touches these.
  int64_t num_bytes_since_scan_ = 0;
  bool is_failing_ = false;

  std::thread writer_;
};

}  // namespace moraine
