#include "engine/cache/disk_cache.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/checksum.h"
#include "base/log.h"
#include "engine/weights/source.h"

namespace moraine {
namespace {

WeightSource source_of_cache(const Checkpoint& checkpoint, const EngineOptions& options) {
  const std::unique_ptr<Weights> weights =
      options.model.dummy_weights ? dummy_weights(checkpoint) : open_weights(checkpoint);
  WeightSource source = weight_source(checkpoint, *weights, options, 0);
  // These say how an image's pixels are normalised, which its digest does not.
  for (const char* name : {"preprocessor_config.json", "processor_config.json"}) {
    if (std::error_code absent; is_regular_file(checkpoint.folder / name, absent)) {
      source.files.push_back(std::make_shared<File>(checkpoint.folder / name));
    }
  }
  source.files.push_back(std::make_shared<File>("/proc/self/exe"));
  return source;
}

}  // namespace

class DiskCache::ReplicaStore final : public BlockStore {
 public:
  ReplicaStore(DiskCache& disk, int replica) : disk_(disk), replica_(replica) {}

  bool has(const BlockName& name) const override { return disk_.folder_.has(disk_.key_of(name)); }

  // The compute threads have nothing else to do, so they read and check the files.
  std::vector<bool> restore(std::span<const BlockName> names, std::span<const int> blocks) override {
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
};

DiskCache::DiskCache(const Checkpoint& checkpoint, const EngineOptions& options)
    : source_(source_of_cache(checkpoint, options)),
      settings_(fmt::format("{} {} {} {} {}", options.cache.kv_cache_dtype, options.cache.block_size,
                            options.has_draft_head(), options.device.name, options.parallel.platform)),
      folder_(options.cache.prefix_cache_dir, options.cache.prefix_cache_disk_bytes) {
  for (const std::shared_ptr<const File>& file : source_.files) stamps_.push_back(file->stamp());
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
  std::string checksums;
  for (const std::shared_ptr<const File>& file : source_.files) {
    checksums += checksum_of_source(*file, worker.pool());
  }
  require_unchanged(source_, stamps_);
  model_key_ = key_from({source_.config, checksums, source_.settings, settings_, worker.device().name()});
  source_ = {};
  folder_.on_caught_up(std::move(wake));
}

// It is kept among the blocks, so that a start need not read the whole model twice.
std::string DiskCache::checksum_of_source(const File& file, ThreadPool& pool) {
  const std::string stamp = settled_stamp(file);
  if (stamp.empty()) return checksum_of(file, pool);
  const std::string key = key_from({stamp});
  const auto outlasting_blocks = std::chrono::system_clock::now() + std::chrono::days(30);
  if (const std::optional<Shards> known = folder_.read(key); known && known->size() == 1) {
    folder_.touch(key, outlasting_blocks);
    return {reinterpret_cast<const char*>(known->front().data()), known->front().size()};
  }
  std::string checksum = checksum_of(file, pool);
  const std::span bytes = std::as_bytes(std::span(checksum));
  folder_.write(key, {std::vector(bytes.begin(), bytes.end())}, outlasting_blocks);
  return checksum;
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
