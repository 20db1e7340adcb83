#include "quantize/layer_types.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/recipes/rounding.h"
#include "graph/producer.h"

namespace moraine {
namespace {

// Of the weights of all projections, at most one in this many is widened for accuracy.
constexpr int kWeightsPerWideWeight = 10;

// The projections of an attention block or an MLP. Loaders fuse them, so in four bits they go together or not
// at all.
struct Block {
  std::set<SourceLayer*> layers;
  int64_t num_weights = 0;
  bool is_mlp = true;
  bool fits_int4 = true;
};

// In the order in which they run.
std::vector<Block> blocks_of(SourceModel& source, int group_size) {
  std::vector<Block> blocks;
  std::map<std::string_view, size_t> places;
  for (const Node& node : source.model.graph.nodes) {
    for (const MatrixId id : matrices_multiplied(node.op)) {
      SourceLayer* layer = source.layer_of(id);
      if (layer == nullptr || !layer->can_be_quantized()) continue;
      const Matrix& matrix = layer->matrix;
      const auto [place, is_new] = places.try_emplace(block_of(matrix.name), blocks.size());
      Block& block = is_new ? blocks.emplace_back() : blocks[place->second];
      if (!block.layers.insert(layer).second) continue;
      block.num_weights += int64_t{matrix.outputs} * matrix.inputs;
      block.is_mlp &= layer->role != MatrixRole::attention_input;
      block.fits_int4 &= matrix.outputs % 2 == 0 && (group_size == 0 || matrix.inputs % group_size == 0);
    }
  }
  return blocks;
}

// Those that cannot be packed, then the last MLP and the first, where errors do most harm.
std::vector<const Block*> blocks_for_eight_bits(const std::vector<Block>& blocks) {
  std::vector<const Block*> wide;
  std::vector<const Block*> mlps;
  int64_t spare = 0;
  for (const Block& block : blocks) {
    spare += block.num_weights * (block.fits_int4 ? 1 : 1 - kWeightsPerWideWeight);
    if (!block.fits_int4) wide.push_back(&block);
    if (block.fits_int4 && block.is_mlp) mlps.push_back(&block);
  }
  constexpr std::string_view kRule = "4 bits need an even number of outputs, and whole groups of inputs";
  if (wide.size() == blocks.size()) {
    throw Error("{}, which no layer of this model has; use w8a8-dynamic", kRule);
  }
  if (!wide.empty()) log_warning("{}, so {} of {} blocks stay in 8 bits", kRule, wide.size(), blocks.size());
  if (mlps.empty()) return wide;
  for (const Block* block : {mlps.back(), mlps.front()}) {
    spare -= block->num_weights * kWeightsPerWideWeight;
    if (spare >= 0) wide.push_back(block);
  }
  return wide;
}

// The inputs of down projections vary too much from token to token, and so do the gated outputs of a
// recurrent layer. Loaders have no static experts.
bool can_be_static(const Graph& graph, const SourceLayer& layer) {
  if (!layer.input) return false;
  if (layer.role == MatrixRole::attention_output) {
    return !std::holds_alternative<op::GatedDelta>(graph.nodes[producer_of(graph, *layer.input)].op);
  }
  return layer.role == MatrixRole::attention_input || layer.role == MatrixRole::mlp_input;
}

TypeSummary give_all(SourceModel& source, TypeSummary summary) {
  for (SourceLayer& layer : std::views::values(source.layers)) {
    if (!layer.can_be_quantized()) continue;
    const bool must_be_dynamic = summary.type == LayerType::w8a8 && !can_be_static(source.model.graph, layer);
    layer.type = must_be_dynamic ? LayerType::w8a8_dynamic : summary.type;
    layer.group_size = summary.group_size;
  }
  return summary;
}

// In groups, unless the model's sizes rule them out.
TypeSummary choose_int4_projections(SourceModel& source) {
  const bool has_groups = std::ranges::any_of(blocks_of(source, kInt4GroupSize), &Block::fits_int4);
  const TypeSummary summary = give_all(source, {LayerType::w4a8_dynamic, has_groups ? kInt4GroupSize : 0});
  const std::vector<Block> blocks = blocks_of(source, summary.group_size);
  for (const Block* block : blocks_for_eight_bits(blocks)) {
    for (SourceLayer* layer : block->layers) {
      layer->type = LayerType::w8a8_dynamic;
      layer->group_size = 0;
    }
  }
  return summary;
}

// vllm-ascend packs eight outputs into an int32, with those of gate and up side by side. It has no place for
// an expert's bias, and vLLM would drop that without a word.
void require_npu_expert(const SourceLayer& layer) {
  constexpr std::string_view kWayOut = "use w4a8-dynamic for 4 bits that moraine runs";
  const Matrix& matrix = layer.matrix;
  const int multiple = layer.role == MatrixRole::expert_output ? 8 : 4;
  if (matrix.outputs % multiple != 0) {
    throw Error("{} has {} outputs, and vllm-ascend's 4-bit experts need a multiple of {}; {}", matrix.name,
                matrix.outputs, multiple, kWayOut);
  }
  if (!matrix.read({0, 1}).bias.empty()) {
    throw Error("{} has a bias, which vllm-ascend's 4-bit experts cannot have; {}", matrix.name, kWayOut);
  }
}

TypeSummary choose_int4_experts(SourceModel& source) {
  auto experts = std::views::values(source.layers) | std::views::filter(&SourceLayer::is_expert);
  if (experts.empty()) {
    throw Error(
        "this model has no routed experts, and vllm-ascend takes nothing else in 4 bits; use w8a8-dynamic "
        "for vllm-ascend, or w4a8-dynamic for 4 bits that moraine runs");
  }
  give_all(source, {LayerType::w8a8_dynamic});
  for (SourceLayer& layer : experts) {
    require_npu_expert(layer);
    layer.type = LayerType::w4a8_dynamic;
  }
  return {LayerType::w4a8_dynamic};
}

}  // namespace

std::string_view type_name(LayerType type) {
  switch (type) {
    case LayerType::w8a8: return "W8A8";
    case LayerType::w8a8_dynamic: return "W8A8_DYNAMIC";
    case LayerType::w4a8_dynamic: return "W4A8_DYNAMIC";
    case LayerType::floats: break;
  }
  return "FLOAT";
}

TypeSummary choose_types(SourceModel& source, Scheme scheme) {
  switch (scheme) {
    case Scheme::w8a8: return give_all(source, {LayerType::w8a8});
    case Scheme::w8a8_dynamic: return give_all(source, {LayerType::w8a8_dynamic});
    case Scheme::w4a8_dynamic: return choose_int4_projections(source);
    case Scheme::w4a8_experts: return choose_int4_experts(source);
    case Scheme::floats: break;
  }
  return {};
}

}  // namespace moraine
