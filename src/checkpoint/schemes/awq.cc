#include <fmt/core.h>

#include "checkpoint/schemes/quantization.h"
#include "checkpoint/schemes/qweight.h"

namespace moraine::schemes {
namespace {

// What AWQ does to the inputs is folded into the layers before.
class Awq final : public Quantization {
 public:
  explicit Awq(const Config& config)
      : float_modules_(float_modules(config)),
        packing_{.num_bits = config.size("bits", 4, 8),
                 .group_size = stated_group_size(config, 128),
                 .is_symmetric = false} {
    for (const std::string_view key : {"version", "format", "checkpoint_format"}) {
      const auto version = config.get<std::string>(key, "gemm");
      if (version == "gemm" || version == "GEMM") continue;
      config.reject(
          key,
          fmt::format(R"(is "{:.100}", and only AWQ's "gemm" is supported; use such a release)", version));
    }
  }

  Matrix matrix(Layer& layer) const override {
    const bool is_float = layer.has_files()
                              ? layer.find("weight") != nullptr
                              : !layer.is_projection() || float_modules_.contains(layer.prefix());
    return is_float ? layer.float_matrix() : qweight_matrix(layer, QweightFormat::awq, packing_);
  }

 private:
  ModuleList float_modules_;
  PackedIntegers packing_;
};

}  // namespace

std::unique_ptr<Quantization> awq(const Config& config, const Config& /*model*/, TensorTable& /*table*/) {
  return std::make_unique<Awq>(config);
}

}  // namespace moraine::schemes
