#include "models/pipeline_stage.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "graph/stages.h"
#include "platform/remarks.h"

namespace moraine {
namespace {

// Tensor ranks gather the inputs and the outputs of each product that leads back to the residual stream.
ModelWork work_of(const Graph& graph, Range nodes, const ModelShape& shape) {
  ModelWork work{shape};
  for (const Node& node : std::span(graph.nodes).subspan(nodes.begin, nodes.size())) {
    const bool is_routed =
        std::holds_alternative<op::GroupedLinear>(node.op) || std::holds_alternative<op::Experts>(node.op);
    const double share =
        is_routed && shape.is_moe() ? static_cast<double>(shape.top_k) / shape.num_experts : 1;
    for (const MatrixId id : matrices_multiplied(node.op)) {
      const Matrix& matrix = graph.matrices[id];
      (is_routed ? work.expert_bytes : work.dense_bytes) += static_cast<double>(matrix_bytes(matrix));
      (is_routed ? work.expert_macs : work.dense_macs) += share * matrix.outputs * matrix.inputs;
      if (matrix.outputs != shape.hidden_size) continue;
      work.gathered_floats += share * (matrix.inputs + matrix.outputs / (is_routed ? shape.top_k : 1.0));
    }
  }
  return work;
}

// Stages are for throughput, so they are even at a batch, in which experts weigh more than in a single token.
double cost_of(const Graph& graph, Range nodes, const ModelShape& shape) {
  constexpr int kUsualBatch = 8;
  return step_seconds(work_of(graph, nodes, shape), Cluster(), Layout(), kUsualBatch);
}

Range all_nodes(const Graph& graph) { return {0, static_cast<int>(graph.nodes.size())}; }

// With one at the start and one at the end.
std::vector<Cut> all_cuts(const Model& model) {
  std::vector<Cut> cuts = find_cuts(model.graph);
  cuts.insert(cuts.begin(), Cut());
  cuts.push_back({model.shape.num_layers, all_nodes(model.graph).end});
  return cuts;
}

bool reads_input(const Graph& graph, std::string_view name) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const auto* merge = std::get_if<op::MergeInput>(&node.op);
    return merge != nullptr && graph.inputs[merge->input].name == name;
  });
}

}  // namespace

ModelWork work_of(const Model& model) { return work_of(model.graph, all_nodes(model.graph), model.shape); }

std::vector<int> balance_stages(const Model& model, int num_stages) {
  const std::vector<Cut> cuts = all_cuts(model);
  const int last = static_cast<int>(cuts.size()) - 1;
  if (num_stages > last) {
    throw Error("the model's {} layers can be cut into {} at most; lower --pipeline-parallel-size",
                model.shape.num_layers, counted(last, "stage"));
  }
  std::vector<double> before(cuts.size());
  for (int cut = 1; cut <= last; ++cut) {
    before[cut] = before[cut - 1] + cost_of(model.graph, {cuts[cut - 1].node, cuts[cut].node}, model.shape);
  }
  if (model.draft) before[last] += cost_of(*model.draft, all_nodes(*model.draft), model.shape);

  // For each number of stages and each cut where they end: the dearest one's cost, and where the last begins.
  using Best = std::pair<double, int>;
  std::vector best(num_stages + 1,
                   std::vector(cuts.size(), Best{std::numeric_limits<double>::infinity(), 0}));
  best[0][0].first = 0;
  for (int count = 1; count <= num_stages; ++count) {
    for (int end = count; end <= last; ++end) {
      for (int begin = count - 1; begin < end; ++begin) {
        const double dearest = std::max(best[count - 1][begin].first, before[end] - before[begin]);
        best[count][end] = std::min(best[count][end], {dearest, begin});
      }
    }
  }
  std::vector<int> first_layers(num_stages);
  for (int count = num_stages, end = last; count > 0; --count) {
    end = best[count][end].second;
    first_layers[count - 1] = cuts[end].layer;
  }
  return first_layers;
}

void keep_stage(Model& model, std::span<const int> first_layers, int stage) {
  const std::vector<Cut> cuts = all_cuts(model);
  const auto start_of = [&](int index) {
    if (index == std::ssize(first_layers)) return cuts.back();
    const auto found = std::ranges::find(cuts, first_layers[index], &Cut::layer);
    if (found == cuts.end()) throw Error("the model cannot be cut before layer {}", first_layers[index]);
    return *found;
  };
  const Cut begin = start_of(stage);
  const Cut end = start_of(stage + 1);
  PipelineStage kept{.first_layers = {first_layers.begin(), first_layers.end()},
                     .layers = {begin.layer, end.layer},
                     .retentions = model.retentions(),
                     .is_fp32 = model.is_fp32()};
  const std::map<MatrixId, MatrixId> new_ids = keep_stage(model.graph, {begin.node, end.node});
  kept.reads_images = reads_input(model.graph, ports::kImageEmbeds);
  model.stage = std::move(kept);

  if (stage + 1 < std::ssize(first_layers)) model.draft.reset();
  if (!model.draft) return;
  std::erase_if(model.draft->borrowed, [&](const auto& loan) { return !new_ids.contains(loan.second); });
  for (auto& [own_id, lenders_id] : model.draft->borrowed) lenders_id = new_ids.at(lenders_id);
}

}  // namespace moraine
