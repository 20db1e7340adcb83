#include "checkpoint/recipes/rotated.h"

#include <algorithm>
#include <future>

#include "checkpoint/recipes/rounding.h"
#include "checkpoint/rotation.h"

namespace moraine {
namespace {

struct Columns {
  std::vector<float> multipliers;
  std::vector<float> reciprocals;
};

// Whichever thread asks first does the work.
std::shared_future<Columns> read_once(const Vector& multipliers) {
  return std::async(std::launch::deferred, [read = multipliers.read] {
    Columns columns{.multipliers = read()};
    for (const float multiplier : columns.multipliers) columns.reciprocals.push_back(1 / multiplier);
    return columns;
  });
}

}  // namespace

Matrix rotate_and_round(const Matrix& source, Element element, std::optional<Vector> multipliers) {
  const bool is_int4 = element == Element::int4;
  std::shared_future<Columns> columns;
  if (multipliers) {
    columns = read_once(*multipliers);
    multipliers->read = [columns] { return columns.get().multipliers; };
  }
  const auto read = [source, columns, is_int4](Range range) {
    MatrixRows stored = source.read(range);
    std::vector<float> weights = dequantize(stored, source.format, source.inputs);
    for (size_t start = 0; start < weights.size(); start += source.inputs) {
      const std::span row = std::span(weights).subspan(start, source.inputs);
      if (columns.valid()) {
        std::transform(row.begin(), row.end(), columns.get().reciprocals.begin(), row.begin(),
                       std::multiplies());
      }
      rotate_blocks(row);
    }
    // Rotated inputs are all of a size.
    MatrixRows rows = is_int4 ? round_to_int4_with_whole_scales(weights, source.inputs)
                              : round_to_int8(weights, source.inputs);
    rows.bias = std::move(stored.bias);
    return rows;
  };
  return {.name = source.name,
          .scheme = is_int4 ? "W4A8_DYNAMIC" : "W8A8_DYNAMIC",
          .outputs = source.outputs,
          .inputs = source.inputs,
          .format = {.element = element,
                     .group_size = is_int4 ? kInt4GroupSize : 0,
                     .scale_type = is_int4 ? DType::i8 : DType::f32,
                     .input = {.kind = InputQuantization::Kind::per_token, .rotate = true}},
          .read = read,
          .input_multipliers = std::move(multipliers)};
}

}  // namespace moraine
