#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "checkpoint/schemes/layer_pattern.h"
#include "checkpoint/schemes/packed.h"
#include "checkpoint/schemes/quantization.h"
#include "checkpoint/schemes/scaled_floats.h"

namespace moraine::schemes {
namespace {

// Layers by name, by a pattern after "re:", or by class, each with a value. They win in that order.
template <typename T>
class Targets {
 public:
  void add(const Config& config, std::string_view key, const T& value) {
    for (const std::string& target : config.get<std::vector<std::string>>(key, {})) {
      if (target.starts_with("re:")) {
        patterns_.insert_or_assign(target, std::pair(LayerPattern(config, key, target.substr(3)), value));
        if (patterns_.size() > LayerPattern::kMaxCount) {
          config.reject(key, fmt::format("has more than {} patterns", LayerPattern::kMaxCount));
        }
      } else {
        names_.insert_or_assign(target, value);
      }
    }
  }

  const T* find(const std::string& layer) const {
    if (const auto named = names_.find(layer); named != names_.end()) return &named->second;
    for (const auto& [text, entry] : patterns_) {
      if (entry.first.matches(layer)) return &entry.second;
    }
    const auto by_class = names_.find(is_table(layer) ? "Embedding" : "Linear");
    return by_class == names_.end() ? nullptr : &by_class->second;
  }

 private:
  std::map<std::string, T> names_;
  std::map<std::string, std::pair<LayerPattern, T>> patterns_;
};

// An entry of "config_groups".
struct Group {
  std::string unsupported;  // what keeps it from running, if anything
  bool has_one_weight_scale = false;
  bool has_dynamic_inputs = false;
  bool has_input_zero_point = false;

