#include "device/cpu/program.h"

#include <cstdlib>
#include <utility>

#include "device/cpu/stage_list.h"

namespace moraine::cpu {
namespace {

// Address space until it is used. It takes the spans of 128 latent heads to 95,000 positions, and those of 64
// ordinary ones to 230,000.
int64_t shared_scratch_floats(const Graph& graph) {
  const auto holds_latents = [](const CacheSpec& cache) { return !cache.has_values(); };
  return std::ranges::any_of(graph.caches, holds_latents) ? 32 << 20 : 4 << 20;
}

std::string stage_name(std::span<const Node> nodes) {
  std::string name;
  for (const Node& node : nodes) name += (name.empty() ? "" : "+") + std::string(traits_of(node.op).name);
  return name;
}

class PieceOfStage final : public Stage {
 public:
  PieceOfStage(Stage& whole, int index, int count) : whole_(whole), index_(index), count_(count) {
    seconds = whole.seconds;
  }

  int prepare(RunningStep& step) override {
    tasks_ = share({0, whole_.prepare(step)}, index_, count_);
    return tasks_.size();
  }

  void run(const RunningStep& step, int task, float* scratch) const override {
    whole_.run(step, tasks_.begin + task, scratch);
  }

 private:
  Stage& whole_;
  int index_;
  int count_;
  Range tasks_;
};

}  // namespace

// The step runs within start(), and its results are on the host already.
class CpuProgram::CpuPlan final : public Plan {
 public:
  // A plan that is not whole wakes the threads for each stage.
  CpuPlan(CpuProgram& program, bool is_whole, std::vector<StagePtr> stages, std::vector<Buffer> results)
      : program_(program), is_whole_(is_whole), stages_(std::move(stages)), results_(std::move(results)) {}

  void start(const Step& given, std::span<const Binding> inputs,
             std::span<const DrawRequest> /*draws*/) override {
    RunningStep step = begin(given, inputs);
    if (is_whole_) {
      program_.runner_.run(stages_, step);
    } else {
      for (const StagePtr& stage : stages_) program_.runner_.run({&stage, 1}, step);
    }
    if (program_.exchanges_) program_.counters_.dispatch_traffic = program_.exchanges_->dispatch_traffic();
  }

  // A part is all that lies between two attentions, or a piece of one. Attention grows with the square of the
  // tokens, so the number of its pieces grows with them.
  bool run_part(const Step& given, std::span<const Binding> inputs, int part) override {
    constexpr int kTokensPerPiece = 2048;
    RunningStep step = begin(given, inputs);
    const int num_pieces = ceil_div(given.num_tokens(), kTokensPerPiece);
    const auto [layer, turn] = std::div(part, 1 + num_pieces);
    const Range between = program_.stages_before_attention(layer);
    if (turn > 0) {
      const StagePtr piece = std::make_unique<PieceOfStage>(*stages_[between.end], turn - 1, num_pieces);
      program_.runner_.run({&piece, 1}, step);
      return false;
    }
    program_.runner_.run(std::span(stages_).subspan(between.begin, between.size()), step);
    return between.end == std::ssize(stages_);
  }

  std::span<const Token> finish() override { return {}; }

  RowsView result(std::string_view name) const override {
    const Buffer& buffer = results_[program_.graph_.find_result(name)];
    return {buffer.data, buffer.row_bytes, buffer.type.rows == Rows::tokens ? num_tokens_ : num_outputs_,
            true};
  }

  ResultRows fetch(std::string_view name, std::span<const int> /*rows*/) override {
    const Buffer& buffer = results_[program_.graph_.find_result(name)];
    return {buffer.row(0), buffer.float_stride(), buffer.type.width};
  }

 private:
  RunningStep begin(const Step& given, std::span<const Binding> inputs) {
    program_.weights_.begin_step();
    num_tokens_ = given.num_tokens();
    num_outputs_ = given.num_outputs();
    return {given, program_.bind(given, inputs)};
  }

