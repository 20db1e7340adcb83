#include "checkpoint/schemes/modelslim.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>

#include "checkpoint/schemes/quantization.h"

namespace moraine::schemes {
namespace {

using Translation = Matrix (*)(Layer&, const LayerDescription&);

const std::map<std::string_view, Translation>& translations() {
  static const std::map<std::string_view, Translation> table = {
      {"FLOAT", [](Layer& layer, const LayerDescription&) { return layer.float_matrix(); }},
      {"W8A8", w8a8},
      {"W8A8S", w8a8},  // sparse, but stored like any other
      {"W8A8_DYNAMIC", w8a8_dynamic},
      {"W8A8_MIX", w8a8_mix},
      {"W8A16", w8a16},
      {"W4A16", w4a16},
      {"W4A8_DYNAMIC", w4a8_dynamic},
  };
  return table;
}

// Tensors by which a layer's inputs would have to be transformed as the model runs.
constexpr auto kOnlineTransforms = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"div.mul_scale", "smoothing that is not folded into the weights"},
    {"heads_rotation", "online rotation"},
    {"kronecker_rotation_m", "online rotation"},
});

// Such a setting lets a server round an indexer's queries and keys as it runs, and changes no weight.
// vllm-ascend does that only when a flag asks for it, and so they stay float here.
bool allows_narrow_indexer(const std::string& key, const std::string& value) {
  return (key == "indexer_quant_type" || key.ends_with(".indexer.quant_type")) && value.ends_with("_DYNAMIC");
}

class ModelSlim final : public Quantization {
 public:
  ModelSlim(const Config& description, TensorTable& table)
      : table_(table),
        group_size_(description.get("group_size", 0) == 0 ? 0 : description.size("group_size")) {
    for (auto& [key, value] : description.strings()) {
      if (key.ends_with("quant_type") || key == "kv_cache_type") {
        read_setting(key, value);
      } else if (key == "version") {
        packs_int4_ = value == "1.0.0";
      } else if (key.find('.') != std::string::npos) {
        types_.emplace(std::move(key), std::move(value));
      }
    }
    if (types_.empty() && (table.is_listed() || summary_type_.empty())) {
      description.reject(
          "<layer>.weight",
          "is missing for every layer; copy quant_model_description.json from the same export");
    }
    ignore_norm_copies();
    cancel_indexer_rotations();
    require_described_tensors();
  }

  Matrix matrix(Layer& layer) const override {
    for (const auto& [tensor, meaning] : kOnlineTransforms) {
      if (layer.find(tensor) == nullptr) continue;
      return layer.refuse(
          "unsupported",
          fmt::format("has {}: {} is not supported; export the model without it", tensor, meaning));
    }
    const std::optional<std::string_view> type = type_of(layer);
    if (!type) {
      return layer.refuse("unknown",
                          "has a weight that is missing from the quantisation description; copy "
                          "quant_model_description.json from the same export");
    }
    const auto translation = translations().find(*type);
    if (translation == translations().end()) {
      return layer.refuse(*type, fmt::format("has the unsupported type {}; export the model as one of {}",
                                             *type, fmt::join(std::views::keys(translations()), ", ")));
    }
    // Asymmetric smoothing moves a shift from a norm's outputs into the biases of the layers that follow.
    layer.accept_added_bias();
    const std::string second_scales = layer.name("weight_scale_second");
    Matrix matrix = translation->second(layer, {.type = *type,
                                                .group_size = group_size_,
                                                .packs_int4 = packs_int4_,
                                                .has_second_scales = types_.contains(second_scales) ||
                                                                     table_.find(second_scales) != nullptr});
    if (*type != "FLOAT") require_description(layer);
    return matrix;
  }

  bool has_int8_cache(const std::string& scale) const override {
    return has_int8_cache_ && (types_.empty() || types_.contains(scale) || table_.find(scale) != nullptr);
  }

 private:
  void read_setting(const std::string& key, const std::string& value) {
    if (key == "model_quant_type") {
      summary_type_ = value;
    } else if (key.starts_with("kv_") && value == "C8") {
      has_int8_cache_ = true;
    } else if (!value.empty() && value != "FLOAT" && !allows_narrow_indexer(key, value)) {
      table_.report(
          fmt::format("the quantisation description has \"{}\": \"{}\", which is not supported; export the "
                      "model without it",
                      key, value));
    }
  }

  // Old exports repeat <norm>.weight and <norm>.bias under <norm>.module.
  void ignore_norm_copies() {
    constexpr std::string_view kWrapper = ".module";
    for (const std::string& name : table_.names("")) {
      const size_t wrapper = name.rfind(kWrapper);
      if (wrapper == std::string::npos) continue;
      if (table_.find(std::string(name).erase(wrapper, kWrapper.size())) != nullptr) table_.ignore(name);
    }
  }

  // They spread outliers before that rounding. The same rotation of queries and keys changes no score.
  void cancel_indexer_rotations() {
    constexpr std::string_view kQueries = "q_rot";
    for (const std::string& name : table_.names("")) {
      if (!name.ends_with(".indexer.q_rot")) continue;
      const std::string indexer = name.substr(0, name.size() - kQueries.size());
      const TensorShape shape = table_.find(name)->shape;
      const Tensor queries = table_.take(name, kFloats, shape);
      const Tensor keys = table_.take(indexer + "k_rot", kFloats, shape);
      if (queries.is_stored() && keys.is_stored() &&
          queries.read_floats_unchecked() != keys.read_floats_unchecked()) {
        table_.report(fmt::format(
            "{} differs from {}: such online rotation is not supported; export the model without it",
            queries.name, keys.name));
      }
    }
  }

  std::optional<std::string_view> type_of(const Layer& layer) const {
    for (const char* tensor : {"weight", "weight_packed"}) {
      if (const auto entry = types_.find(layer.name(tensor)); entry != types_.end()) return entry->second;
    }
    if (types_.empty() && layer.is_projection()) return summary_type_;
    // Descriptions leave out what the writer never loaded, such as a head for multi-token prediction.
    const std::string prefix = layer.name("");
    const std::string parent = prefix.substr(0, prefix.rfind('.', prefix.size() - 2) + 1);
    const auto sibling = types_.lower_bound(parent);
    const bool was_loaded =
        layer.is_projection() && sibling != types_.end() && sibling->first.starts_with(parent);
    if (layer.looks_unquantized() && !was_loaded) return "FLOAT";
    return std::nullopt;
  }

  // Even tensors that a model can do without must be in the files, or the two are not of one export.
  // A tied head is described all the same.
  void require_described_tensors() {
    for (const auto& [name, type] : types_) {
      const bool is_needless = name.ends_with("lm_head.weight") || name.ends_with("inv_freq") ||
                               name.find(".module.") != std::string::npos;
      if (!is_needless && table_.find(name) == nullptr) table_.report_missing(name);
    }
  }

  void require_description(const Layer& layer) const {
    for (const std::string& name : table_.names(layer.name(""))) {
      if (types_.contains(name)) continue;
      table_.report(
          fmt::format("{} is missing from the quantisation description; copy quant_model_description.json "
                      "from the same export",
                      name));
    }
  }

  TensorTable& table_;
  std::map<std::string, std::string> types_;
  std::string summary_type_;
  int group_size_;
  bool packs_int4_ = false;
  bool has_int8_cache_ = false;
};

}  // namespace

std::unique_ptr<Quantization> modelslim(const Config& config, const Config& /*model*/, TensorTable& table) {
  return std::make_unique<ModelSlim>(config, table);
}

}  // namespace moraine::schemes
