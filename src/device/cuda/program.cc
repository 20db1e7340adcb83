#include "device/cuda/program.h"

#include <chrono>
#include <utility>

namespace moraine::cuda {
namespace {

Stage make_stage(const Task& task, StageContext& context) {
  if (task.node != nullptr) {
    if (Stage stage = make_product_stage(task, context)) return stage;
    if (Stage stage = make_attention_stage(task, context)) return stage;
    if (Stage stage = make_exchange_stage(task, context)) return stage;
  }
  if (Stage stage = make_row_stage(task, context)) return stage;
  throw Error("the op {} has no CUDA kernel; use --device cpu", name_of(task.node->op));
}

std::string task_name(const Task& task) {
  if (task.node == nullptr) return "operand";
  return std::string(name_of(task.node->op)) + (task.operand ? "+operand" : "");
}

}  // namespace

Resources::Resources(const GpuSettings& settings, ThreadPool& pool)
    : settings(settings), pool(pool), context(settings.index), blas(context.queue()) {
  const Ranks* ranks = settings.ranks;
  if (ranks != nullptr && std::max(ranks->layout.tensor, ranks->layout.num_expert_ranks()) > 1) {
    links.emplace(context, *ranks);
  }
}

Extent Resources::largest_extent(const Capacity& capacity) const {
  return {.num_tokens = capacity.num_tokens,
          .num_outputs = capacity.num_outputs,
          .num_received = links ? Exchanges::most_received(links->ranks(), capacity.num_tokens) : 0};
}

void CudaPlan::start(const Step& step, const StepExtras& extras) {
  Resources& resources = program_.resources_;
  resources.context.enter();
  resources.wait();  // in case the step before was given up
  program_.step_.upload(step, extras);

  Extent extent = captured_.value_or(Extent{step.num_rows(Rows::tokens), step.num_rows(Rows::outputs),
                                            static_cast<int>(step.sequences.size())});
  if (program_.dispatches()) {
    extent.dispatch_method = step.dispatch_method;
    if (!captured_) program_.exchanges_->agree_on(extent);
  }
  if (const auto replay = replays_.find(extent.dispatch_method); replay != replays_.end()) {
    resources.context.replay(replay->second.graph);
    program_.traffic_ += replay->second.traffic;
  } else {
    // Running it first has cuBLASLt choose and NCCL connect, neither of which belongs in a capture.
    const Traffic traffic = program_.launch(extent);
    program_.traffic_ += traffic;
    if (captured_ && !resources.settings.profile && extent.dispatch_method != DispatchMethod::all2allv) {
      resources.wait();
      replays_[extent.dispatch_method] = {resources.context.capture([&] { program_.launch(extent); }),
                                          traffic};
    }
  }
  resources.context.copy(program_.loads_on_host_.data(), program_.loads_.data(), program_.loads_.bytes(),
                         cudaMemcpyDeviceToHost);
}

std::span<const ResultRows> CudaPlan::run(const Step& step) {
  start(step, {});
  program_.finish();
  const Graph& graph = program_.graph_;
  results_.clear();
  for (size_t index = 0; index < graph.results.size(); ++index) {
    const Range rows{0, step.num_rows(graph.type(graph.results[index]).rows)};
    results_.push_back(program_.fetch(index, {&rows, 1}));
  }
  return results_;
}

CudaProgram::CudaProgram(Resources& resources, const Graph& graph, const Capacity& capacity,
                         const WeightStore* lender)
    : resources_(resources),
      graph_(graph),
      capacity_(capacity),
      lowered_(lower(graph, resources.settings.exact)),
      arena_(ArenaLayout(lowered_, resources.largest_extent(capacity))),
      weights_(resources.context, graph, resources.pool, lender),
      states_(graph, capacity, weights_),
      step_(resources.context, graph, capacity),
      eager_(*this, std::nullopt),
      fetched_(graph.results.size()) {
  if (resources.links) {
    exchanges_.emplace(resources.context, *resources.links, weights_, graph, capacity.num_tokens);
  }
  int64_t load_bytes = 0;
  for (const Node& node : graph.nodes) {
    if (const auto* dispatch = std::get_if<op::Dispatch>(&node.op)) {
      const int num_experts = graph.type(node.outputs[0]).width;
      expert_loads_.push_back({dispatch->layer, dispatch->first_expert, std::vector<int64_t>(num_experts)});
      load_bytes += num_experts * int64_t{sizeof(int64_t)};
    }
  }
  loads_ = Memory::on_gpu(load_bytes, "the experts' loads");
  loads_on_host_ = Memory::pinned(load_bytes, "the experts' loads");
  resources.context.fill(loads_.data(), 0, load_bytes);
  make_stages();
}

void CudaProgram::make_stages() {
  StageContext context{graph_,
                       lowered_,
                       resources_.context.queue(),
                       arena_,
                       step_.view(),
                       weights_,
                       states_,
                       resources_.blas,
                       exchanges_ ? &*exchanges_ : nullptr,
                       resources_.settings.exact,
                       loads_.data<int64_t>()};
  for (const Task& task : lowered_.tasks) {
    stages_.push_back(make_stage(task, context));
    if (!resources_.settings.profile) continue;
    stages_.back() = [this, stage = stages_.back(), &seconds = op_seconds_[task_name(task)]](Extent& extent) {
      const auto start = std::chrono::steady_clock::now();
      stage(extent);
      resources_.wait();
      seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
  }
}

// An empty step makes the graph now. One that dispatches is made when a step first says by which method.
std::unique_ptr<Plan> CudaProgram::capture(int num_tokens) {
  auto plan = std::make_unique<CudaPlan>(
      *this, Extent{num_tokens, std::min(num_tokens, capacity_.num_outputs), num_tokens});
  if (!dispatches() && !resources_.settings.profile) plan->run({});
  return plan;
}

std::unique_ptr<Program> CudaProgram::load_beside(const Graph& graph) {
  resources_.context.enter();
  return std::make_unique<CudaProgram>(resources_, graph, capacity_, &weights_);
}

Traffic CudaProgram::launch(Extent extent) {
  for (const Stage& stage : stages_) stage(extent);
  return extent.traffic;
}

const float* CudaProgram::result(size_t index) const {
  return index < graph_.results.size() ? reinterpret_cast<const float*>(arena_[graph_.results[index]])
                                       : nullptr;
}

void CudaProgram::finish() {
  resources_.wait();
  const int64_t* next = loads_on_host_.data<int64_t>();
  for (ExpertLoad& load : expert_loads_) {
    std::copy_n(std::exchange(next, next + load.num_tokens.size()), load.num_tokens.size(),
                load.num_tokens.begin());
  }
}

ResultRows CudaProgram::fetch(size_t index, std::span<const Range> runs) {
  const int64_t width = result_width(index);
  Memory& on_host = fetched_[index];
  if (const int64_t bytes = runs.empty() ? 0 : runs.back().end * width * 4; bytes > on_host.bytes()) {
    on_host = Memory::pinned(std::max(bytes, 2 * on_host.bytes()), "results");
  }
  for (const Range rows : runs) {
    resources_.context.copy(on_host.data<float>() + rows.begin * width, result(index) + rows.begin * width,
                            rows.size() * width * 4, cudaMemcpyDeviceToHost);
  }
  resources_.wait();
  return {on_host.data<float>(), width, static_cast<int>(width)};
}

}  // namespace moraine::cuda
