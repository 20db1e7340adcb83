#include "device/ascend/program.h"

#include <algorithm>
#include <chrono>

#include "device/ascend/coverage.h"

namespace moraine::ascend {
namespace {

Stage stage_for(const Node& node, Workbench& at) {
  return std::visit(
      [&]<typename Held>(const Held& op) {
        if constexpr (HasStage<Held>) return make_stage(op, node, at);
        return Stage();
      },
      node.op);
}

Value result_named(const Graph& graph, std::string_view name) {
  return graph.results[graph.find_result(name)].value;
}

}  // namespace

// An empty step is all padding. It runs once before the first capture, as HCCL connects when it is first
// used.
AscendPlan::AscendPlan(AscendProgram& program, std::optional<int> size)
    : program_(program), size_(size.value_or(0)) {
  const Step empty{.dispatch_method = program.at_.capacity.method_for(size_)};
  if (!size || program.is_profiled_ ||
      (program.dispatches_ && empty.dispatch_method == DispatchMethod::all2allv)) {
    return;
  }
  program.begin(empty, {}, size_);
  if (program.warmed_up_.insert(empty.dispatch_method).second) program.launch();
  program.wait();
  recording_ = program.at_.queue.record([&] { program.launch(); });
}

// A graph holds one dispatcher. A size just past MC2's capacity has the other, so a step within that runs
// eagerly.
void AscendPlan::start(const Step& step, std::span<const Binding> inputs,
                       std::span<const DrawRequest> /*draws*/) {
  const bool replays = recording_ && (!program_.dispatches_ ||
                                      step.dispatch_method == program_.at_.capacity.method_for(size_));
  program_.begin(step, inputs, replays ? size_ : 0);
  num_tokens_ = step.num_tokens();
  num_outputs_ = step.num_outputs();
  replays ? program_.at_.queue.replay(*recording_) : program_.launch();
}

std::span<const Token> AscendPlan::finish() {
  program_.wait();
  program_.at_.loads.add_step(num_tokens_, num_outputs_);
  program_.counters_.expert_loads = program_.at_.loads.totals();
  return {};
}

RowsView AscendPlan::result(std::string_view name) const {
  const Workbench& at = program_.at_;
  const Value value = result_named(at.graph, name);
  const ValueType& type = at.graph.type(value);
  return {.data = (*at[value]).data,
          .row_bytes = int64_t{type.width} * bytes_of(at.type),
          .num_rows = type.rows == Rows::tokens ? num_tokens_ : num_outputs_,
          .is_on_device = true,
          .value_bytes = bytes_of(at.type)};
}

// Each row has the same index on the host.
ResultRows AscendPlan::fetch(std::string_view name, std::span<const int> rows) {
  Workbench& at = program_.at_;
  const RowsView all = result(name);
  const int width = static_cast<int>(all.row_bytes / all.value_bytes);
  if (rows.empty()) return {nullptr, width, width};
  auto& [pinned, floats] = program_.fetched_[result_named(at.graph, name)];
  program_.context_.enter();
  const int64_t first = rows.front() * all.row_bytes / Queue::kCopyAlignment * Queue::kCopyAlignment;
  const int64_t end = (rows.back() + 1) * all.row_bytes;
  if (end > pinned.bytes()) pinned = Memory::pinned(std::max(end, 2 * pinned.bytes()));
  floats.resize(pinned.bytes() / all.value_bytes);
  at.queue.move(pinned.data() + first, all.data + first, end - first, ACL_MEMCPY_DEVICE_TO_HOST);
  program_.wait();
  program_.pool_.for_each(
      static_cast<int>(rows.size()), [&, &pinned = pinned, &floats = floats](int index, int /*thread*/) {
        const int64_t row = rows[index];
        decode(pinned.data() + row * all.row_bytes, at.type, std::span(floats).subspan(row * width, width));
      });
  return {floats.data(), width, width};
}

AscendProgram::AscendProgram(const Context& context, const DeviceSettings& settings, const Links& links,
                             const Graph& graph, const Capacity& capacity, const AscendProgram* lender)
    : context_(context),
      pool_(settings.pool),
      is_profiled_(settings.options.profile),
      dispatches_(dispatches(graph)),
      at_(context, settings.pool, settings.ranks, links, graph, capacity,
          settings.activations == Element::f16 ? ACL_FLOAT16 : ACL_BF16,
          lender != nullptr ? &lender->at_ : nullptr),
      eager_(*this, std::nullopt) {
  for (const Node& node : graph.nodes) {
    if (!ValueLayout::is_alias(node.op)) stages_.emplace_back(&node, stage_for(node, at_));
  }
}

// A step that was given up may still be using the memory.
AscendProgram::~AscendProgram() {
  try {
    wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): whoever gave it up has said why
  }
}

std::unique_ptr<Plan> AscendProgram::capture(int num_tokens) {
  return failing_all_ranks(at_.ranks, [&] { return std::make_unique<AscendPlan>(*this, num_tokens); });
}

void AscendProgram::wait() {
  context_.enter();
  at_.queue.wait();
}

void AscendProgram::begin(const Step& step, std::span<const Binding> inputs, int size) {
  RunningStep running{&step, bind_inputs(at_.graph, step, inputs), step.num_tokens(), step.num_outputs()};
  const bool keeps_pace =
      dispatches_ && at_.ranks->layout.data > 1 && step.dispatch_method != DispatchMethod::all2allv;
  if (size > 0 || keeps_pace) {
    running.num_tokens = size > 0 ? size : std::max(step.num_tokens(), step.max_tokens_across_dp);
    running.num_outputs = std::min(running.num_tokens, at_.capacity.num_outputs);
  }
  for (int* rows : {&running.num_tokens, &running.num_outputs}) {
    *rows = round_up(*rows, dispatches_ ? at_.ranks->layout.tensor : 1);
  }
  wait();  // in case the step before was given up
  at_.running = running;
  at_.dispatch_method = step.dispatch_method;
  at_.queue.release_temporaries();
  at_.feeds.send();
  at_.caches.start_step();
}

// A replica without rows still has experts that the others need.
void AscendProgram::launch() {
  const bool serves_others = dispatches_ && at_.dispatch_method == DispatchMethod::all2allv;
  for (const auto& [node, stage] : stages_) {
    const bool has_rows = at_.running.padded(at_.graph.type(node->outputs[0]).rows) > 0;
    if (!has_rows && !(serves_others && std::holds_alternative<op::Experts>(node->op))) continue;
    const auto start = std::chrono::steady_clock::now();
    at_.queue.release_temporaries();
    stage();
    if (!is_profiled_) continue;
    wait();
    counters_.op_seconds[traits_of(node->op).name] +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
}

void AscendProgram::export_block(int group, int block, std::span<std::byte> bytes) {
  require_block(at_.graph, at_.capacity, group, block, bytes.size());
  wait();
  at_.caches.export_block(block, bytes);
}

void AscendProgram::import_block(int group, int block, std::span<const std::byte> bytes) {
  require_block(at_.graph, at_.capacity, group, block, bytes.size());
  wait();
  at_.caches.import_block(block, bytes);
}

}  // namespace moraine::ascend
