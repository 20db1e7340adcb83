#include "checkpoint/lora/adapter.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>

#include "base/error.h"
#include "checkpoint/file_names.h"
#include "checkpoint/read_size.h"
#include "checkpoint/safetensors.h"

namespace moraine::lora {
namespace {

struct Suffix {
  std::string_view text;
  bool is_a;
  bool is_embedding;
};

constexpr std::array kSuffixes = {
    Suffix{".lora_A.weight", true, false}, Suffix{".lora_B.weight", false, false},
    Suffix{".lora_embedding_A", true, true}, Suffix{".lora_embedding_B", false, true}};

Config read_adapter_config(const std::filesystem::path& folder) {
  if (!exists(folder / kAdapterConfig)) {
    throw Error("{} has no {}; give a folder that peft has saved", folder.string(), kAdapterConfig);
  }
  if (!exists(folder / kAdapterWeights)) {
    throw Error(
        "{} has no {}{}", folder.string(), kAdapterWeights,
        exists(folder / "adapter_model.bin") ? ", and pickles are not read; save it again with peft" : "");
  }
  return Config::read(folder / kAdapterConfig);
}

void require_float_matrix(const Tensor& tensor) {
  const auto is_size = [](int64_t size) { return size > 0 && size <= INT_MAX; };
  if (tensor.dtype > DType::f64 || tensor.shape.size() != 2 || !std::ranges::all_of(tensor.shape, is_size)) {
    throw Error("{} is {} [{}], which is no matrix of floats", tensor.name, dtype_name(tensor.dtype),
                fmt::join(tensor.shape, ", "));
  }
}

// What patterns are matched against. peft wraps the model, and a stack once for each parameter.
std::string without_wrappers(std::string name) {
  constexpr std::string_view kOuter = "base_model.model.";
  constexpr std::string_view kInner = ".base_layer";
  if (name.starts_with(kOuter)) name.erase(0, kOuter.size());
  while (name.ends_with(kInner)) name.resize(name.size() - kInner.size());
  return name;
}

// But for rounding to 16 bits.
bool has_same_values(const Tensor& copy, const Matrix& layer) {
  const auto is_near = [](float x, float y) { return std::abs(x - y) <= std::abs(x) * 0x1p-7F + 0x1p-24F; };
  const int step = ceil_div(kWeightsPerRead, layer.inputs);
  for (int first = 0; first < layer.outputs; first += step) {
    const Range rows{first, std::min(first + step, layer.outputs)};
    const std::vector<float> base = dequantize(layer.read(rows), layer.format, layer.inputs);
    if (!std::ranges::equal(copy.read_floats(rows), base, is_near)) return false;
  }
  return true;
}

}  // namespace

Adapter::Adapter(const std::filesystem::path& folder, bool has_interleaved_stacks)
    : config_(read_adapter_config(folder)), has_interleaved_stacks_(has_interleaved_stacks) {
  std::map<std::string, Module> by_name;
  for (Tensor& tensor : read_safetensors(folder / kAdapterWeights)) {
    const auto* suffix =
        std::ranges::find_if(kSuffixes, [&](const Suffix& each) { return tensor.name.ends_with(each.text); });
    if (suffix == kSuffixes.end()) {
      const std::string key = layer_key(tensor.name);
      if (key != kHeadKey && key != kEmbeddingKey) {
        throw Error("{} is no LoRA matrix, and only those are supported; merge the adapter into its base",
                    tensor.name);
      }
      require_float_matrix(tensor);
      copies_.emplace(key, std::move(tensor));
      continue;
    }
    require_float_matrix(tensor);
    Module& module = by_name[tensor.name.substr(0, tensor.name.size() - suffix->text.size())];
    module.is_embedding = suffix->is_embedding;
    (suffix->is_a ? module.a : module.b) = std::move(tensor);
  }
  if (by_name.empty()) throw Error("{} has no LoRA matrices", (folder / kAdapterWeights).string());
  for (auto& [name, module] : by_name) {
    if (!module.a || !module.b) throw Error("{} lacks its lora_{}", name, module.a ? 'B' : 'A');
    if (module.a->shape[0] != module.b->shape[1]) throw Error("lora_A and lora_B of {} differ in rank", name);
    module.name = without_wrappers(name);
    modules_.emplace(layer_key(name), std::move(module));
  }
}

std::optional<Factors> Adapter::take(const std::string& key, const Matrix& layer) {
  if (is_in_tower(key)) return std::nullopt;
  if (const auto found = modules_.find(key); found != modules_.end()) return take_whole(found->second, layer);
  const std::optional<StackedLayer> place = place_in_stack(key);
  if (!place) return std::nullopt;
  for (auto [next, end] = modules_.equal_range(place->stack_key); next != end; ++next) {
    if (auto factors = take_from_stack(next->second, *place, layer)) return factors;
  }
  return std::nullopt;
}

// An embedding's A has a column for each token, where its table has a row.
Factors Adapter::take_whole(Module& module, const Matrix& layer) const {
  Factors factors{Factor(module.is_embedding ? *module.b : *module.a),
                  Factor(module.is_embedding ? *module.a : *module.b)};
  auto& [a, b] = factors;
  if (module.is_embedding) {
    a.transpose();
    b.transpose();
  }
  if (b.rows.size != layer.outputs || a.columns.size != layer.inputs) {
    throw Error("its {} is [{}, {}], and the model's is [{}, {}]; it was trained on another base",
                module.name, b.rows.size, a.columns.size, layer.outputs, layer.inputs);
  }
  const std::string target = config_.target_for(module.name);
  if (config_.rank_of(target) != a.rows.size) {
    throw Error("{} has rank {}, but {} says {}", module.name, a.rows.size, kAdapterConfig,
                config_.rank_of(target));
  }
  b.scale = config_.scale_of(target);
  module.taken.insert(0);
  return factors;
}

// Only its shape tells which parameter a module is for. A is [expert, rank, inputs], and B is [outputs, rank,
// expert].
std::optional<Factors> Adapter::take_from_stack(Module& module, const StackedLayer& place,
                                                const Matrix& layer) const {
  const bool is_down = place.projection == StackedLayer::Projection::down;
  Factors factors{Factor(*module.a), Factor(*module.b)};
  auto& [a, b] = factors;
  if (a.columns.size != layer.inputs || b.rows.size != (is_down ? 1 : 2) * layer.outputs) return std::nullopt;

  const std::string target = module.name + (is_down ? ".down_proj" : ".gate_up_proj");
  const int rank = config_.rank_of(target);
  module.num_experts = a.rows.size / rank;
  if (a.rows.size % rank != 0 || place.expert >= module.num_experts) {
    throw Error("{} has {} rows, which is not rank {} for each of the model's experts", module.a->name,
                a.rows.size, rank);
  }
  a.keep(&Factor::rows, place.expert * rank, rank);
  b.keep(&Factor::columns, place.expert, rank, module.num_experts);
  const int half = int{place.projection == StackedLayer::Projection::up};
  if (!is_down && has_interleaved_stacks_) {
    b.keep(&Factor::rows, half, layer.outputs, 2);
  } else {
    b.keep(&Factor::rows, half * layer.outputs, layer.outputs);
  }
  b.scale = config_.scale_of(target);
  module.taken.insert(place.expert);
  return factors;
}

void Adapter::check_copy(const std::string& key, const Matrix& layer, bool compares_values) {
  const auto found = copies_.extract(key);
  if (!found) return;
  const Tensor& copy = found.mapped();
  if (copy.shape != TensorShape{layer.outputs, layer.inputs} ||
      (compares_values && !has_same_values(copy, layer))) {
    throw Error("{} is not the model's own, as if tokens had been added; merge the adapter into its base",
                copy.name);
  }
}

void Adapter::require_all_taken(bool runs_towers) const {
  for (const auto& [key, module] : modules_) {
    if (is_in_tower(key)) {
      if (!runs_towers) continue;
      throw Error("{} is in the vision encoder, which takes no adapter; give --language-model-only",
                  module.name);
    }
    if (std::ssize(module.taken) == module.num_experts) continue;
    throw Error("the model has no {} of that shape; the adapter was trained on another base", module.name);
  }
}

}  // namespace moraine::lora
