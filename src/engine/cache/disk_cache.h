#pragma once

#include <deque>
#include <functional>
#include <string>
#include <vector>

#include "engine/cache/block_folder.h"
#include "engine/cache/block_store.h"
#include "engine/cache/cache_manager.h"
#include "engine/execution/executor.h"

namespace moraine {

// The prefix cache's tier on disk, for all replicas. A block is copied out of its replica between steps, soon
// after it is computed, and comes back when a request that needs it is admitted. Its key names all that
// decides its bits: the model's files, the options, the program and the device.
class DiskCache {
 public:
  // Before the model loads, so that a bad folder is refused at once.
  explicit DiskCache(const EngineOptions& options);
  ~DiskCache();

  // Once it has loaded. `wake` is called, on another thread, when can_save() may have turned true.
  void attach(Executor& executor, std::function<void()> wake);

  BlockStore& store_of(int replica);

  bool can_save() const;

  // While no step runs or is scheduled. Copies about so many bytes at most, and never waits for the disk.
  void save(int replica, const CacheManager& cache, int64_t max_bytes);

  // The same for all that is left, however long it takes.
  void save_all(int replica, const CacheManager& cache);

 private:
  class ReplicaStore;

  void sum_source(ChecksummedSource& source, ThreadPool& pool);
  std::string key_of(const BlockName& name) const;

  std::string settings_;
  std::string model_key_;
  Executor* executor_ = nullptr;
  std::vector<std::unique_ptr<ReplicaStore>> replicas_;
  BlockFolder folder_;
};

}  // namespace moraine
