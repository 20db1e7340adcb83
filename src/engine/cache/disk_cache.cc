#include "engine/cache/disk_cache.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/log.h"
#include "engine/weights/source.h"

namespace moraine {

class DiskCache::ReplicaStore final : public BlockStore {
 public:
  ReplicaStore(DiskCache& disk, int replica) : disk_(disk), replica_(replica) {}

  bool has(const BlockName& name) const override { return disk_.folder_.has(disk_.key_of(name)); }

  // The compute threads have nothing else to do, so they read and check the files. A restore that has paused
  // goes on for as long as the step in between has taken, so that each gets half of the time.
  std::vector<bool> restore(std::span<const BlockName> names, std::span<const int> blocks,
                            bool may_pause) override {
    using Clock = std::chrono::steady_clock;
    constexpr Clock::duration kShortestTurn = std::chrono::milliseconds(20);
    constexpr Clock::duration kLongestTurn = std::chrono::seconds(1);
    const Clock::time_point began = Clock::now();
    const Clock::time_point pause_at =
        began + std::clamp(began - paused_at_.value_or(began), kShortestTurn, kLongestTurn);
    paused_at_.reset();
    ThreadPool& pool = disk_.executor_->own_worker().pool();
    const int num_at_once = 2 * pool.size();
    std::vector<bool> is_restored;
    for (int first = 0; first < std::ssize(names); first += num_at_once) {
      std::vector<std::optional<Shards>> read(std::min<int>(num_at_once, std::ssize(names) - first));
      pool.for_each(std::ssize(read), [&](int index, int /*thread*/) {
        read[index] = disk_.folder_.read(disk_.key_of(names[first + index]));
      });
      for (std::optional<Shards>& shards : read) {
        const size_t at = is_restored.size();
        is_restored.push_back(shards.has_value());
        if (shards) disk_.executor_->import_block(replica_, names[at].group, blocks[at], *std::move(shards));
      }
      // The rest would not be read again, and so any damage in it would cost the next request too.
      if (!std::ranges::all_of(read, &std::optional<Shards>::has_value)) may_pause = false;
      if (may_pause && is_restored.size() < names.size() && Clock::now() > pause_at) {
        paused_at_ = Clock::now();
        break;
      }
    }
    return is_restored;
  }

  void keep(const BlockName& name, Time used_at) override {
    if (!disk_.folder_.touch(disk_.key_of(name), used_at)) unsaved.emplace_back(name, used_at);
  }

  std::deque<std::pair<BlockName, Time>> unsaved;

 private:
  DiskCache& disk_;
  int replica_;
  std::optional<std::chrono::steady_clock::time_point> paused_at_;
};

DiskCache::DiskCache(const EngineOptions& options)
    : settings_(fmt::format("{} {} {} {} {}", options.cache.kv_cache_dtype, options.cache.block_size,
                            options.has_draft_head(), options.device.name, options.parallel.platform)),
      folder_(options.cache.prefix_cache_dir, options.cache.prefix_cache_disk_bytes) {
  for (int replica = 0; replica < options.parallel.layout.data; ++replica) {
    replicas_.push_back(std::make_unique<ReplicaStore>(*this, replica));
  }
  log_info("the prefix cache has {} of up to {} in {}", format_bytes(folder_.num_bytes()),
           format_bytes(folder_.max_bytes()), options.cache.prefix_cache_dir);
}

DiskCache::~DiskCache() = default;

void DiskCache::attach(Executor& executor, std::function<void()> wake) {
  executor_ = &executor;
  Worker& worker = executor.own_worker();
  ChecksummedSource& source = worker.source();
  sum_source(source, worker.pool());
  source.require_unchanged();
  model_key_ = key_from({source.contents(), source.settings(), settings_, executor.numerics_key()});
  folder_.on_caught_up(std::move(wake));
}

// The checksums are kept among the blocks, and outlast them.
void DiskCache::sum_source(ChecksummedSource& source, ThreadPool& pool) {
  source.sum(pool, [this](const std::string& stamp) -> std::optional<std::string> {
    const std::optional<Shards> noted = folder_.read(key_from({stamp}));
    if (!noted || noted->size() != 1) return std::nullopt;
    return std::string(reinterpret_cast<const char*>(noted->front().data()), noted->front().size());
  });
  const auto used_at = std::chrono::system_clock::now() + std::chrono::days(30);
  for (const auto& [path, file] : source.files()) {
    const std::string key = key_from({file.stamp});
    if (file.stamp.empty() || folder_.touch(key, used_at)) continue;
    const std::span bytes = std::as_bytes(std::span(file.checksum));
    folder_.write(key, {std::vector(bytes.begin(), bytes.end())}, used_at);
  }
}

std::string DiskCache::key_of(const BlockName& name) const {
  return fmt::format("{}-{}-{:02x}", model_key_, name.group, fmt::join(name.digest, ""));
}

BlockStore& DiskCache::store_of(int replica) { return *replicas_[replica]; }

bool DiskCache::can_save() const {
  return std::ranges::any_of(replicas_, [](const auto& store) { return !store->unsaved.empty(); }) &&
         !folder_.is_backed_up();
}

// A block that has been evicted in the meantime is lost.
void DiskCache::save(int replica, const CacheManager& cache, int64_t max_bytes) {
  for (auto& unsaved = replicas_[replica]->unsaved;
       !unsaved.empty() && max_bytes > 0 && !folder_.is_backed_up();) {
    const auto [name, used_at] = unsaved.front();
    unsaved.pop_front();
    const std::string key = key_of(name);
    const std::optional<int> block = cache.find_block(name);
    if (!block || folder_.touch(key, used_at)) continue;
    Shards shards = executor_->export_block(replica, name.group, *block);
    max_bytes -= block_file_bytes(shards);
    folder_.write(key, std::move(shards), used_at);
  }
}

void DiskCache::save_all(int replica, const CacheManager& cache) {
  while (!replicas_[replica]->unsaved.empty()) {
    save(replica, cache, INT64_MAX);
    folder_.wait_until_written();
  }
}

}  // namespace moraine
