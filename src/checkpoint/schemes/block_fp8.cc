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
    const MatrixFormat format{.element = Element::fp8, .group_size = block_columns_};
    const int num_groups = format.num_groups(layer.inputs());
    const Tensor scales =
        layer.take("weight_scale_inv", kFloats, {ceil_div(layer.outputs(), block_rows_), num_groups});
    const Columns columns{.values = layer.take_weight({DType::fp8}), .bias = layer.take_bias()};
    return amend(layer.matrix("FP8", format, columns),
                 [scales, num_groups, height = block_rows_](Range range, MatrixRows& rows) {
                   const Range blocks{range.begin / height, ceil_div(range.end, height)};
                   const std::vector<float> stored = scales.read_floats(blocks);
                   for (int row = range.begin; row < range.end; ++row) {
                     const auto first = stored.begin() + (row / height - blocks.begin) * num_groups;
                     rows.scales.insert(rows.scales.end(), first, first + num_groups);
                   }
                 });
  }

 private:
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
