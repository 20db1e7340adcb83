#include "graph/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "checkpoint/rotation.h"
#include "graph/scalar.h"

namespace moraine {
namespace {

using namespace scalar;

// A quantized row, or one of codes, holds its integers, then its scale. A row of routes or groups holds
// expert and weight.
using Tensor = std::vector<Row>;

class Interpreter final : public Plan {
 public:
  using Cache = std::map<std::pair<CacheId, int>, Entry>;  // by layer and slot
  using States = std::map<std::pair<StateId, int>, DeltaState>;

  Interpreter(const Graph& graph, const Capacity& capacity, Cache& cache, States& states)
      : graph_(graph), capacity_(capacity), cache_(cache), states_(states) {}

  std::span<const ResultRows> run(const Step& step) override {
    step_ = &step;
    values_.clear();
    states_before_ = states_;
    for (const Node& node : graph_.nodes) {
      node_ = &node;
      const ValueType& type = graph_.type(node.outputs[0]);
      Tensor& output = values_[node.outputs[0]];
      for (int row = 0; row < step.num_rows(type.rows) * type.copies; ++row) {
        output.push_back(std::visit([&](const auto& op) { return compute(op, row); }, node.op));
      }
    }
    flat_results_.clear();
    results_.clear();
    for (const Value result : graph_.results) {
      Row& flat = flat_results_.emplace_back();
      for (const Row& row : values_[result]) flat.insert(flat.end(), row.begin(), row.end());
      results_.push_back({flat.data(), graph_.type(result).width, graph_.type(result).width});
    }
    return results_;
  }

 private:
  const Tensor& input(int index) const { return values_.at(node_->inputs[index]); }
  int output_copies() const { return graph_.type(node_->outputs[0]).copies; }

  // The row of the first input that output `row` is made from, when an op makes copies of tokens.
  const Row& source(int row) const {
    return input(0)[graph_.type(node_->inputs[0]).copies == 1 ? row / output_copies() : row];
  }
  int expert(int row) const { return static_cast<int>(input(1)[row][0]); }

  Row compute(const op::Input& /*op*/, int row) const {
    const int width = graph_.type(node_->outputs[0]).width;
    const auto values = step_->input.subspan(row * width, width);
    return {values.begin(), values.end()};
  }

  Row compute(const op::Embed& op, int row) const {
    const Matrix& table = graph_.matrices[op.table];
    const Token token = step_->tokens[row] - op.first_token;
    if (token < 0 || token >= table.outputs) return Row(table.inputs);
    Row embedding = dequantize(table.read({token, token + 1}), table.format, table.inputs);
    if (table.format.input.rotate) rotate_blocks(embedding);
    return embedding;
  }

  Row compute(const op::AddGridEmbedding& op, int row) const {
    const Matrix& table = graph_.matrices[op.table];
    const auto nearness = [&](int axis, int line) {
      const double last = std::max(step_->rope_position(step_->sequence_of(row).rows.end - 1, axis), 1);
      return std::max(1 - std::abs(step_->rope_position(row, axis) * (op.side - 1) / last - line), 0.0);
    };
    Row x = input(0)[row];
    for (int cell = 0; cell < op.side * op.side; ++cell) {
      const double weight = nearness(1, cell / op.side) * nearness(2, cell % op.side);
      if (weight == 0) continue;
      const Row embedding = dequantize(table.read({cell, cell + 1}), table.format, table.inputs);
      for (size_t i = 0; i < x.size(); ++i) x[i] += weight * embedding[i];
    }
    return x;
  }

  Row compute(const op::PictureRows& op, int row) const {
    Row x = input(0)[row];
    if (const float* picture = step_->picture_row(row)) {
      for (size_t i = 0; i < x.size(); ++i) x[i] = (op.adds ? x[i] : 0) + picture[op.first_column + i];
    }
    return x;
  }

  Row compute(const op::Scale& op, int row) const {
    Row x = input(0)[row];
    for (float& value : x) value *= op.factor;
    return x;
  }

  Row compute(const op::Add& /*op*/, int row) const {
    Row x = input(0)[row];
    std::ranges::transform(x, input(1)[row], x.begin(), std::plus());
    return x;
  }

  Row compute(const op::AddNorm& op, int row) {
    Row x = input(0)[row];
    if (node_->inputs.size() == 2) {
      std::ranges::transform(x, input(1)[row], x.begin(), std::plus());
      values_[node_->outputs[1]].push_back(x);
    }
    return normed(x, op.norm);
  }

  Row compute(const op::RoundRows& op, int row) const { return rounded(input(0)[row], op.rounding); }

  Row compute(const op::Quantize& op, int row) const {
    if (graph_.type(node_->inputs[0]).kind == ValueType::Kind::codes) return source(row);
    const MatrixId matrix = op.matrices[node_->inputs.size() == 2 ? expert(row) : 0];
    return quantized(source(row), graph_.matrices[matrix]);
  }

  Row compute(const op::Linear& op, int row) const {
    return product(input(0)[row], graph_.matrices[op.matrix]);
  }

