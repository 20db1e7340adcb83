#include "device/cpu/cpu_device.h"

#include "device/cpu/exchange_stage.h"
#include "device/cpu/stage_runner.h"

namespace moraine {
namespace cpu {
namespace {

// For an op that does not work row by row.
struct OwnStage {
  std::unique_ptr<Stage> (*make)(const Node&, const StageContext&);
  int64_t (*scratch_floats)(const Graph&, const Node&) = nullptr;
};

std::optional<OwnStage> own_stage_of(const Op& op) {
  if (holds_alternative<op::Linear>(op) || holds_alternative<op::GroupedLinear>(op)) {
    return {{make_product_stage}};
  }
  if (holds_alternative<op::HeadLinear>(op)) return {{make_head_product_stage, head_product_scratch_floats}};
  if (holds_alternative<op::Attention>(op)) return {{make_attention_stage, attention_scratch_floats}};
  if (holds_alternative<op::LatentAttention>(op)) {
    return {{make_latent_attention_stage, latent_attention_scratch_floats}};
  }
  if (holds_alternative<op::EncoderAttention>(op)) {
    return {{make_encoder_attention_stage, encoder_attention_scratch_floats}};
  }
  if (holds_alternative<op::GatedDelta>(op)) return {{make_delta_stage, delta_scratch_floats}};
  if (holds_alternative<op::Dispatch>(op)) return {{make_dispatch_stage}};
  if (is_exchange(op)) return {{make_exchange_stage}};
  return std::nullopt;
}

// The most that any task of the graph needs.
int64_t scratch_floats(const Graph& graph) {
  int64_t floats = 0;
  for (const Node& node : graph.nodes) {
    const std::optional<OwnStage> own = own_stage_of(node.op);
    if (own && own->scratch_floats != nullptr) floats = std::max(floats, own->scratch_floats(graph, node));
  }
  for (const ValueType& type : graph.values) {
    floats = std::max<int64_t>(floats, 2 * type.width);  // for row ops
  }
  return floats;
}

// Address space until it is used. It takes the spans of 128 latent heads to 95,000 positions, and those of 64
// ordinary ones to 230,000.
int64_t shared_scratch_floats(const Graph& graph) {
  const auto holds_latents = [](const CacheSpec& cache) { return cache.latent_rank.has_value(); };
  return std::ranges::any_of(graph.caches, holds_latents) ? 32 << 20 : 4 << 20;
}

std::vector<Range> cut_into_stages(const Graph& graph) {
  const auto fuses = [&](const Node& a, const Node& b) {
    return !own_stage_of(a.op) && !own_stage_of(b.op) &&
           graph.type(a.outputs[0]).rows == graph.type(b.outputs[0]).rows;
  };
  std::vector<Range> stages;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (node == 0 || !fuses(graph.nodes[node - 1], graph.nodes[node])) stages.push_back({node, node});
    ++stages.back().end;
  }
  return stages;
}

std::string stage_name(std::span<const Node> nodes) {
  std::string name;
  for (const Node& node : nodes) name += (name.empty() ? "" : "+") + std::string(name_of(node.op));
  return name;
}

enum class Launch { stage_by_stage, whole };

class CpuPlan final : public Plan {
 public:
  CpuPlan(StageRunner& runner, Launch launch, std::vector<std::unique_ptr<Stage>> stages,
          std::vector<ResultRows> results)
      : runner_(runner), launch_(launch), stages_(std::move(stages)), results_(std::move(results)) {}

  std::span<const ResultRows> run(const Step& given) override {
    Step step = given;
    if (launch_ == Launch::whole) {
      runner_.run(stages_, step);
    } else {
      for (const auto& stage : stages_) runner_.run({&stage, 1}, step);
    }
    return results_;
  }

