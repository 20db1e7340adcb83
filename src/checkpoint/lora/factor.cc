#include "checkpoint/lora/factor.h"

#include <algorithm>
#include <deque>
#include <mutex>

#include "base/floats.h"
#include "base/vectors.h"

namespace moraine::lora {
namespace {

// An expert's share of a stacked B is spread over all of it, and threads pack the experts of a layer at about
// the same time. So the latest tensors are kept.
std::shared_ptr<const std::vector<float>> whole_tensor(const Tensor& tensor) {
  constexpr size_t kNumKept = 4;
  struct Kept {
    std::weak_ptr<const File> file;
    int64_t offset;
    std::shared_ptr<const std::vector<float>> values;
  };
  static std::mutex mutex;
  static std::deque<Kept> latest;
  const std::scoped_lock lock(mutex);
  for (const Kept& kept : latest) {
    if (kept.offset == tensor.offset && kept.file.lock() == tensor.file) return kept.values;
  }
  latest.push_front({tensor.file, tensor.offset, std::make_shared<std::vector<float>>(tensor.read_floats())});
  if (latest.size() > kNumKept) latest.pop_back();
  return latest.front().values;
}

std::vector<float> smoothing_of(const Factor::Axis& axis) {
  return axis.smoothing ? axis.smoothing->read_floats() : std::vector<float>(axis.size, 1);
}

std::vector<float> read_factor(const Factor& factor, Range rows) {
  const auto stored = whole_tensor(factor.tensor);
  const std::vector<float> output_factors = smoothing_of(factor.rows);
  const std::vector<float> input_factors = smoothing_of(factor.columns);
  std::vector<float> weights;
  weights.reserve(input_factors.size() * rows.size());
  for (int row = rows.begin; row < rows.end; ++row) {
    const float* first = stored->data() + factor.offset + row * factor.rows.stride;
    const float scale = factor.scale * output_factors[row];
    for (int column = 0; column < factor.columns.size; ++column) {
      weights.push_back(first[column * factor.columns.stride] * scale / input_factors[column]);
    }
  }
  return weights;
}

}  // namespace

Factor::Factor(const Tensor& tensor)
    : tensor(tensor),
      rows{static_cast<int>(tensor.shape[0]), tensor.shape[1]},
      columns{static_cast<int>(tensor.shape[1]), 1} {}

void Factor::keep(Axis Factor::* axis, int first, int count, int step) {
  offset += first * (this->*axis).stride;
  this->*axis = {count, step * (this->*axis).stride};
}

Matrix Factor::to_matrix(Element element) const {
  const auto read = [factor = *this, element](Range range) {
    const std::vector<float> weights = read_factor(factor, range);
    if (element == Element::f32) return MatrixRows{.values = to_bytes(weights)};
    return MatrixRows{.values = to_bytes(std::vector<BFloat16>(weights.begin(), weights.end()))};
  };
  return {tensor.name, element == Element::f32 ? "F32" : "BF16", rows.size, columns.size, {element}, read};
}

}  // namespace moraine::lora