  Row compute(const op::HeadLinear& op, int row) const {
    const std::vector<Row> heads = split(input(0)[row], input(0)[row].size() / op.matrices.size());
    Row y;
    for (size_t head = 0; head < heads.size(); ++head) {
      y = joined(std::move(y), product(heads[head], graph_.matrices[op.matrices[head]]));
    }
    return y;
  }

  Row compute(const op::Concat& /*op*/, int row) const {
    Row whole;
    for (const Value part : node_->inputs) {
      std::ranges::copy(values_.at(part)[row], std::back_inserter(whole));
    }
    return whole;
  }

  Row compute(const op::PickColumns& op, int row) const {
    const auto x = input(0)[row].begin();
    Row y;
    for (const Range range : op.columns) y.insert(y.end(), x + range.begin, x + range.end);
    return y;
  }

  Row compute(const op::SigmoidMul& /*op*/, int row) const {
    Row x = input(0)[row];
    const Row& gates = input(1)[row];
    for (size_t i = 0; i < x.size(); ++i) x[i] *= sigmoid(gates[i % gates.size()]);
    return x;
  }

  Row compute(const op::Gelu& op, int row) const {
    Row x = input(0)[row];
    for (float& value : x) value = gelu(value, op);
    return x;
  }

  Row compute(const op::SiluMul& /*op*/, int row) const {
    const Row& x = input(0)[row];
    Row y(x.size() / 2);
    for (size_t i = 0; i < y.size(); ++i) y[i] = x[i] / (1 + std::exp(-double{x[i]})) * x[y.size() + i];
    return y;
  }

  Row compute(const op::RopeAngles& op, int row) const {
    Row angles(2 * op.frequencies.size());
    for (size_t i = 0; i < op.frequencies.size(); ++i) {
      const int position = op.axes.empty() ? step_->positions[row] : step_->rope_position(row, op.axes[i]);
      const double angle = static_cast<float>(position) * op.frequencies[i];
      angles[i] = std::cos(angle) * op.amplitude;
      angles[op.frequencies.size() + i] = std::sin(angle) * op.amplitude;
    }
    return angles;
  }

  Row cached(const CacheSpec& spec, CacheQuantization CacheSpec::Scales::* side, Row x) const {
    const CacheSpec::Scales* scales = spec.scales(capacity_.cache_element);
    return as_cached(std::move(x), spec.element(capacity_.cache_element),
                     scales != nullptr ? &(scales->*side) : nullptr);
  }

  Row compute(const op::RopeCache& op, int row) {
    const CacheSpec& spec = graph_.caches[op.cache];
    const auto rotated_heads = [&](const Row& heads, const std::optional<Norm>& norm) {
      Row y;
      for (const Row& head : split(heads, spec.head_dim)) {
        y = joined(std::move(y), rotated(norm ? normed(head, *norm) : head, input(1)[row]));
      }
      return y;
    };
    const Row& qkv = input(0)[row];
    const auto values = qkv.end() - spec.width();
    const auto keys = values - spec.width();
    cache_[{op.cache, step_->slots[row]}] = {
        cached(spec, &CacheSpec::Scales::keys, rotated_heads({keys, values}, op.key_norm)),
        cached(spec, &CacheSpec::Scales::values, {values, qkv.end()})};
    return rotated_heads({qkv.begin(), keys}, op.query_norm);
  }

  std::vector<const Entry*> visible_entries(CacheId cache, std::optional<int> window, int row) const {
    const StepSequence& sequence = step_->sequence_of(row);
    const int end = step_->positions[row] + 1;
    const int block_size = capacity_.block_size;
    std::vector<const Entry*> entries;
    for (int at = std::max(0, end - window.value_or(end)); at < end; ++at) {
      entries.push_back(&cache_.at({cache, sequence.blocks[at / block_size] * block_size + at % block_size}));
    }
    return entries;
  }

  Row compute(const op::Attention& op, int row) const {
    const CacheSpec& spec = graph_.caches[op.cache];
    const std::vector<const Entry*> entries = visible_entries(op.cache, op.window, row);
    const std::vector<Row> queries = split(input(0)[row], spec.head_dim);
    Row y;
    for (size_t head = 0; head < queries.size(); ++head) {
      const size_t offset = head / (queries.size() / spec.num_heads) * spec.head_dim;
      y = joined(std::move(y), attended(queries[head], op.scale, entries, offset, spec.head_dim));
    }
    return y;
  }

  Row compute(const op::LatentCache& op, int row) {
    const Row& angles = input(2)[row];
    const auto rotated_end = [&](const Row& x) {
      const Row end(x.end() - std::ssize(angles), x.end());
      return rotated(op.interleaved ? deinterleaved(end) : end, angles);
    };
    const Row& compressed = input(1)[row];
    const Row latent = normed({compressed.begin(), compressed.end() - std::ssize(angles)}, op.norm);
    const Row key =
        cached(graph_.caches[op.cache], &CacheSpec::Scales::keys, joined(latent, rotated_end(compressed)));
    cache_[{op.cache, step_->slots[row]}] = {key, key};
    Row y;
    for (const Row& head : split(input(0)[row], input(0)[row].size() / op.num_heads)) {
      y = joined(std::move(y), rotated_end(head));
    }
    return y;
  }

