#include "checkpoint/schemes/packed.h"
#include "checkpoint/schemes/quantization.h"

namespace moraine::schemes {
namespace {

// gpt-oss's way: each stack of experts is FP4 in blocks of 32 inputs, and all else is float.
class Mxfp4 final : public Quantization {
 public:
  explicit Mxfp4(const Config& config) : float_modules_(float_modules(config)) {}

  Matrix matrix(Layer& layer) const override {
    const bool is_made_up_expert =
        !layer.has_files() && is_routed_expert(layer.prefix()) && !float_modules_.contains(layer.prefix());
    return is_made_up_expert ? fp4_matrix(layer, {}, {.dtype = DType::u8}) : layer.float_matrix();
  }

  Matrix stacked_matrix(Layer& layer, TensorTable& table, const std::string& stack, int index,
                        int count) const override {
    const std::string blocks = stack + "_blocks";
    const std::string scales = stack + "_scales";
    if (table.find(blocks) == nullptr && table.find(scales) == nullptr) {
      return Quantization::stacked_matrix(layer, table, stack, index, count);
    }
    const int num_blocks = ceil_div(layer.inputs(), kFp4GroupSize);
    return fp4_matrix(
        layer,
        table.take(blocks, {DType::u8}, {count, layer.outputs(), num_blocks, kFp4GroupSize / 2}).entry(index),
        table.take(scales, {DType::u8, DType::fp8_e8m0}, {count, layer.outputs(), num_blocks}).entry(index));
  }

 private:
  ModuleList float_modules_;
};

}  // namespace

std::unique_ptr<Quantization> mxfp4(const Config& config, const Config& /*model*/, TensorTable& /*table*/) {
  return std::make_unique<Mxfp4>(config);
}

}  // namespace moraine::schemes
