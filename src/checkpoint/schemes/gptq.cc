#include <fmt/core.h>

#include "checkpoint/schemes/layer_pattern.h"
#include "checkpoint/schemes/quantization.h"
#include "checkpoint/schemes/qweight.h"

namespace moraine::schemes {
namespace {

QweightFormat gptq_format(const Config& config) {
  const std::string_view key = config.has("checkpoint_format") ? "checkpoint_format" : "format";
  const auto name = config.get<std::string>(key, config.get("is_marlin_format", false) ? "marlin" : "gptq");
  if (name != "gptq" && name != "gptq_v2") {
    config.reject(key, fmt::format(R"(is "{:.100}"; use a release in "gptq" or "gptq_v2")", name));
  }
  return name == "gptq" ? QweightFormat::gptq : QweightFormat::gptq_v2;
}

PackedIntegers gptq_settings(const Config& config, const PackedIntegers& usual) {
  return {.num_bits = config.size("bits", usual.num_bits, 8),
          .group_size = stated_group_size(config, usual.group_size),
          .is_symmetric = config.get("sym", usual.is_symmetric)};
}

// Whether a layer has act-order shows in its g_idx, so "desc_act" is not needed.
class Gptq final : public Quantization {
 public:
  explicit Gptq(const Config& config)
      : format_(gptq_format(config)),
        usual_(gptq_settings(config, {.group_size = 128})),
        float_modules_(float_modules(config)) {
    // These would have to act as the model runs.
    for (const std::string_view key : {"rotation", "adapter"}) {
      if (config.has(key)) config.reject(key, "is not supported; use a release without it");
    }
    const auto dynamic = config.find<Config>("dynamic");
    if (!dynamic) return;
    if (dynamic->keys().size() > LayerPattern::kMaxCount) {
      config.reject("dynamic", fmt::format("has more than {} patterns", LayerPattern::kMaxCount));
    }
    for (const std::string& key : dynamic->keys()) {
      const bool is_float = key.starts_with("-:");
      overrides_.push_back(
          {LayerPattern(config, "dynamic", key.substr(is_float || key.starts_with("+:") ? 2 : 0)),
           is_float ? std::nullopt : std::optional(gptq_settings(dynamic->get<Config>(key), usual_))});
    }
  }

  Matrix matrix(Layer& layer) const override {
    if (layer.has_files() && layer.find("weight") != nullptr) return layer.float_matrix();
    const std::optional<PackedIntegers> settings = settings_for(layer.prefix());
    const bool is_meant_float =
        !settings || !layer.is_projection() || float_modules_.contains(layer.prefix());
    if (is_meant_float && layer.find("qweight") == nullptr) return layer.float_matrix();
    return qweight_matrix(layer, format_, settings.value_or(usual_));
  }

 private:
  struct Override {
    LayerPattern layers;
    std::optional<PackedIntegers> settings;  // none if they stay float
  };

  std::optional<PackedIntegers> settings_for(const std::string& layer) const {
    for (const Override& one : overrides_) {
      if (one.layers.matches(layer)) return one.settings;
    }
    return usual_;
  }

  QweightFormat format_;
  PackedIntegers usual_;
  ModuleList float_modules_;
  std::vector<Override> overrides_;
};

}  // namespace

std::unique_ptr<Quantization> gptq(const Config& config, const Config& /*model*/, TensorTable& /*table*/) {
  return std::make_unique<Gptq>(config);
}

}  // namespace moraine::schemes
