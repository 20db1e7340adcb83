#include "checkpoint/schemes/input_order.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace moraine::schemes {

InputOrder take_input_order(Layer& layer, std::string_view tensor, const MatrixFormat& format) {
  if (layer.find(tensor) == nullptr) return {};
  const Tensor stored = layer.take(tensor, {DType::i32, DType::i64}, {layer.inputs()});
  if (!stored.is_stored()) return {};
  const std::vector<int64_t> groups = stored.read_integers();
  // compressed-tensors leaves it so in a layer that it did not reorder.
  if (std::ranges::all_of(groups, [](int64_t group) { return group == -1; })) return {};

  std::vector<int> columns(layer.inputs());
  std::iota(columns.begin(), columns.end(), 0);
  const bool is_usual = std::ranges::is_sorted(groups);
  if (!is_usual) std::ranges::stable_sort(columns, {}, [&](int column) { return groups[column]; });
  const int group_size = format.group_size == 0 ? layer.inputs() : format.group_size;
  for (int k = 0; k < layer.inputs(); ++k) {
    if (groups[columns[k]] == k / group_size) continue;
    layer.report(fmt::format("{} does not give each group {} inputs; quantise the model again", stored.name,
                             group_size));
    return {};
  }
  return is_usual ? InputOrder() : InputOrder{std::make_shared<const std::vector<int>>(std::move(columns))};
}

void reorder_inputs(const InputOrder& order, std::vector<std::byte>& values) {
  if (!order) return;
  const std::vector<int>& columns = *order.columns;
  std::vector<std::byte> stored(columns.size());
  for (auto row = values.begin(); row != values.end(); row += std::ssize(columns)) {
    std::copy_n(row, columns.size(), stored.begin());
    std::ranges::transform(columns, row, [&](int column) { return stored[column]; });
  }
}

}  // namespace moraine::schemes
