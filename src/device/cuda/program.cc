#include "device/cuda/program.h"

#include <chrono>
#include <utility>

namespace moraine::cuda {
namespace {

std::string task_name(const Task& task) {
  if (task.node == nullptr) return "operand";
  return std::string(traits_of(task.node->op).name) + (task.operand ? "+operand" : "");
}

}  // namespace

Stage stage_for(const Task& task, StageContext& context) {
  if (task.node == nullptr) return make_row_stage(task, context);
  return std::visit(
      [&]<typename Held>(const Held& op) {
        if constexpr (HasOwnStage<Held>) {
          return make_stage(op, task, context);
        } else {
          return make_row_stage(task, context);
        }
      },
      task.node->op);
}

Resources::Resources(const DeviceSettings& settings)
    : settings(settings), context(settings.local_rank), blas(context.queue()) {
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

void CudaPlan::start(const Step& step, std::span<const Binding> inputs, std::span<const DrawRequest> draws) {
  Resources& resources = program_.resources_;
  resources.context.enter();
  resources.wait();  // in case the step before was given up
  program_.step_.upload(step, bind_inputs(program_.graph_, step, inputs), draws);
  num_tokens_ = step.num_tokens();
  num_outputs_ = step.num_outputs();
  num_draws_ = static_cast<int>(draws.size());
  if (program_.host_layers_) program_.host_layers_->begin_step({num_tokens_, num_outputs_});
  launch_or_replay(step);
  resources.context.copy(program_.loads_on_host_.data(), program_.loads_.data(), program_.loads_.bytes(),
                         cudaMemcpyDeviceToHost);
  if (draws.empty()) return;

  const RowsView logits = result(ports::kLogits);
  const Sampling sampling{reinterpret_cast<const float*>(logits.data), static_cast<int>(logits.row_bytes / 4),
                          program_.step_.draws(), program_.drawn_.data<int>()};
  launch(resources.context.queue(), sampling, num_draws_);
  resources.context.copy(program_.drawn_on_host_.data(), program_.drawn_.data(),
                         num_draws_ * int64_t{sizeof(Token)}, cudaMemcpyDeviceToHost);
}

void CudaPlan::launch_or_replay(const Step& step) {
  Resources& resources = program_.resources_;
  Extent extent =
      captured_.value_or(Extent{num_tokens_, num_outputs_, static_cast<int>(step.sequences.size())});
  extent.is_eager = !captured_;
  if (program_.dispatches()) {
    extent.dispatch_method = step.dispatch_method;
    if (!captured_) program_.exchanges_->agree_on(extent);
  }
  if (const auto replay = replays_.find(extent.dispatch_method); replay != replays_.end()) {
    resources.context.replay(replay->second.graph);
    program_.counters_.dispatch_traffic += replay->second.traffic;
  } else {
    // Running it first has cuBLASLt choose and NCCL connect, neither of which belongs in a capture.
    const Traffic traffic = program_.launch(extent);
    program_.counters_.dispatch_traffic += traffic;
    if (captured_ && !resources.settings.options.profile &&
        extent.dispatch_method != DispatchMethod::all2allv) {
      resources.wait();
      replays_[extent.dispatch_method] = {resources.context.capture([&] { program_.launch(extent); }),
                                          traffic};
    }
  }
}

std::span<const Token> CudaPlan::finish() {
  program_.end_step();
  return {program_.drawn_on_host_.data<Token>(), static_cast<size_t>(num_draws_)};
}

RowsView CudaPlan::result(std::string_view name) const {
  const Graph& graph = program_.graph_;
  const Value value = graph.results[graph.find_result(name)].value;
  const ValueType& type = graph.type(value);
  return {program_.arena_[value], int64_t{type.width} * 4,
          type.rows == Rows::tokens ? num_tokens_ : num_outputs_, true};
}

// Each row has the same index on the host.
ResultRows CudaPlan::fetch(std::string_view name, std::span<const int> rows) {
  const RowsView all = result(name);
  Memory& on_host = program_.fetched_[program_.graph_.find_result(name)];
  if (const int64_t bytes = rows.empty() ? 0 : (rows.back() + 1) * all.row_bytes; bytes > on_host.bytes()) {
    on_host = Memory::pinned(std::max(bytes, 2 * on_host.bytes()), "results");
  }
  while (!rows.empty()) {
    int count = 1;
    while (count < std::ssize(rows) && rows[count] == rows[0] + count) ++count;
    program_.resources_.context.copy(on_host.data() + rows[0] * all.row_bytes,
                                     all.data + rows[0] * all.row_bytes, count * all.row_bytes,
                                     cudaMemcpyDeviceToHost);
    rows = rows.subspan(count);
  }
  program_.resources_.wait();
  return {on_host.data<float>(), all.row_bytes / 4, static_cast<int>(all.row_bytes / 4)};
}

CudaProgram::CudaProgram(Resources& resources, const Graph& graph, const Capacity& capacity,
                         const CudaProgram* lender)
    : resources_(resources),
      graph_(without_host_experts(graph)),
      capacity_(capacity),
      tasks_(make_tasks(graph_, resources.settings.is_exact)),
      arena_(graph_, tasks_, resources.largest_extent(capacity)),
      weights_(resources.context, graph_, resources.settings.pool,
               lender != nullptr ? &lender->weights_ : nullptr),
      states_(graph_, capacity, weights_),
      step_(resources.context, capacity),
      eager_(*this, std::nullopt),
      fetched_(graph.results.size()),
      drawn_(Memory::on_gpu(capacity.num_outputs * int64_t{sizeof(Token)}, "drawn tokens")),
      drawn_on_host_(Memory::pinned(drawn_.bytes(), "drawn tokens")) {
  if (resources.links) {
    exchanges_.emplace(resources.context, *resources.links, weights_, graph_, capacity.num_tokens);
  }
  int64_t load_bytes = 0;
  for (const Node& node : graph_.nodes) {
    if (const auto* sort = std::get_if<op::SortRoutes>(&node.op)) {
      const int num_experts = graph.type(node.outputs[0]).width;
      counters_.expert_loads.push_back({sort->layer, sort->first_expert, std::vector<int64_t>(num_experts)});
      load_bytes += num_experts * int64_t{sizeof(int64_t)};
    }
  }
  loads_ = Memory::on_gpu(load_bytes, "the experts' loads");
  loads_on_host_ = Memory::pinned(load_bytes, "the experts' loads");
  resources.context.fill(loads_.data(), 0, load_bytes);
  make_stages(graph);
}

void CudaProgram::make_stages(const Graph& whole) {
  StageContext context{graph_,
                       tasks_,
                       resources_.context.queue(),
                       arena_,
                       step_.view(),
                       weights_,
                       states_,
                       resources_.blas,
                       exchanges_ ? &*exchanges_ : nullptr,
                       resources_.settings.is_exact,
                       loads_.data<int64_t>()};
  if (!host_layers(whole).empty()) {
    context.host_layers =
        &host_layers_.emplace(resources_.context, whole, context, resources_.largest_extent(capacity_),
                              resources_.host.value(), resources_.settings.options.host_experts);
    std::ranges::copy(host_layers_->loads(), std::back_inserter(counters_.expert_loads));
  }
  for (const Task& task : tasks_.list) {
    if (auto join = host_layers_ ? host_layers_->join_before(task) : std::nullopt) {
      add_stage(op::Experts::kTraits.name, *std::move(join));
    }
    add_stage(task_name(task), stage_for(task, context));
  }
}

void CudaProgram::add_stage(const std::string& name, Stage stage) {
  if (!resources_.settings.options.profile) return stages_.push_back(std::move(stage));
  stages_.emplace_back(
      [this, stage = std::move(stage), &seconds = counters_.op_seconds[name]](Extent& extent) {
        const auto start = std::chrono::steady_clock::now();
        stage(extent);
        resources_.wait();
        seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
      });
}

// An empty step makes the graph now. One that dispatches is made when a step first says by which method.
std::unique_ptr<Plan> CudaProgram::capture(int num_tokens) {
  auto plan = std::make_unique<CudaPlan>(
      *this, Extent{num_tokens, std::min(num_tokens, capacity_.num_outputs), num_tokens});
  if (!dispatches() && !resources_.settings.options.profile) {
    failing_all_ranks(resources_.settings.ranks, [&] { plan->run({}); });
  }
  return plan;
}

Traffic CudaProgram::launch(Extent extent) {
  for (const Stage& stage : stages_) stage(extent);
  return extent.traffic;
}

// The loads of the host's layers come last.
void CudaProgram::end_step() {
  if (host_layers_) host_layers_->sleep_until_idle();
  resources_.wait();
  auto load = counters_.expert_loads.begin();
  for (std::span counts(loads_on_host_.data<int64_t>(), loads_on_host_.bytes() / sizeof(int64_t));
       !counts.empty(); ++load) {
    std::ranges::copy(counts.first(load->num_tokens.size()), load->num_tokens.begin());
    counts = counts.subspan(load->num_tokens.size());
  }
  if (!host_layers_) return;
  std::ranges::copy(host_layers_->loads(), load);
  counters_.host_experts = host_layers_->counts();
  host_layers_->end_step();
}

void CudaProgram::export_block(int group, int block, std::span<std::byte> bytes) {
  require_block(graph_, capacity_, group, block, bytes.size());
  resources_.context.enter();
  const Memory staged = Memory::pinned(std::ssize(bytes), "a block");
  std::byte* next = staged.data();
  for (const std::span part : states_.parts_of(group, block)) {
    resources_.context.copy(std::exchange(next, next + part.size()), part.data(), std::ssize(part),
                            cudaMemcpyDeviceToHost);
  }
  resources_.wait();
  std::copy_n(staged.data(), bytes.size(), bytes.begin());
}

void CudaProgram::import_block(int group, int block, std::span<const std::byte> bytes) {
  require_block(graph_, capacity_, group, block, bytes.size());
  for (const std::span part : states_.parts_of(group, block)) {
    resources_.context.upload(part.data(), bytes.first(part.size()));
    bytes = bytes.subspan(part.size());
  }
}

}  // namespace moraine::cuda
