#pragma once

#include <filesystem>

#include "device/weight_files.h"

namespace moraine {

// Fills an empty file in `folder`, and waits until it is on the disk. Little of it is ever in memory and not
// on the disk. `observe` sees each window too, if it is set.
void write_packed_file(const PackedWeights& weights, const File& file, const std::filesystem::path& folder,
                       const PackedWeights::Sink& observe = {});

// Files without a name, on a disk that has room. They go when the process ends, however it does.
class ScratchWeightFiles final : public WeightFiles {
 public:
  std::unique_ptr<const File> open(const PackedWeights& weights) override;
};

}  // namespace moraine
