#include "layers/cache_scales.h"

#include <algorithm>
#include <cmath>

#include "checkpoint/float_forms.h"
#include "checkpoint/read_size.h"

namespace moraine {
namespace {

// Where a bound lands. fp8 still has room for the amplitude of a rope, and in fp16 usual values, at a
// hundredth of the bound, keep all their bits down to a forty-thousandth of that.
constexpr int kBoundExponent = 8;
constexpr int kLargestExponent = 100;  // so that a scale is a normal float

std::vector<float> bias_of(const Norm& norm) {
  return norm.bias ? norm.bias->read() : std::vector<float>(norm.gain.size);
}

// Before its gain, a normed vector of n values has the length sqrt(n) at most.
float bound_of_product(const float* weights, std::span<const float> gain, std::span<const float> bias) {
  double squares = 0;
  double shift = 0;
  for (size_t k = 0; k < gain.size(); ++k) {
    const double weight = weights[k];
    squares += weight * gain[k] * (weight * gain[k]);
    shift += weight * bias[k];
  }
  return static_cast<float>(std::sqrt(squares * static_cast<double>(gain.size())) + std::abs(shift));
}

}  // namespace

Vector bounds_of(const Norm& norm, int num_heads) {
  return {norm.gain.name, num_heads * norm.gain.size, [norm, num_heads] {
            const std::vector<float> gain = norm.gain.read();
            const std::vector<float> bias = bias_of(norm);
            std::vector<float> bounds(num_heads * gain.size());
            for (size_t i = 0; i < bounds.size(); ++i) {
              const size_t k = i % gain.size();
              bounds[i] = std::abs(gain[k]) * std::sqrt(static_cast<float>(gain.size())) + std::abs(bias[k]);
            }
            return bounds;
          }};
}

Vector bounds_of(const Matrix& projection, const Norm& input) {
  return {projection.name, projection.outputs, [matrix = with_float_inputs(projection), input] {
            const std::vector<float> gain = input.gain.read();
            const std::vector<float> bias = bias_of(input);
            const int rows_per_read = ceil_div(kWeightsPerRead, matrix.inputs);
            std::vector<float> bounds;
            for (int first = 0; first < matrix.outputs; first += rows_per_read) {
              const Range range{first, std::min(first + rows_per_read, matrix.outputs)};
              const MatrixRows rows = matrix.read(range);
              const std::vector<float> weights = dequantize(rows, matrix.format, matrix.inputs);
              for (int row = 0; row < range.size(); ++row) {
                bounds.push_back(bound_of_product(&weights[row * gain.size()], gain, bias) +
                                 (rows.bias.empty() ? 0 : std::abs(rows.bias[row])));
              }
            }
            return bounds;
          }};
}

Vector rotated_bounds(Vector bounds, int head_dim, int rotary_dim, bool interleaved) {
  bounds.read = [=, read = bounds.read] {
    const std::vector<float> before = read();
    std::vector<float> after = before;
    const int half = rotary_dim / 2;
    for (size_t head = 0; head < before.size(); head += head_dim) {
      for (int i = 0; i < half; ++i) {
        const float* first = &before[head + (interleaved ? 2 * i : i)];
        after[head + i] = after[head + half + i] = std::hypot(first[0], first[interleaved ? 1 : half]);
      }
    }
    return after;
  };
  return bounds;
}

Vector rotated_bounds(Vector bounds, const op::Rotate& rotation, int rotary_dim) {
  bounds.read = [=, read = bounds.read] {
    std::vector<float> heads = read();
    for (size_t head = 0; head < heads.size(); head += rotation.head_dim) {
      for (int i = 0; i < rotary_dim / 2; ++i) {
        const auto [first, second] = rotation.pair(i, rotary_dim / 2);
        heads[head + first] = heads[head + second] = std::hypot(heads[head + first], heads[head + second]);
      }
    }
    return heads;
  };
  return bounds;
}

Vector picked_bounds(Vector bounds, std::vector<Range> channels) {
  bounds.size = 0;
  for (const Range range : channels) bounds.size += range.size();
  bounds.read = [read = std::move(bounds.read), channels = std::move(channels)] {
    const std::vector<float> all = read();
    std::vector<float> picked;
    for (const Range range : channels) {
      picked.insert(picked.end(), all.begin() + range.begin, all.begin() + range.end);
    }
    return picked;
  };
  return bounds;
}

Vector joined_bounds(Vector first, Vector second) {
  first.size += second.size;
  first.read = [read_first = std::move(first.read), read_second = std::move(second.read)] {
    std::vector<float> bounds = read_first();
    std::ranges::copy(read_second(), std::back_inserter(bounds));
    return bounds;
  };
  return first;
}

CacheQuantization narrow_scales(Vector bounds) {
  const Vector zeros{bounds.name, bounds.size, [size = bounds.size] { return std::vector<float>(size); }};
  bounds.read = [read = std::move(bounds.read)] {
    std::vector<float> scales = read();
    for (float& scale : scales) {
      const int exponent =
          scale == 0 ? 0 : std::clamp(std::ilogb(scale), -kLargestExponent, kLargestExponent);
      scale = std::ldexp(1.0F, exponent + 1 - kBoundExponent);
    }
    return scales;
  };
  return {std::move(bounds), zeros};
}

}  // namespace moraine