  Row compute(const op::LatentAttention& op, int row) const {
    const CacheSpec& spec = graph_.caches[op.cache];
    const int rank = *spec.latent_rank;
    const std::vector<const Entry*> entries = visible_entries(op.cache, std::nullopt, row);
    const std::vector<Row> queries = split(input(0)[row], rank);
    const std::vector<Row> rotary = split(input(1)[row], spec.head_dim - rank);
    Row y;
    for (size_t head = 0; head < queries.size(); ++head) {
      y = joined(std::move(y), attended(joined(queries[head], rotary[head]), op.scale, entries, 0, rank));
    }
    return y;
  }

  Row compute(const op::EncoderAttention& op, int row) {
    const int head_dim = graph_.type(node_->inputs[1]).width;
    const auto thirds = [&](int at) { return split(input(0)[at], input(0)[at].size() / 3); };
    const Range rows = step_->sequence_of(row).rows;
    if (row == rows.begin) {
      encoder_entries_.clear();
      for (int at = rows.begin; at < rows.end; ++at) {
        Entry& entry = encoder_entries_.emplace_back(Entry{.values = thirds(at)[2]});
        for (const Row& key : split(thirds(at)[1], head_dim)) {
          entry.keys = joined(std::move(entry.keys), rotated(key, input(1)[at]));
        }
      }
    }
    std::vector<const Entry*> entries(encoder_entries_.size());
    std::iota(entries.begin(), entries.end(), encoder_entries_.data());
    Row y;
    for (const Row& query : split(thirds(row)[0], head_dim)) {
      const Row head = attended(rotated(query, input(1)[row]), op.scale, entries, y.size(), head_dim);
      y = joined(std::move(y), head);
    }
    return y;
  }

  Row compute(const op::GatedDelta& op, int row) {
    const StepSequence& sequence = step_->sequence_of(row);
    if (row == sequence.rows.begin) running_state_ = states_before_[{op.state, sequence.state}];
    Row y = delta_step(input(0)[row], input(1)[row], op, graph_.states[op.state], running_state_);
    if (const int slot = step_->state_save(row); slot >= 0) states_[{op.state, slot}] = running_state_;
    return y;
  }

  Row compute(const op::Route& op, int row) const {
    const auto [expert, weight] = routed(source(row), op)[row % op.top_k];
    return {static_cast<float>(expert), weight};
  }

  Row compute(const op::Dispatch& /*op*/, int row) const { return input(0)[row]; }

  Row compute(const op::GroupedLinear& op, int row) const {
    return product(source(row), graph_.matrices[op.matrices[expert(row)]]);
  }

  Row compute(const op::Combine& /*op*/, int row) const {
    const int copies = graph_.type(node_->inputs[0]).copies;
    Row y(graph_.type(node_->outputs[0]).width);
    for (int copy = row * copies; copy < (row + 1) * copies; ++copy) {
      for (size_t i = 0; i < y.size(); ++i) y[i] += input(1)[copy][1] * input(0)[copy][i];
    }
    return y;
  }

  Row compute(const op::SelectOutputs& /*op*/, int row) const { return input(0)[step_->output_rows[row]]; }

  Row compute(const op::MergeRows& op, int row) const {
    Row y;
    for (int i = 0; i < op.count; ++i) y = joined(std::move(y), input(0)[step_->output_rows[row] + i]);
    return y;
  }

  static Row compute(const op::Exchange& /*op*/, int /*row*/) {
    throw std::logic_error("the reference device is a single rank");
  }

  const Graph& graph_;
  Capacity capacity_;
  Cache& cache_;
  States& states_;

  const Step* step_ = nullptr;
  const Node* node_ = nullptr;
  States states_before_;
  DeltaState running_state_;
  std::vector<Entry> encoder_entries_;  // of the current sequence
  std::map<Value, Tensor> values_;
  std::vector<Row> flat_results_;
  std::vector<ResultRows> results_;
};

class ReferenceProgram final : public Program {
 public:
  ReferenceProgram(const Graph& graph, const Capacity& capacity)
      : capacity_(capacity), interpreter_(graph, capacity, cache_, states_) {}

  Plan& eager() override { return interpreter_; }
  std::unique_ptr<Plan> capture(int /*num_tokens*/) override {
    return std::make_unique<Interpreter>(interpreter_);
  }
  std::unique_ptr<Program> load_beside(const Graph& graph) override {
    return std::make_unique<ReferenceProgram>(graph, capacity_);
  }

 private:
  Capacity capacity_;
  Interpreter::Cache cache_;
  Interpreter::States states_;
  Interpreter interpreter_;
};

}  // namespace

std::unique_ptr<Program> ReferenceDevice::load(const Graph& graph, const Capacity& capacity) {
  return std::make_unique<ReferenceProgram>(graph, capacity);
}

}  // namespace moraine
