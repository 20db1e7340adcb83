#include "checkpoint/schemes/layer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace moraine::schemes {

std::string Layer::name(std::string_view tensor) const { return fmt::format("{}.{}", prefix_, tensor); }

bool Layer::looks_unquantized() const {
  const Tensor* weight = find("weight");
  if (weight != nullptr && std::ranges::find(kFloats, weight->dtype) == kFloats.end()) return false;
  return std::ranges::none_of(table_.names(name("")), [&](const std::string& tensor) {
    return tensor.starts_with(name("weight_")) || tensor.starts_with(name("input_"));
  });
}

bool Layer::is_in_draft_head() const {
  constexpr std::string_view kLayers = "layers.";
  if (prefix_.starts_with("mtp.")) return has_files();
  const size_t layers = prefix_.find(kLayers);
  return layers != std::string::npos &&
         table_.find(prefix_.substr(0, prefix_.find('.', layers + kLayers.size())) + ".eh_proj.weight") !=
             nullptr;
}

Tensor Layer::take(std::string_view tensor, DTypes dtypes, const TensorShape& shape) {
  return table_.take(name(tensor), dtypes, shape);
}

std::optional<Tensor> Layer::take_bias() {
  if (!shape_.has_bias) return std::nullopt;
  return take("bias", kFloats, {outputs()});
}

void Layer::require_zeros(std::string_view tensor) {
  const Tensor* found = find(tensor);
  if (found == nullptr) return;
  const Tensor zeros = take(tensor, kNumbers, found->shape);
  if (zeros.is_stored() &&
      std::ranges::any_of(zeros.read_floats_unchecked(), [](float x) { return x != 0; })) {
    table_.report(fmt::format(
        "{} is not all zero, but int8 inputs need symmetric weights; quantise the model again with those",
        zeros.name));
  }
}

void Layer::require_shape(std::string_view tensor) {
  if (find(tensor) == nullptr) return;
  const Tensor stored = take(tensor, {DType::i32, DType::i64}, {2});
  if (!stored.is_stored()) return;
  const std::vector<int64_t> sizes = stored.read_integers();
  if (sizes == TensorShape{outputs(), inputs()}) return;
  table_.report(
      fmt::format("{} says [{}, {}], not [{}, {}]; check that config.json and the weights belong together",
                  stored.name, sizes[0], sizes[1], outputs(), inputs()));
}

int Layer::group_size(std::string_view scales, int stated) const {
  const Tensor* tensor = find(scales);
  if (tensor == nullptr || !tensor->is_stored()) return stated < inputs() ? stated : 0;
  const int64_t num_groups = tensor->shape.size() < 2 ? 1 : tensor->shape[1];
  if (num_groups <= 1) return 0;
  // A checkpoint states one size, though its layers may differ. If neither fits, take() will say so.
  const bool stated_fits = stated > 0 && ceil_div(inputs(), stated) == num_groups;
  return stated_fits || inputs() % num_groups != 0 ? stated : static_cast<int>(inputs() / num_groups);
}

InputQuantization Layer::take_fixed_input(std::string_view scale, std::optional<std::string_view> offset) {
  const auto read_scalar = [this](std::string_view name, DTypes dtypes, float stand_in) {
    const Tensor tensor = take(name, dtypes, {1});
    return tensor.is_stored() ? tensor.read_floats_unchecked().front() : stand_in;
  };
  InputQuantization input{InputQuantization::Kind::fixed, read_scalar(scale, kFloats, kStandInScale),
                          offset ? read_scalar(*offset, kNumbers, 0) : 0};
  if (!std::isnormal(input.scale) || input.scale < 0) {
    table_.report(
        fmt::format("{} is {}, not a positive number; quantise the model again", name(scale), input.scale));
    input.scale = kStandInScale;
  }
  if (input.offset != std::rint(input.offset) || std::abs(input.offset) > INT16_MAX) {
    table_.report(fmt::format("{} is {}, not a small whole number; quantise the model again", name(*offset),
                              input.offset));
    input.offset = 0;
  }
  return input;
}

Matrix Layer::matrix(std::string_view scheme, MatrixFormat format, Columns columns) const {
  auto read = [columns = std::move(columns)](Range range) {
    MatrixRows rows;
    if (columns.values) rows.values = columns.values->read(range);
    if (columns.scales) rows.scales = columns.scales->read_floats(range);
    if (columns.offsets) rows.offsets = columns.offsets->read_floats(range);
    if (columns.sum_bias) rows.sum_bias = columns.sum_bias->read<int32_t>(range);
    if (columns.bias) rows.bias = columns.bias->read_floats(range);
    return rows;
  };
  return {prefix_, std::string(scheme), outputs(), inputs(), std::move(format), std::move(read)};
}

Matrix Layer::float_matrix(const Tensor& weight) {
  MatrixFormat format{Element::bf16};
  if (weight.dtype == DType::f16) format.element = Element::f16;
  if (weight.dtype == DType::f32) format.element = Element::f32;
  return matrix(dtype_name(weight.dtype), format, {.values = weight, .bias = take_bias()});
}

Matrix Layer::refuse(std::string_view scheme, std::string_view complaint) {
  table_.report(fmt::format("{} {}", prefix_, complaint));
  table_.ignore_prefix(name(""));
  return matrix(scheme, {}, {.values = Tensor{name("weight"), DType::bf16, {outputs(), inputs()}}});
}

Tensor with_exponents(Tensor scales) {
  if (scales.dtype == DType::u8) scales.dtype = DType::fp8_e8m0;
  return scales;
}

Matrix amend(Matrix matrix, std::function<void(Range, MatrixRows&)> change) {
  matrix.read = [read = std::move(matrix.read), change = std::move(change)](Range range) {
    MatrixRows rows = read(range);
    change(range, rows);
    return rows;
  };
  return matrix;
}

}  // namespace moraine::schemes
