#include "engine/weights/weight_cache.h"

#include <fmt/format.h>
#include <unistd.h>

#include <mutex>

#include "base/checksum.h"
#include "base/error.h"
#include "base/log.h"
#include "base/numbers.h"
#include "engine/weights/packed_file.h"
#include "engine/weights/source.h"

namespace moraine {
namespace {

bool is_gone(const std::string& path) {
  std::error_code unknown;
  return !std::filesystem::exists(path, unknown) && !unknown;
}

}  // namespace

WeightCache::WeightCache(const std::filesystem::path& folder, ChecksummedSource& source, ThreadPool& pool)
    : folder_(folder), source_(source), pool_(pool), note_{.origin = source.origin()} {
  folder_.sweep();
}

void WeightCache::checksum_sources() {
  std::map<std::string, std::optional<std::string>> by_stamp;
  for (const auto& [key, note] : folder_.notes()) {
    for (const auto& [path, source] : note.sources) by_stamp[source.stamp] = source.checksum;
  }
  source_.sum(pool_, [&by_stamp](const std::string& stamp) { return by_stamp[stamp]; });
  note_.sources = source_.files();
  note_.contents = source_.contents();
}

std::unique_ptr<const File> WeightCache::open(const PackedWeights& weights) {
  if (note_.contents.empty()) checksum_sources();
  const std::string key = key_from({fmt::format("{} {}", CacheNote::kVersion, geteuid()), note_.contents,
                                    source_.settings(), weights.layout});
  std::optional<FileStamp> refused;
  if (std::unique_ptr<const File> file = reuse(key, refused)) return file;
  const CacheFolder::Claim claim = folder_.claim(key);
  if (std::unique_ptr<const File> file = reuse(key, refused)) {
    return file;  // that another run has just written
  }
  folder_.remove(key);
  remove_stale_entries();
  return write(key, claim, weights);
}

// The note learns where the model is now, so that a copy is not summed at each start.
std::unique_ptr<const File> WeightCache::reuse(const std::string& key, std::optional<FileStamp>& refused) {
  std::optional<CacheFolder::Entry> entry = folder_.find(key);
  if (!entry || entry->weights->stamp() == refused) return nullptr;
  auto& [note, file] = *entry;
  if (note.weights.stamp.empty() || note.weights.stamp != stamp_text(*file)) {
    note.weights.stamp = settled_stamp(*file);
    if (checksum_of(*file, pool_) != note.weights.checksum) {
      log_warning("{} is damaged, so the weights are packed again", file->path().string());
      refused = file->stamp();
      return nullptr;
    }
  }
  if (is_gone(note.origin)) note.origin = note_.origin;
  std::erase_if(note.sources, [](const auto& source) { return is_gone(source.first); });
  for (const auto& [path, source] : note_.sources) note.sources[path] = source;
  folder_.refresh(key, note);
  log_info("mapping {} of packed weights from {}", format_bytes(file->size()), file->path().string());
  return std::move(file);
}

std::unique_ptr<const File> WeightCache::write(const std::string& key, const CacheFolder::Claim& claim,
                                               const PackedWeights& weights) {
  log_info("writing {} of packed weights to {}", format_bytes(weights.least_bytes), folder_.path().string());
  std::mutex mutex;
  std::vector<PieceSum> sums;
  write_packed_file(
      weights, claim.file(), folder_.path(), [&](int64_t offset, std::span<const std::byte> window) {
        for (int64_t at = 0; at < std::ssize(window); at += kChecksumPieceBytes) {
          const PieceSum sum =
              sum_piece(window.subspan(at, std::min(kChecksumPieceBytes, std::ssize(window) - at)));
          const size_t piece = (offset + at) / kChecksumPieceBytes;
          const std::scoped_lock lock(mutex);
          sums.resize(std::max(sums.size(), piece + 1));
          sums[piece] = sum;
        }
      });
  source_.require_unchanged();
  CacheNote note = note_;
  note.weights.checksum = checksum_of(sums);
  return folder_.publish(key, claim, std::move(note));
}

// Of this model as it was or as another build packed it, and of models that are gone. Only a run that needs
// room does this, since a model may merely have moved.
void WeightCache::remove_stale_entries() const {
  for (const auto& [key, note] : folder_.notes()) {
    if (note.contents == note_.contents || (note.origin != note_.origin && !is_gone(note.origin))) continue;
    log_info("removing stale packed weights of {}", note.origin);
    folder_.remove(key);
  }
}

}  // namespace moraine
