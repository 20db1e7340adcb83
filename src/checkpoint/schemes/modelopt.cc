#include <fmt/core.h>

#include <map>

#include "checkpoint/schemes/quantization.h"
#include "checkpoint/schemes/scaled_floats.h"

namespace moraine::schemes {
namespace {

// NVIDIA's Model Optimizer. Its scales for inputs and for the cache are not needed, as those stay float.
class ModelOpt final : public Quantization {
 public:
  explicit ModelOpt(const Config& config)
      : algorithm_(config.get<std::string>("quant_algo")),
        float_modules_(config.get("ignore", config.get<std::vector<std::string>>("exclude_modules", {}))) {
    if (const auto layers = config.find<Config>("quantized_layers")) {
      for (const std::string& name : layers->keys()) {
        by_module_[name] = layers->get<Config>(name).get<std::string>("quant_algo");
      }
    }
  }

  Matrix matrix(Layer& layer) const override {
    for (const char* unused : {"k_scale", "v_scale"}) layer.ignore(unused);
    if (layer.has_files() && layer.looks_unquantized()) return layer.float_matrix();
    const std::string algorithm = algorithm_for(layer);
    if (algorithm.empty()) return layer.float_matrix();
    layer.ignore("input_scale");
    if (algorithm == "NVFP4" || algorithm == "W4A16_NVFP4" || algorithm == "W4A8_NVFP4_FP8") {
      return nvfp4_matrix(layer, {.values = "weight", .global_scale = "weight_scale_2", .divides = false});
    }
    if (algorithm == "FP8" || algorithm == "W8A16_FP8" || algorithm == "FP8_PER_CHANNEL_PER_TOKEN") {
      const Tensor* scales = layer.find("weight_scale");
      return scaled_fp8_matrix(layer, scales == nullptr || scales->shape.empty() || scales->shape[0] == 1);
    }
    return layer.refuse("unsupported",
                        fmt::format("is {:.100}; of ModelOpt only NVFP4 and FP8 by tensor or channel are "
                                    "supported, so use such a release or a float one",
                                    algorithm));
  }

 private:
  // Empty for floats.
  std::string algorithm_for(const Layer& layer) const {
    for (std::string module = layer.prefix();; module.erase(module.rfind('.'))) {
      if (const auto found = by_module_.find(module); found != by_module_.end()) return found->second;
      if (module.find('.') == std::string::npos) break;
    }
    if (algorithm_ != "MIXED_PRECISION") {
      const bool is_float = !layer.is_projection() || float_modules_.contains(layer.prefix());
      return layer.has_files() || !is_float ? algorithm_ : "";
    }
    // The list has the names of the modules, which transformers may have saved under others.
    if (layer.find("weight_scale_2") != nullptr) return "NVFP4";
    return layer.find("weight_scale") != nullptr ? "FP8" : "";
  }

  std::string algorithm_;
  ModuleList float_modules_;
  std::map<std::string, std::string> by_module_;
};

}  // namespace

std::unique_ptr<Quantization> modelopt(const Config& config, const Config& /*model*/,
                                       TensorTable& /*table*/) {
  return std::make_unique<ModelOpt>(config);
}

}  // namespace moraine::schemes
