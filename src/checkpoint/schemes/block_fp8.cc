#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/schemes/packed.h"
#include "checkpoint/schemes/quantization.h"

namespace moraine::schemes {
namespace {

constexpr DTypes kBlockScales = {DType::f32, DType::bf16, DType::f16, DType::fp8_e8m0, DType::u8};
constexpr DTypes kFp4Bytes = {DType::i8, DType::u8};

// The first is what a config without the key means.
std::string one_of(const Config& config, std::string_view key,
                   std::initializer_list<std::string_view> choices) {
  std::string value = config.get(key, std::string(*choices.begin()));
  if (std::ranges::find(choices, value) == choices.end()) {
    config.reject(key, fmt::format(R"(must be "{}", not "{}")", fmt::join(choices, R"(" or ")"), value));
  }
  return value;
}

// w[n, k] = weight[n, k] * weight_scale_inv[n / block rows, k / block columns]. Inputs stay float.
// DeepSeek-V4 calls the scales `scale`, and may have its routed experts in FP4.
class BlockFp8 final : public Quantization {
 public:
  BlockFp8(const Config& config, const Config& model)
      : float_modules_(float_modules(config)),
        has_fp4_experts_(
            one_of(config.has("expert_dtype") ? config : model, "expert_dtype", {"fp8", "fp4"}) == "fp4"),
        has_exponents_(one_of(config, "scale_fmt", {"float", "ue8m0"}) == "ue8m0") {
    const auto block = config.get<std::vector<int>>("weight_block_size", {});
    if (block.size() != 2 || std::ranges::min(block) < 1 || std::ranges::max(block) > INT16_MAX) {
      config.reject(
          "weight_block_size",
          "must be two sizes such as [128, 128]: only FP8 in blocks is supported; use a float release");
    }
    block_rows_ = block[0];
    block_columns_ = block[1];
    one_of(config, "fmt", {"e4m3", "float8_e4m3fn"});
    one_of(config, "activation_scheme", {"dynamic"});
  }

  Matrix matrix(Layer& layer) const override {
    const bool is_float = layer.has_files()
                              ? layer.looks_unquantized()
                              : !layer.is_projection() || float_modules_.contains(layer.prefix());
    if (is_float) return layer.float_matrix();
    const std::string_view scales = layer.find("scale") != nullptr ? "scale" : "weight_scale_inv";
    if (!is_fp4(layer, layer.find("weight"))) {
      const Tensor factors =
          layer.take(scales, kBlockScales, {row_blocks(layer.outputs()), column_blocks(layer)});
      return fp8_matrix(layer, layer.take_weight({DType::fp8}), factors, layer.outputs());
    }
    Tensor factors =
        layer.take(scales, kBlockScales, {layer.outputs(), ceil_div(layer.inputs(), kFp4GroupSize)});
    if (!factors.is_stored() && has_exponents_) factors.dtype = DType::fp8_e8m0;
    return fp4_matrix(layer, layer.take("weight", kFp4Bytes, {layer.outputs(), ceil_div(layer.inputs(), 2)}),
                      factors);
  }

  Matrix stacked_matrix(Layer& layer, TensorTable& table, const std::string& stack, int index,
                        int count) const override {
    const std::string scales = stack + "_scale_inv";
    if (table.find(scales) == nullptr) return Quantization::stacked_matrix(layer, table, stack, index, count);
    const auto entry = [&](const std::string& name, DTypes dtypes, int rows, int columns) {
      return table.take(name, dtypes, {count, rows, columns}).entry(index);
    };
    const int outputs = layer.outputs();
    if (is_fp4(layer, table.find(stack))) {
      return fp4_matrix(layer, entry(stack, kFp4Bytes, outputs, ceil_div(layer.inputs(), 2)),
                        entry(scales, kBlockScales, outputs, ceil_div(layer.inputs(), kFp4GroupSize)));
    }
    // A stack may lie either way round, and only square blocks mean the same in both.
    if (block_rows_ != block_columns_) {
      table.report(stack + " is stacked FP8, whose weight_block_size must be square");
    }
    // Gate and up projections that were stacked after quantising each end in a block of their own, which
    // shows where that makes one more.
    const TensorShape by_halves = {count, 2 * row_blocks(outputs / 2), column_blocks(layer)};
    const bool has_halves = stack.ends_with("gate_up_proj") && outputs % 2 == 0 &&
                            by_halves[1] > row_blocks(outputs) && table.find(scales)->shape == by_halves;
    const int num_parts = has_halves ? 2 : 1;
    return fp8_matrix(
        layer, entry(stack, {DType::fp8}, outputs, layer.inputs()),
        entry(scales, kBlockScales, num_parts * row_blocks(outputs / num_parts), column_blocks(layer)),
        outputs / num_parts);
  }

 private:
  int row_blocks(int outputs) const { return ceil_div(outputs, block_rows_); }
  int column_blocks(const Layer& layer) const { return ceil_div(layer.inputs(), block_columns_); }

  bool is_fp4(const Layer& layer, const Tensor* weight) const {
    if (!is_routed_expert(layer.prefix())) return false;
    if (weight == nullptr || !weight->is_stored()) return has_fp4_experts_;
    return std::ranges::find(kFp4Bytes, weight->dtype) != kFp4Bytes.end();
  }

  // Blocks start anew after every `part_rows` outputs.
  Matrix fp8_matrix(Layer& layer, const Tensor& values, const Tensor& scales, int part_rows) const {
    const auto block_of = [part_rows, height = block_rows_](int row) {
      return row / part_rows * ceil_div(part_rows, height) + row % part_rows / height;
    };
    return amend(layer.matrix("FP8", {.element = Element::fp8, .group_size = block_columns_},
                              {.values = values, .bias = layer.take_bias()}),
                 [factors = with_exponents(scales), num_groups = column_blocks(layer), block_of](
                     Range range, MatrixRows& rows) {
                   const Range blocks{block_of(range.begin), block_of(range.end - 1) + 1};
                   const std::vector<float> stored = factors.read_floats(blocks);
                   for (int row = range.begin; row < range.end; ++row) {
                     const auto first = stored.begin() + (block_of(row) - blocks.begin) * num_groups;
                     rows.scales.insert(rows.scales.end(), first, first + num_groups);
                   }
                 });
  }

  ModuleList float_modules_;
  bool has_fp4_experts_;
  bool has_exponents_;
  int block_rows_;
  int block_columns_;
};

}  // namespace

std::unique_ptr<Quantization> block_fp8(const Config& config, const Config& model, TensorTable& /*table*/) {
  return std::make_unique<BlockFp8>(config, model);
}

}  // namespace moraine::schemes
