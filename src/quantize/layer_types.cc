#include "quantize/layer_types.h"

#include <algorithm>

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
  std::vector<MatrixId> matrices;
  int64_t num_weights = 0;
  bool is_mlp = true;
  bool fits_int4 = true;
};

std::vector<Block> blocks_of(const Graph& graph, const Roles& roles, int group_size) {
  std::vector<Block> blocks(1);
  for (const Node& node : graph.nodes) {
    if (closes_block(node)) blocks.emplace_back();
    if (std::holds_alternative<op::HeadLinear>(node.op)) continue;
    for (const MatrixId id : matrices_multiplied(node.op)) {
      const Matrix& matrix = graph.matrices[id];
      const MatrixRole role = roles.at(matrix.name);
      if (stays_float(role) || role == MatrixRole::head || role == MatrixRole::embedding) continue;
      Block& block = blocks.back();
      block.matrices.push_back(id);
      block.num_weights += int64_t{matrix.outputs} * matrix.inputs;
      block.is_mlp &= role != MatrixRole::attention_input;
      block.fits_int4 &= matrix.outputs % 2 == 0 && (group_size == 0 || matrix.inputs % group_size == 0);
    }
  }
  std::erase_if(blocks, [](const Block& block) { return block.matrices.empty(); });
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

// The inputs of down projections vary too much from token to token, and loaders have no static experts.
bool can_be_static(MatrixRole role) {
  return role == MatrixRole::attention_input || role == MatrixRole::attention_output ||
         role == MatrixRole::mlp_input;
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

int int4_group_size(const Graph& graph, const Roles& roles) {
  return std::ranges::any_of(blocks_of(graph, roles, kInt4GroupSize), &Block::fits_int4) ? kInt4GroupSize : 0;
}

std::vector<LayerType> choose_types(const Graph& graph, const Roles& roles, LayerType scheme) {
  std::vector<LayerType> types(graph.matrices.size(), LayerType::floats);
  const std::vector<Block> blocks = blocks_of(graph, roles, int4_group_size(graph, roles));
  for (const Block& block : blocks) {
    for (const MatrixId id : block.matrices) {
      const bool must_be_dynamic =
          scheme == LayerType::w8a8 && !can_be_static(roles.at(graph.matrices[id].name));
      types[id] = must_be_dynamic ? LayerType::w8a8_dynamic : scheme;
    }
  }
  if (scheme != LayerType::w4a8_dynamic) return types;
  for (const Block* block : blocks_for_eight_bits(blocks)) {
    for (const MatrixId id : block->matrices) types[id] = LayerType::w8a8_dynamic;
  }
  return types;
}

}  // namespace moraine
