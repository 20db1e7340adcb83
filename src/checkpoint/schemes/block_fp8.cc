#include <algorithm>

#include "checkpoint/schemes/quantization.h"

namespace moraine::schemes {
namespace {

// w[n, k] = weight[n, k] * weight_scale_inv[n / block rows, k / block columns]. Inputs stay float.
class BlockFp8 final : public Quantization {
 public:
  explicit BlockFp8(const Config& config)
      : float_modules_(config.get("modules_to_not_convert",
                                  config.get<std::vector<std::string>>("ignored_layers", {}))) {
    const auto block = config.get<std::vector<int>>("weight_block_size", {});
    if (block.size() != 2 || std::ranges::min(block) < 1 || std::ranges::max(block) > INT16_MAX) {
      config.reject(
          "weight_block_size",
          "must be two sizes such as [128, 128]: only FP8 in blocks is supported; use a float release");
    }
    block_rows_ = block[0];
    block_columns_ = block[1];
    if (config.get<std::string>("fmt", "e4m3") != "e4m3") config.reject("fmt", "must be \"e4m3\"");
    if (config.get<std::string>("activation_scheme", "dynamic") != "dynamic") {
      config.reject("activation_scheme", "must be \"dynamic\"");
    }
  }

  Matrix matrix(Layer& layer) const override {
    if (layer.has_files() ? layer.looks_unquantized() : is_left_float(layer)) return layer.float_matrix();
    const Tensor scales = layer.take("weight_scale_inv", kFloats, {row_blocks(layer), column_blocks(layer)});
    return with_scales(layer, {.values = layer.take_weight({DType::fp8}), .bias = layer.take_bias()}, scales);
  }

  // A stack may lie either way round, and only square blocks mean the same in both.
  Matrix stacked_matrix(Layer& layer, TensorTable& table, const std::string& stack, int index,
                        int count) const override {
    const std::string scales = stack + "_scale_inv";
    if (table.find(scales) == nullptr) return Quantization::stacked_matrix(layer, table, stack, index, count);
    if (block_rows_ != block_columns_) {
      table.report(stack + " is stacked FP8, whose weight_block_size must be square");
    }
    return with_scales(
        layer,
        {.values = table.take(stack, {DType::fp8}, {count, layer.outputs(), layer.inputs()}).entry(index)},
        table.take(scales, kFloats, {count, row_blocks(layer), column_blocks(layer)}).entry(index));
  }

 private:
  int row_blocks(const Layer& layer) const { return ceil_div(layer.outputs(), block_rows_); }
  int column_blocks(const Layer& layer) const { return ceil_div(layer.inputs(), block_columns_); }

  Matrix with_scales(const Layer& layer, const Columns& columns, const Tensor& scales) const {
    const int num_groups = column_blocks(layer);
    return amend(layer.matrix("FP8", {.element = Element::fp8, .group_size = block_columns_}, columns),
                 [scales, num_groups, height = block_rows_](Range range, MatrixRows& rows) {
                   const Range blocks{range.begin / height, ceil_div(range.end, height)};
                   const std::vector<float> stored = scales.read_floats(blocks);
                   for (int row = range.begin; row < range.end; ++row) {
                     const auto first = stored.begin() + (row / height - blocks.begin) * num_groups;
                     rows.scales.insert(rows.scales.end(), first, first + num_groups);
                   }
                 });
  }

  bool is_left_float(const Layer& layer) const {
    const std::string dotted = "." + layer.prefix() + ".";
    return !layer.is_projection() || std::ranges::any_of(float_modules_, [&](const std::string& module) {
      return dotted.find("." + module + ".") != std::string::npos;
    });
  }

  std::vector<std::string> float_modules_;
  int block_rows_;
  int block_columns_;
};

}  // namespace

std::unique_ptr<Quantization> block_fp8(const Config& config, TensorTable& /*table*/) {
  return std::make_unique<BlockFp8>(config);
}

}  // namespace moraine::schemes
