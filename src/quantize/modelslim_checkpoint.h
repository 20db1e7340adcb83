#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "base/thread_pool.h"
#include "checkpoint/checkpoint.h"
#include "device/options.h"
#include "quantize/layer_types.h"
#include "quantize/windows.h"

namespace moraine {

struct QuantizeOptions {
  Scheme scheme = Scheme::w8a8_dynamic;
  std::optional<Windows> text;  // to calibrate on; static W8A8 is of little use without
  int64_t max_shard_bytes = 4'000'000'000;
  DeviceOptions device;  // that calibrates

  // Called often, from any thread. Throwing stops the work.
  std::function<void()> on_step = [] {};
};

// Writes a checkpoint in floats, FP8 or four bits to a new folder as a ModelSlim one. On any failure nothing
// is left.
void write_modelslim(const Checkpoint& checkpoint, const std::filesystem::path& destination,
                     const QuantizeOptions& options, ThreadPool& pool);

}  // namespace moraine
