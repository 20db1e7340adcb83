#include "image/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <span>

#include "base/numbers.h"

namespace moraine {
namespace {

constexpr int kStripPixels = 16;
constexpr int kMaxLanes = kStripPixels * kNumChannels;  // whole vectors, and few enough to sum in registers

// Keys' cubic, with a = -0.5.
double cubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

// Resamples along one axis, in fixed point: each output is a weighted sum of a window of inputs.
class AxisFilter {
 public:
  AxisFilter(int num_inputs, int num_outputs) {
    const double scale = static_cast<double>(num_inputs) / num_outputs;
    const double stretch = std::max(scale, 1.0);  // a wider filter is what antialiases
    const double reach = 2 * stretch;
    stride_ = 2 * static_cast<int>(std::ceil(reach)) + 1;

    std::vector<double> exact(static_cast<size_t>(num_outputs) * stride_);
    for (int output = 0; output < num_outputs; ++output) {
      const double centre = scale * (output + 0.5);
      const Range window{std::max<int>(std::lround(centre - reach), 0),
                         std::min<int>(std::lround(centre + reach), num_inputs)};
      windows_.push_back(window);
      const std::span weights = std::span(exact).subspan(output * stride_, window.size());
      for (int i = 0; i < window.size(); ++i) {
        weights[i] = cubic((window.begin + i - centre + 0.5) * (1 / stretch));
      }
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      for (double& weight : weights) weight /= total;
    }
    quantise(exact);
  }

  // Computes `num_lanes` bytes side by side. The lanes of input i start at `inputs + i * input_stride`.
  void apply(int output, const uint8_t* inputs, size_t input_stride, int num_lanes, uint8_t* out) const {
    const int shift = fraction_bits_;
    const Range window = windows_[output];
    const uint8_t* in = inputs + window.begin * input_stride;
    std::array<int32_t, kMaxLanes> sums;
    sums.fill(1 << (shift - 1));
    for (const int16_t weight : std::span(weights_).subspan(output * stride_, window.size())) {
      for (int lane = 0; lane < num_lanes; ++lane) sums[lane] += weight * in[lane];
      in += input_stride;
    }
    for (int lane = 0; lane < num_lanes; ++lane) {
      out[lane] = std::clamp<int16_t>(static_cast<int16_t>(sums[lane] >> shift), 0, 255);
    }
  }

 private:
  // As many bits after the point as leave the largest weight in 16 bits.
  void quantise(const std::vector<double>& exact) {
    constexpr int kMaxFractionBits = 22;
    const double largest = std::ranges::max(exact);
    while (fraction_bits_ < kMaxFractionBits && std::lround(largest * (2 << fraction_bits_)) <= INT16_MAX) {
      ++fraction_bits_;
    }
    for (const double weight : exact) weights_.push_back(std::lround(weight * (1 << fraction_bits_)));
  }

  size_t stride_;
  std::vector<Range> windows_;
  std::vector<int16_t> weights_;
  int fraction_bits_ = 0;
};

// Works on strips of rows, transposed so that the pixels of a column lie side by side.
Bitmap resize_width(const Bitmap& source, int width) {
  const AxisFilter filter(source.size.width, width);
  Bitmap result({width, source.size.height});
  Bitmap strip({kStripPixels, source.size.width});
  Bitmap resized({kStripPixels, width});
  for (int top = 0; top < source.size.height; top += kStripPixels) {
    const int num_rows = std::min(kStripPixels, source.size.height - top);
    for (int y = 0; y < num_rows; ++y) {
      copy_pixels(source.row(top + y), kNumChannels, strip.row(0) + y * kNumChannels, kMaxLanes,
                  source.size.width);
    }
    for (int x = 0; x < width; ++x) filter.apply(x, strip.row(0), kMaxLanes, kMaxLanes, resized.row(x));
    for (int y = 0; y < num_rows; ++y) {
      copy_pixels(resized.row(0) + y * kNumChannels, kMaxLanes, result.row(top + y), kNumChannels, width);
    }
  }
  return result;
}

Bitmap resize_height(const Bitmap& source, int height) {
  const AxisFilter filter(source.size.height, height);
  const int row_bytes = source.row_bytes();
  Bitmap result({source.size.width, height});
  for (int y = 0; y < height; ++y) {
    for (int at = 0; at < row_bytes; at += kMaxLanes) {
      filter.apply(y, source.row(0) + at, row_bytes, std::min(kMaxLanes, row_bytes - at), result.row(y) + at);
    }
  }
  return result;
}

}  // namespace

Bitmap resize_bicubic(Bitmap bitmap, PixelSize size) {
  // Each pass rounds to bytes, so their order is part of the result.
  if (size.width != bitmap.size.width) bitmap = resize_width(bitmap, size.width);
  if (size.height != bitmap.size.height) bitmap = resize_height(bitmap, size.height);
  return bitmap;
}

}  // namespace moraine
