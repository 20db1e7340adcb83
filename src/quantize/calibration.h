#pragma once

#include <functional>
#include <map>
#include <vector>

#include "device/device.h"
#include "quantize/source_model.h"
#include "quantize/windows.h"

namespace moraine {

inline constexpr int kCalibrationLength = 512;

// What went through each channel of an activation. The range always includes zero.
struct ChannelStatistics {
  std::vector<float> lowest;
  std::vector<float> highest;
  std::vector<float> mean_square;
};

using Statistics = std::map<Value, ChannelStatistics>;

// Runs a model, and observes the inputs of the layers that can be quantised, except within experts.
// Only the weights of one block are in memory at once. `on_step` may throw to stop the work.
Statistics observe_inputs(const SourceModel& source, const Windows& windows, Device& device,
                          const std::function<void()>& on_step);

// As many windows as calibration needs, spread evenly over a text.
Windows sample_windows(Windows text);

// For want of a text. Which channels are large depends little on what a model reads.
Windows random_windows(int vocab_size);

}  // namespace moraine