  CpuProgram& program_;
  bool is_whole_;
  std::vector<StagePtr> stages_;
  std::vector<Buffer> results_;
  int num_tokens_ = 0;
  int num_outputs_ = 0;
};

CpuProgram::CpuProgram(const Graph& graph, const Capacity& capacity, const Kernels& kernels,
                       const DeviceSettings& settings, const WeightMapping& mapping, const CpuProgram* lender)
    : graph_(graph),
      capacity_(capacity),
      kernels_(kernels),
      profile_(settings.options.profile),
      weights_(graph, kernels, settings.pool, mapping, lender != nullptr ? &lender->weights_ : nullptr,
               settings.ranks != nullptr ? settings.ranks->rank() : 0),
      cache_(Graph{.caches = weights_.caches()}, capacity, settings.pool),
      states_(graph, capacity),
      stages_(cut_into_stages(graph)),
      activations_(graph, stages_, weights_),
      arena_(activations_.bytes(capacity), "the activations"),
      shared_scratch_(shared_scratch_floats(graph) * sizeof(float), "the stages' scratch"),
      runner_(settings.pool, most_scratch_floats(graph, weights_)),
      exchanges_(settings.ranks != nullptr ? std::make_unique<Exchanges>(*settings.ranks, graph, capacity)
                                           : nullptr),
      eager_(compile(capacity.num_tokens, /*is_whole=*/false)) {}

std::unique_ptr<Plan> CpuProgram::compile(int num_tokens, bool is_whole) {
  Capacity room = capacity_;
  room.num_tokens = num_tokens;
  room.num_outputs = std::min(num_tokens, capacity_.num_outputs);
  const StageContext context{
      graph_,
      kernels_,
      weights_,
      cache_,
      states_,
      activations_.place(arena_.data(), room),
      num_tokens,
      std::span(reinterpret_cast<float*>(shared_scratch_.data()), shared_scratch_floats(graph_)),
      exchanges_.get(),
      counters_.expert_loads};
  std::vector<StagePtr> stages;
  for (const Range range : stages_) {
    const std::span nodes = std::span(graph_.nodes).subspan(range.begin, range.size());
    stages.push_back(stage_for(nodes, context));
    if (profile_) stages.back()->seconds = &counters_.op_seconds[stage_name(nodes)];
  }
  std::vector<Buffer> results;
  results.reserve(graph_.results.size());
  for (const Result& result : graph_.results) results.push_back(context[result.value]);
  return std::make_unique<CpuPlan>(*this, is_whole, std::move(stages), std::move(results));
}

Range CpuProgram::stages_before_attention(int layer) const {
  Range between;
  for (; between.end < std::ssize(stages_); ++between.end) {
    if (!std::holds_alternative<op::EncoderAttention>(graph_.nodes[stages_[between.end].begin].op)) continue;
    if (layer-- == 0) break;
    between.begin = between.end + 1;
  }
  return between;
}

// A result of an earlier step is copied, since plans lay the arena out each in its own way.
BoundInputs CpuProgram::bind(const Step& step, std::span<const Binding> bindings) {
  BoundInputs inputs = bind_inputs(graph_, step, bindings);
  for (InputId id = 0; id < kMaxInputs; ++id) {
    RowsView& rows = inputs[id].rows;
    if (!rows.is_on_device) continue;
    copied_inputs_[id].assign(rows.data, rows.data + rows.num_rows * rows.row_bytes);
    rows.data = copied_inputs_[id].data();
  }
  return inputs;
}

void CpuProgram::export_block(int group, int block, std::span<std::byte> bytes) {
  require_block(graph_, capacity_, group, block, bytes.size());
  group == states_.group() ? states_.export_block(block, bytes) : cache_.export_block(group, block, bytes);
}

void CpuProgram::import_block(int group, int block, std::span<const std::byte> bytes) {
  require_block(graph_, capacity_, group, block, bytes.size());
  group == states_.group() ? states_.import_block(block, bytes) : cache_.import_block(group, block, bytes);
}

}  // namespace moraine::cpu
