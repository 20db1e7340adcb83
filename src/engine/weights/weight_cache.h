#pragma once

#include "base/thread_pool.h"
#include "device/weight_files.h"
#include "engine/weights/cache_folder.h"

namespace moraine {

// Packed weights that are kept from one start to the next, under a digest of all that decides their bytes.
//
// A start that read every byte could not be quick, so a file is checksummed only when its stamp is new. Any
// write gives it a new one, even if its time of modification is set back.
class WeightCache final : public WeightFiles {
 public:
  WeightCache(const std::filesystem::path& folder, ChecksummedSource& source, ThreadPool& pool);

  std::unique_ptr<const File> open(const PackedWeights& weights) override;

 private:
  void checksum_sources();
  std::unique_ptr<const File> reuse(const std::string& key, std::optional<FileStamp>& refused);
  std::unique_ptr<const File> write(const std::string& key, const CacheFolder::Claim& claim,
                                    const PackedWeights& weights);
  void remove_stale_entries() const;

  CacheFolder folder_;
  ChecksummedSource& source_;
  ThreadPool& pool_;
  CacheNote note_;  // of any entry, but for its weights
};

}  // namespace moraine
