#include "device/cuda/expert_products.h"

#include <algorithm>

#include "graph/passes.h"

namespace moraine::cuda {
namespace {

Graph host_layers_for_gpu(const Graph& graph) {
  Graph cut = cut_out(graph, host_layers(graph));
  quantize_inputs(cut);
  return cut;
}

}  // namespace

ExpertSet::ExpertSet(int num_experts)
    : on_host_(Memory::pinned(num_experts, "a set of experts")),
      on_gpu_(Memory::on_gpu(num_experts, "a set of experts")) {
  clear();
}

void ExpertSet::clear() { std::fill_n(on_host_.data<bool>(), on_host_.bytes(), false); }

void ExpertSet::upload(const Context& context) const {
  context.copy(on_gpu_.data(), on_host_.data(), on_host_.bytes(), cudaMemcpyHostToDevice);
}

ExpertProducts::ExpertProducts(const Context& context, const Graph& graph, ExpertLayer part)
    : context_(context),
      graph_(graph),
      part_(std::move(part)),
      rows_(graph.type(part_.x).rows),
      views_(Memory::on_gpu(num_products() * num_experts() * int64_t{sizeof(MatrixView)},
                            "the experts' places")),
      views_on_host_(Memory::pinned(views_.bytes(), "the experts' places")) {
  for (int expert = 0; expert < num_experts(); ++expert) {
    int64_t bytes = 0;
    for (int product = 0; product < num_products(); ++product) bytes += stored_bytes(matrix(product, expert));
    expert_bytes_ = std::max(expert_bytes_, bytes);
  }
}

void ExpertProducts::set_view(int product, int expert, const MatrixView& view) {
  views_on_host_.data<MatrixView>()[product * num_experts() + expert] = view;
}

void ExpertProducts::upload_views() const {
  context_.copy(views_.data(), views_on_host_.data(), views_.bytes(), cudaMemcpyHostToDevice);
}

void ExpertProducts::multiply(const ExpertSet& experts, Extent& extent) {
  taking_.is_taken = experts.on_gpu();
  launch(context_.queue(), taking_, extent.count(rows_));
  for (const Stage& stage : stages_) stage(extent);
}

void ExpertProducts::add_to_sums(const Extent& extent) const {
  launch(context_.queue(), addition_, extent.count(rows_));
}

int64_t ExpertProgram::working_bytes(const Graph& graph, const Extent& most, bool exact) {
  const Graph cut = host_layers_for_gpu(graph);
  return Arena::bytes_for(cut, make_tasks(cut, exact), most) +
         std::ssize(cut.matrices) * int64_t{sizeof(MatrixView)};
}

ExpertProgram::ExpertProgram(const Context& context, const Graph& graph, const StageContext& trunk,
                             const Extent& most, ThreadPool& pool)
    : graph_(host_layers_for_gpu(graph)),
      tasks_(make_tasks(graph_, trunk.exact)),
      arena_(graph_, tasks_, most),
      weights_(context, Graph(), pool, nullptr) {
  const std::vector<ExpertLayer> in_trunk = host_layers(graph);
  for (const ExpertLayer& part : expert_layers(graph_)) {
    add_layer(context, part, in_trunk[layers_.size()], trunk);
  }
}

void ExpertProgram::add_layer(const Context& context, const ExpertLayer& part, const ExpertLayer& in_trunk,
                              const StageContext& trunk) {
  ExpertProducts& layer = layers_.emplace_back(ExpertProducts(context, graph_, part));
  for (int product = 0;
       const Node& node : std::span(graph_.nodes).subspan(part.nodes.begin, part.nodes.size())) {
    if (!std::holds_alternative<op::GroupedLinear>(node.op)) continue;
    weights_.adopt(node, {layer.views_.data<MatrixView>() + product * layer.num_experts(),
                          {.outputs = layer.matrix(product, 0).outputs}});
    ++product;
  }
  unread_loads_.push_back(
      Memory::on_gpu(layer.num_experts() * int64_t{sizeof(int64_t)}, "the experts' loads"));
  context.fill(unread_loads_.back().data(), 0, unread_loads_.back().bytes());
  StageContext own{graph_,
                   tasks_,
                   trunk.queue,
                   arena_,
                   trunk.step,
                   weights_,
                   trunk.states,
                   trunk.blas,
                   nullptr,
                   trunk.exact,
                   unread_loads_.back().data<int64_t>()};

  const auto task_of = [this](int node) {
    return std::ranges::find(tasks_.list, &graph_.nodes[node], &Task::node);
  };
  for (const Task& task : std::span(task_of(part.nodes.begin), task_of(part.nodes.end - 1) + 1)) {
    layer.stages_.push_back(stage_for(task, own));
  }
  layer.taking_ = {.num_live = own.num_live(part.x),
                   .x = trunk.at(in_trunk.x),
                   .routes = trunk.at<Route>(in_trunk.routes),
                   .own_x = own.at(part.x),
                   .own_routes = own.at<Route>(part.routes),
                   .width = own.width(part.x),
                   .top_k = own.type(part.routes).copies};
  const int width = own.width(part.sums);
  layer.addition_ = {.kind = RowOp::Kind::add,
                     .num_live = own.num_live(part.sums),
                     .x = trunk.at(in_trunk.sums),
                     .x_width = width,
                     .other = own.at(part.sums),
                     .other_width = width,
                     .y = trunk.at(in_trunk.sums),
                     .width = width,
                     .y_stride = width};
}

}  // namespace moraine::cuda
