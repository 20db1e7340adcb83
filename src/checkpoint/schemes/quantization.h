#pragma once

#include <memory>

#include "checkpoint/checkpoint.h"
#include "checkpoint/schemes/layer.h"

namespace moraine::schemes {

// How a checkpoint stores its linear layers. This base class reads float checkpoints.
class Quantization {
 public:
  virtual ~Quantization() = default;

  virtual Matrix matrix(Layer& layer) const { return layer.float_matrix(); }

  // Entry `index` of the tensor `stack`, which holds `count` layers like `layer`.
  virtual Matrix stacked_matrix(Layer& layer, TensorTable& table, const std::string& stack, int index,
                                int count) const {
    return layer.float_matrix(
        table.take(stack, kFloats, {count, layer.outputs(), layer.inputs()}).entry(index));
  }

  // Whether the cache of the projection whose scale would be the tensor `scale` is int8.
  virtual bool has_int8_cache(const std::string& /*scale*/) const { return false; }
};

// The quantisation config, wherever in config.json its writer left it.
std::optional<Config> find_quantization_config(const Config& config);

// What the checkpoint's files and config say. If that cannot be understood, the table is abandoned.
std::unique_ptr<Quantization> detect_quantization(const Checkpoint& checkpoint, TensorTable& table);

// The modules that a quantisation config leaves float.
ModuleList float_modules(const Config& config);

// Its "group_size", with 0 for the -1 that means all inputs.
int stated_group_size(const Config& config, int otherwise);

// One for each "quant_method", in a file of its own and with a line in quantization.cc. `config` is the part
// of `model` that is about quantisation.
std::unique_ptr<Quantization> modelslim(const Config& config, const Config& model, TensorTable& table);
std::unique_ptr<Quantization> compressed_tensors(const Config& config, const Config& model,
                                                 TensorTable& table);
std::unique_ptr<Quantization> block_fp8(const Config& config, const Config& model, TensorTable& table);
std::unique_ptr<Quantization> mxfp4(const Config& config, const Config& model, TensorTable& table);
std::unique_ptr<Quantization> awq(const Config& config, const Config& model, TensorTable& table);
std::unique_ptr<Quantization> gptq(const Config& config, const Config& model, TensorTable& table);
std::unique_ptr<Quantization> modelopt(const Config& config, const Config& model, TensorTable& table);

}  // namespace moraine::schemes
