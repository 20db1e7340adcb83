#include "checkpoint/lora/adapters.h"

#include "base/checksum.h"
#include "base/error.h"
#include "base/log.h"
#include "checkpoint/file_names.h"

namespace moraine::lora {
namespace {

template <typename Body>
auto in_the_name_of(const LoraModule& module, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    throw Error("cannot use the LoRA adapter {}: {}", module.name, error.what());
  }
}

}  // namespace

Adapters::Adapters(const Checkpoint& base, std::span<const LoraModule> modules, bool is_exact)
    : modules_(modules), is_exact_(is_exact), smoothing_(base.folder) {
  const bool has_interleaved_stacks = base.config.find<std::string>("model_type") == "gpt_oss";
  if (smoothing_.empty() && !base.gguf && find_description(list_folder(base.folder))) {
    log_warning(
        "{} does not say whether its channels were smoothed or rotated, and adapters of its source are wrong "
        "if they were; --quantization on the source, or `moraine quantize`, is sure to fit",
        base.name);
  }
  for (const LoraModule& module : modules) {
    in_the_name_of(module, [&] {
      adapters_.emplace_back(find_adapter(module.path, base.download_dir), has_interleaved_stacks);
    });
  }
}

Recipe Adapters::added_to(Recipe recipe) {
  return [this, recipe = std::move(recipe)](std::vector<Matrix> parts, MatrixRole role) {
    std::vector<LoraTerm> terms;
    for (int first = 0; const Matrix& part : parts) {
      // A tied head may have the embedding's name, or give it its own.
      if (is_head(role)) add_terms(part, /*for_lookups=*/false, kHeadKey, first, terms);
      if (role != MatrixRole::head) {
        const bool is_table = role == MatrixRole::embedding || role == MatrixRole::tied_head;
        const std::string key = layer_key(part.name);
        add_terms(part, is_table, is_table && key == kHeadKey ? kEmbeddingKey : key, first, terms);
      }
      first += part.outputs;
    }
    adapts_experts_ |=
        !terms.empty() && (role == MatrixRole::expert_input || role == MatrixRole::expert_output);
    std::vector<Matrix> pieces = recipe(std::move(parts), role);
    for (int first = 0; Matrix & piece : pieces) {
      piece.lora_terms = slice_outputs(terms, Range{0, piece.outputs} + first);
      first += piece.outputs;
    }
    return pieces;
  };
}

void Adapters::add_terms(const Matrix& layer, bool for_lookups, const std::string& key, int first_output,
                         std::vector<LoraTerm>& terms) {
  const Element element = is_exact_ || layer.format.element == Element::f32 ? Element::f32 : Element::bf16;
  const auto inputs = smoothing_.find(layer.name, SmoothingFactors::kInputs, layer.inputs);
  const auto outputs = smoothing_.find(layer.name, SmoothingFactors::kOutputs, layer.outputs);
  for (int i = 0; i < std::ssize(adapters_); ++i) {
    std::optional<Factors> factors = in_the_name_of(modules_[i], [&] {
      adapters_[i].check_copy(key, layer, /*compares_values=*/!layer.format.has_scales() && !inputs);
      return adapters_[i].take(key, layer);
    });
    if (!factors) continue;
    factors->a.columns.smoothing = inputs;
    factors->b.rows.smoothing = outputs;
    terms.push_back({.lora_id = i + 1,
                     .a = factors->a.to_matrix(element),
                     .b = factors->b.to_matrix(element),
                     .first_output = first_output,
                     .is_for_lookups = for_lookups});
  }
}

void Adapters::require_all_taken(bool runs_towers) const {
  for (size_t i = 0; i < adapters_.size(); ++i) {
    in_the_name_of(modules_[i], [&] { adapters_[i].require_all_taken(runs_towers); });
  }
}

std::array<std::filesystem::path, 2> files_of(const Checkpoint& base, const LoraModule& module) {
  const std::filesystem::path folder =
      in_the_name_of(module, [&] { return find_adapter(module.path, base.download_dir); });
  return {folder / kAdapterConfig, folder / kAdapterWeights};
}

std::string checksum_of(const Checkpoint& base, const LoraModule& module, ThreadPool& pool) {
  const auto [config, weights] = files_of(base, module);
  return moraine::checksum_of(File(config), pool) + moraine::checksum_of(File(weights), pool);
}

}  // namespace moraine::lora
