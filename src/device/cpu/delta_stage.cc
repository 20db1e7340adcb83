#include <cmath>

#include "device/cpu/logistic.h"
#include "device/cpu/stage.h"

namespace moraine::cpu {
namespace {

constexpr int kTokensPerRun = 16;

int64_t floats_per_token(const StateSpec& spec) { return spec.key_dim + DeltaToken::scratch_floats(spec); }

// A task takes one value head through the tokens of one sequence. A token reads the state where the one
// before left it, and writes it to its slot if it has one, else to the scratch. So saving a state copies
// nothing.
class DeltaStage final : public Stage {
 public:
  DeltaStage(const Node& node, const StageContext& context)
      : op_(std::get<op::GatedDelta>(node.op)),
        spec_(context.graph.states[op_.state]),
        kernels_(context.kernels),
        states_(context.states),
        projected_(context[node.inputs[0]]),
        head_gates_(context[node.inputs[1]]),
        outputs_(context[node.outputs[0]]),
        taps_(context.weights.vector(op_.taps)),
        log_rates_(context.weights.vector(op_.log_rates)),
        step_biases_(context.weights.vector(op_.step_biases)),
        norm_(context.weights.norm(op_.norm)) {
    starts_.reserve(context.num_tokens);
    savers_.reserve(context.num_tokens);
  }

  int prepare(RunningStep& step) override {
    const BlockTables& tables = step.caches[states_.group()];
    savers_.clear();
    for (int token = 0; token < step.num_rows(Rows::tokens); ++token) {
      if (tables.slots[token] != BlockTables::kNone) savers_.emplace_back(tables.slots[token], token);
    }
    std::ranges::sort(savers_);
    starts_.clear();
    for (int i = 0; i < std::ssize(step.sequences); ++i) {
      starts_.push_back(start_of(step.sequences[i], *tables.table_of(i)));
    }
    return static_cast<int>(step.sequences.size()) * spec_.num_heads;
  }

  // Heads are the outer loop: they cost the same, so equal shares of the tasks are equal shares of the work.
  void run(const RunningStep& step, int task, float* scratch) const override {
    const auto [head, index] = std::div(task, static_cast<int>(step.sequences.size()));
    const int64_t head_size = head_floats(spec_);
    const int key_width = op_.num_key_heads * spec_.key_dim;
    const int query = head / (spec_.num_heads / op_.num_key_heads) * spec_.key_dim;
    const int value = head * spec_.value_dim;
    const int num_channels = 2 * key_width + outputs_.type.width;
    const DeltaHead delta_head{.spec = spec_,
                               .columns = {query, key_width + query, 2 * key_width + value},
                               .taps = {taps_, num_channels},
                               .norm = norm_,
                               .has_sigmoid_gates = op_.has_sigmoid_gates};
    if (starts_[index] == nullptr) std::fill_n(scratch, head_size, 0.0F);
    const float* state = starts_[index] == nullptr ? scratch : starts_[index] + head * head_size;

    std::array<DeltaToken, kTokensPerRun> tokens;
    const Range rows = step.sequences[index];
    for (int row = rows.begin; row < rows.end; ++row) {
      const int place = (row - rows.begin) % kTokensPerRun;
      const int slot = step.caches[states_.group()].slots[row];
      float* decays = scratch + head_size + place * floats_per_token(spec_);
      find_decays(head_gates_.row(row) + spec_.num_heads, head, decays);
      tokens[place] = {.projected = projected_.row(row),
                       .gates = projected_.row(row) + num_channels + value,
                       .decays = decays,
                       .strength = sigmoid(head_gates_.row(row)[head]),
                       .before = state,
                       .after = slot < 0 ? scratch : states_.layer(slot, op_.state) + head * head_size,
                       .output = outputs_.row(row) + value,
                       .scratch = decays + spec_.key_dim};
      state = tokens[place].after;
      if (place + 1 == kTokensPerRun || row + 1 == rows.end) {
        kernels_.advance_delta(delta_head, std::span(tokens).first(place + 1));
      }
    }
  }

 private:
  void find_decays(const float* steps, int head, float* decays) const {
    const int count = op_.decays_per_head();
    const float rate = std::exp(log_rates_[head]);
    kernels_.add_scaled(steps + head * count, step_biases_ + head * count, 1, count, decays);
    if (op_.least_log_decay) {
      kernels_.squash(decays, {.slope = rate, .height = *op_.least_log_decay}, count, decays);
      kernels_.sampling.exponentiate(decays, 0, 1, count, decays);
    } else {
      for (float& a : std::span(decays, count)) a = std::exp(-rate * softplus(a));
    }
    std::fill(decays + count, decays + spec_.key_dim, decays[0]);
  }

  // Null for zeros. A slot that another sequence will overwrite is copied first.
  const float* start_of(Range rows, int slot) const {
    if (slot == BlockTables::kNone) return nullptr;
    const float* state = states_.layer(slot, op_.state);
    const auto saver = std::ranges::lower_bound(savers_, std::pair(slot, 0));
    if (saver == savers_.end() || saver->first != slot || rows.contains(saver->second)) {
      return state;
    }
    std::copy_n(state, spec_.num_heads * head_floats(spec_), states_.spare(slot));
    return states_.spare(slot);
  }

  const op::GatedDelta& op_;
  const StateSpec& spec_;
  const Kernels& kernels_;
  const StateStore& states_;
  Buffer projected_;
  Buffer head_gates_;
  Buffer outputs_;
  const float* taps_;
  const float* log_rates_;
  const float* step_biases_;
  NormWeights norm_;

  // Of this step.
  std::vector<std::pair<int, int>> savers_;  // slots, each with a token that saves into it
  std::vector<const float*> starts_;         // for each sequence
};

}  // namespace

StagePtr make_stage(const op::GatedDelta& /*op*/, const Node& node, const StageContext& context) {
  return std::make_unique<DeltaStage>(node, context);
}

int64_t scratch_floats(const op::GatedDelta& op, const Node& /*node*/, const Graph& graph) {
  const StateSpec& spec = graph.states[op.state];
  return head_floats(spec) + kTokensPerRun * floats_per_token(spec);
}

}  // namespace moraine::cpu