  // Weights for float inputs are one of these.
  std::optional<PackedIntegers> packed;
  enum class Floats { none, mxfp4, nvfp4, fp8 } floats = Floats::none;
};

std::string kind_of(const Config& values) {
  return fmt::format("{}{}", values.get<std::string>("type", "int"), values.get("num_bits", 8));
}

Group read_packed_group(const Config& weights, const std::string& format) {
  const std::string kind = kind_of(weights);
  const auto strategy = weights.get<std::string>("strategy", weights.has("group_size") ? "group" : "tensor");
  if (kind != "int4" && kind != "int8") return {kind + " weights with float inputs"};
  if (format != "pack-quantized") {
    return {fmt::format("{} weights with float inputs in the format {}", kind, format)};
  }
  if (strategy != "group" && strategy != "channel") return {"weight scales per " + strategy};
  return {.packed = PackedIntegers{.num_bits = weights.get("num_bits", 8),
                                   .group_size = strategy == "group" ? weights.size("group_size") : 0,
                                   .is_symmetric = weights.get("symmetric", true)}};
}

// The inputs of these stay float, whatever narrow float the config rounds them to.
std::optional<Group> read_float_group(const Config& weights, const std::string& format) {
  const std::string kind = kind_of(weights);
  if (kind == "float4" && format == "mxfp4-pack-quantized") return Group{.floats = Group::Floats::mxfp4};
  if (kind == "float4" && format == "nvfp4-pack-quantized") return Group{.floats = Group::Floats::nvfp4};
  if (kind != "float8" || (format != "float-quantized" && format != "naive-quantized")) return std::nullopt;
  const auto strategy = weights.get<std::string>("strategy", "tensor");
  if (strategy != "tensor" && strategy != "channel") return Group{"FP8 weight scales per " + strategy};
  return Group{.has_one_weight_scale = strategy == "tensor", .floats = Group::Floats::fp8};
}

Group read_group(const Config& config, const std::string& default_format) {
  const auto weights = config.find<Config>("weights");
  const auto inputs = config.find<Config>("input_activations");
  const auto format = config.get("format", default_format);
  if (!weights) return {"float weights"};
  if (config.has("output_activations")) return {"quantised outputs"};
  if (!inputs || kind_of(*inputs).starts_with("float")) {
    if (const std::optional<Group> group = read_float_group(*weights, format)) return *group;
  }
  if (!inputs) return read_packed_group(*weights, format);
  if (kind_of(*weights) != "int8") {
    return {fmt::format("{} weights with {} inputs", kind_of(*weights), kind_of(*inputs))};
  }
  if (kind_of(*inputs) != "int8") return {kind_of(*inputs) + " inputs"};
  if (format != "int-quantized" && format != "naive-quantized") return {"the format " + format};

  const auto weight_strategy = weights->get<std::string>("strategy", "tensor");
  if (weight_strategy != "channel" && weight_strategy != "tensor") {
    return {"weight scales per " + weight_strategy};
  }
  const bool is_dynamic = inputs->get("dynamic", false);
  const bool is_symmetric = inputs->get("symmetric", true);
  const auto input_strategy = inputs->get<std::string>("strategy", "tensor");
  if (input_strategy != (is_dynamic ? "token" : "tensor")) {
    return {fmt::format("{} input scales per {}", is_dynamic ? "dynamic" : "static", input_strategy)};
  }
  if (is_dynamic && !is_symmetric) return {"dynamic asymmetric inputs"};
  return {"", weight_strategy == "tensor", is_dynamic, !is_symmetric};
}

// sum_k (xq - zero_point) * weight is the plain sum less zero_point * sum_k weight.
void fold_zero_point(int zero_point, int inputs, MatrixRows& rows) {
  const auto* weights = reinterpret_cast<const int8_t*>(rows.values.data());
  for (size_t first = 0; first < rows.values.size(); first += inputs) {
    const int64_t sum = std::accumulate(weights + first, weights + first + inputs, int64_t{0});
    rows.sum_bias.push_back(static_cast<int32_t>(-zero_point * sum));
  }
}

// y = sum_k (xq - input_zero_point) * weight * input's scale * weight_scale + bias.
Matrix int8_matrix(Layer& layer, const Group& group) {
  layer.require_zeros("weight_zero_point");
  InputQuantization input = per_token_input;
  if (!group.has_dynamic_inputs) {
    std::optional<std::string_view> zero_point;
    if (group.has_input_zero_point || layer.find("input_zero_point") != nullptr) {
      zero_point = "input_zero_point";
    }
    input = layer.take_fixed_input("input_scale", zero_point);
  }
  const bool is_shared = group.has_one_weight_scale;
  const Tensor scales = layer.take("weight_scale", kFloats, {is_shared ? 1 : layer.outputs(), 1});
  Matrix matrix = layer.matrix(group.has_dynamic_inputs ? "W8A8_DYNAMIC" : "W8A8",
                               {.element = Element::int8, .input = input},
                               {.values = layer.take_weight({DType::i8}), .bias = layer.take_bias()});
  return amend(std::move(matrix), [=, inputs = layer.inputs()](Range range, MatrixRows& rows) {
    rows.scales =
        is_shared ? std::vector(range.size(), scales.read_floats().front()) : scales.read_floats(range);
    for (float& scale : rows.scales) scale *= input.scale;
    if (input.offset != 0) fold_zero_point(static_cast<int>(input.offset), inputs, rows);
  });
}

Matrix narrow_float_matrix(Layer& layer, const Group& group) {
  for (const char* unused : {"input_scale", "input_global_scale"}) layer.ignore(unused);
  if (group.floats == Group::Floats::fp8) return scaled_fp8_matrix(layer, group.has_one_weight_scale);
  if (group.floats == Group::Floats::nvfp4) {
    return nvfp4_matrix(layer,
                        {.values = "weight_packed", .global_scale = "weight_global_scale", .divides = true});
  }
  return fp4_matrix(
      layer, layer.take("weight_packed", {DType::u8}, {layer.outputs(), ceil_div(layer.inputs(), 2)}),
      layer.take("weight_scale", {DType::u8}, {layer.outputs(), ceil_div(layer.inputs(), kFp4GroupSize)}));
}

class CompressedTensors final : public Quantization {
 public:
  CompressedTensors(const Config& config, TensorTable& table) {
    for (const char* key :
         {"kv_cache_scheme", "transform_config", "sparsity_config", "moe_sparsity_config"}) {
      const auto feature = config.find<Config>(key);
      if (!feature || feature->keys().empty() || feature->find<std::string>("format") == "dense") continue;
      table.report(fmt::format(
          "config.json has \"quantization_config.{}\", which is not supported; use a release without it",
          key));
    }
    const auto format = config.get<std::string>("format", "int-quantized");
    const auto groups = config.get<Config>("config_groups");
    constexpr size_t kMaxGroups = 1024;
    if (groups.keys().size() > kMaxGroups) {
      config.reject("config_groups", fmt::format("has more than {} groups", kMaxGroups));
    }
    for (const std::string& name : groups.keys()) {
      const auto group = groups.get<Config>(name);
      groups_.add(group, "targets", read_group(group, format));
    }
    ignored_.add(config, "ignore", true);
  }

  Matrix matrix(Layer& layer) const override {
    const Group* group = ignored_.find(layer.prefix()) != nullptr ? nullptr : groups_.find(layer.prefix());
    // "Linear" does not reach a router of another class, nor a head that is tied, nor a draft head, which
    // the writer never loaded.
    const bool is_passed_over =
        (!layer.is_projection() || layer.is_in_draft_head()) && layer.looks_unquantized();
    if (group == nullptr || is_passed_over) return layer.float_matrix();
    // "ignore" has the names of the modules, which transformers may have saved under others.
    const bool has_floats = group->floats != Group::Floats::none;
    if ((has_floats || group->packed) && layer.find("weight") != nullptr && layer.looks_unquantized()) {
      return layer.float_matrix();
    }
    if (has_floats) return narrow_float_matrix(layer, *group);
    if (group->packed) return packed_integer_matrix(layer, *group->packed);
    if (group->unsupported.empty()) return int8_matrix(layer, *group);
    return layer.refuse(
        "unsupported",
        fmt::format(
            "has {}; of compressed-tensors only int8 W8A8, packed W4A16 and W8A16, MXFP4, NVFP4 and FP8 "
            "weights are supported, so use such a release or a float one",
            group->unsupported));
  }

 private:
  Targets<Group> groups_;
  Targets<bool> ignored_;
};

}  // namespace

std::unique_ptr<Quantization> compressed_tensors(const Config& config, const Config& /*model*/,
                                                 TensorTable& table) {
  return std::make_unique<CompressedTensors>(config, table);
}

}  // namespace moraine::schemes