 private:
  StageRunner& runner_;
  Launch launch_;
  std::vector<std::unique_ptr<Stage>> stages_;
  std::vector<ResultRows> results_;
};

class CpuProgram final : public Program {
 public:
  CpuProgram(const Graph& graph, const Capacity& capacity, const Kernels& kernels, ThreadPool& pool,
             bool profile, const Ranks* ranks, const WeightStore* lender = nullptr)
      : graph_(graph),
        capacity_(capacity),
        kernels_(kernels),
        pool_(pool),
        profile_(profile),
        ranks_(ranks),
        cache_(graph, capacity, pool),
        states_(graph, capacity),
        weights_(graph, kernels, pool, lender),
        stages_(cut_into_stages(graph)),
        layout_(graph, stages_, weights_),
        arena_(layout_.bytes(capacity), "the activations"),
        shared_scratch_(shared_scratch_floats(graph) * sizeof(float), "the stages' scratch"),
        runner_(pool, scratch_floats(graph)),
        exchanges_(ranks != nullptr ? std::make_unique<Exchanges>(*ranks, graph, capacity) : nullptr),
        eager_(compile(capacity.num_tokens, Launch::stage_by_stage)) {}

  Plan& eager() override { return *eager_; }
  std::unique_ptr<Plan> capture(int num_tokens) override { return compile(num_tokens, Launch::whole); }
  std::unique_ptr<Program> load_beside(const Graph& graph) override {
    return std::make_unique<CpuProgram>(graph, capacity_, kernels_, pool_, profile_, ranks_, &weights_);
  }
  std::span<const ExpertLoad> expert_loads() const override { return expert_loads_; }
  Traffic dispatch_traffic() const override {
    return exchanges_ ? exchanges_->dispatch_traffic() : Traffic();
  }
  std::map<std::string, double> op_seconds() const override { return op_seconds_; }

 private:
  std::unique_ptr<Plan> compile(int num_tokens, Launch launch) {
    Capacity room = capacity_;
    room.num_tokens = num_tokens;
    room.num_outputs = std::min(num_tokens, capacity_.num_outputs);
    const StageContext context{
        graph_,
        kernels_,
        weights_,
        cache_,
        states_,
        layout_.place(arena_.data(), room),
        num_tokens,
        std::span(reinterpret_cast<float*>(shared_scratch_.data()), shared_scratch_floats(graph_)),
        exchanges_.get(),
        expert_loads_};
    std::vector<std::unique_ptr<Stage>> stages;
    for (const Range range : stages_) {
      const std::span nodes = std::span(graph_.nodes).subspan(range.begin, range.size());
      const std::optional<OwnStage> own = own_stage_of(nodes[0].op);
      stages.push_back(own ? own->make(nodes[0], context) : make_row_stage(nodes, context));
      if (profile_) stages.back()->seconds = &op_seconds_[stage_name(nodes)];
    }
    std::vector<ResultRows> results;
    for (const Value result : graph_.results) {
      const Buffer& buffer = context[result];
      results.push_back({buffer.row(0), buffer.float_stride(), buffer.type.width});
    }
    return std::make_unique<CpuPlan>(runner_, launch, std::move(stages), std::move(results));
  }

  const Graph& graph_;
  Capacity capacity_;
  const Kernels& kernels_;
  ThreadPool& pool_;
  bool profile_;
  const Ranks* ranks_;
  std::map<std::string, double> op_seconds_;
  std::vector<ExpertLoad> expert_loads_;

  KvCache cache_;
  StateStore states_;
  WeightStore weights_;
  std::vector<Range> stages_;
  ArenaLayout layout_;
  Pages arena_;
  Pages shared_scratch_;
  StageRunner runner_;
  std::unique_ptr<Exchanges> exchanges_;
  std::unique_ptr<Plan> eager_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Program> CpuDevice::load(const Graph& graph, const Capacity& capacity) {
  return std::make_unique<cpu::CpuProgram>(graph, capacity, kernels_, pool_, profile_, ranks_);
}

}  // namespace moraine
