#include "graph/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

#include "base/floats.h"
#include "checkpoint/rotation.h"

namespace moraine {
namespace {

// A quantized row, or one of codes, holds its integers, then its scale. A row of routes or groups holds
// expert and weight.
using Row = std::vector<float>;
using Tensor = std::vector<Row>;

Row normed(Row x, const Norm& norm) {
  double squares = 0;
  for (const double value : x) squares += value * value;
  const double factor = 1 / std::sqrt(squares / x.size() + norm.epsilon);
  const Row gain = norm.gain.read();
  const Row bias = norm.bias ? norm.bias->read() : Row(x.size());
  for (size_t i = 0; i < x.size(); ++i) x[i] = x[i] * factor * gain[i] + bias[i];
  return x;
}

float round_to_int8(float x) { return std::clamp(std::nearbyint(x), -128.0F, 127.0F); }

Row rounded(Row x, const InputQuantization& input) {
  if (input.rotate) rotate_blocks(x);
  float row_scale = 1;
  if (input.kind == InputQuantization::Kind::fixed) {
    for (float& value : x) value = round_to_int8(value / input.scale + input.offset);
  } else {
    row_scale = std::abs(std::ranges::max(x, {}, [](float value) { return std::abs(value); })) / 127;
    for (float& value : x) value = row_scale == 0 ? 0 : round_to_int8(value / row_scale);
  }
  x.push_back(row_scale);
  return x;
}

Row quantized(Row x, const Matrix& matrix) {
  const InputQuantization& input = matrix.format.input;
  if (input.kind == InputQuantization::Kind::none) return x;  // a float expert among integer ones
  if (matrix.input_multipliers) {
    std::ranges::transform(x, matrix.input_multipliers->read(), x.begin(), std::multiplies());
  }
  return rounded(std::move(x), input);
}

Row product(const Row& x, const Matrix& matrix) {
  const MatrixRows rows = matrix.read({0, matrix.outputs});
  const Row weights = dequantize(rows, matrix.format, matrix.inputs);
  Row y(matrix.outputs);
  for (int n = 0; n < matrix.outputs; ++n) {
    double sum = rows.sum_bias.empty() ? 0 : static_cast<double>(rows.sum_bias[n]) * rows.scales[n];
    for (int k = 0; k < matrix.inputs; ++k) sum += double{x[k]} * weights[n * matrix.inputs + k];
    if (matrix.format.input.kind != InputQuantization::Kind::none) sum *= x.back();
    y[n] = sum + (rows.bias.empty() ? 0 : rows.bias[n]);
  }
  return y;
}

std::vector<double> softmax(std::vector<double> x) {
  const double largest = std::ranges::max(x);
  for (double& value : x) value = std::exp(value - largest);
  const double total = std::accumulate(x.begin(), x.end(), 0.0);
  for (double& value : x) value /= total;
  return x;
}

Row rotated(const Row& heads, const Row& angles, const std::optional<Norm>& norm) {
  const size_t half = angles.size() / 2;
  Row result;
  for (auto begin = heads.begin(); begin != heads.end(); begin += std::ssize(angles)) {
    Row head(begin, begin + std::ssize(angles));
    if (norm) head = normed(head, *norm);
    for (size_t i = 0; i < half; ++i) {
      result.push_back(head[i] * angles[i] - head[half + i] * angles[half + i]);
    }
    for (size_t i = 0; i < half; ++i) {
      result.push_back(head[half + i] * angles[i] + head[i] * angles[half + i]);
    }
  }
  return result;
}

// What a cache gives back for `x`.
Row as_cached(Row x, Element element, const CacheQuantization* int8) {
  if (int8 != nullptr) {
    const Row scale = int8->scale.read();
    const Row offset = int8->offset.read();
    for (size_t i = 0; i < x.size(); ++i) {
      x[i] = (round_to_int8(x[i] / scale[i] + offset[i]) - offset[i]) * scale[i];
    }
  } else if (element == Element::bf16) {
    for (float& value : x) value = static_cast<float>(BFloat16(value));
  } else if (element == Element::f16) {
    for (float& value : x) {
      value = static_cast<float>(Float16(std::clamp(value, -Float16::kMax, Float16::kMax)));
    }
  }
  return x;
}

class Interpreter final : public Plan {
 public:
  struct Entry {
    Row keys;
    Row values;
  };
  using Cache = std::map<std::pair<CacheId, int>, Entry>;  // by layer and slot

  Interpreter(const Graph& graph, const Capacity& capacity, Cache& cache)
      : graph_(graph), capacity_(capacity), cache_(cache) {}

  std::span<const ResultRows> run(const Step& step) override {
    step_ = &step;
    values_.clear();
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

  Row compute(const op::Scale& op, int row) const {
    Row x = input(0)[row];
    for (float& value : x) value *= op.factor;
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

  Row compute(const op::Concat& /*op*/, int row) const {
    Row whole;
    for (const Value part : node_->inputs) {
      std::ranges::copy(values_.at(part)[row], std::back_inserter(whole));
    }
    return whole;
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
      const double angle = static_cast<float>(step_->positions[row]) * op.frequencies[i];
      angles[i] = std::cos(angle) * op.amplitude;
      angles[op.frequencies.size() + i] = std::sin(angle) * op.amplitude;
    }
    return angles;
  }

  Row compute(const op::RopeCache& op, int row) {
    const CacheSpec& spec = graph_.caches[op.cache];
    const Row& qkv = input(0)[row];
    const Row& angles = input(1)[row];
    const auto values = qkv.end() - spec.width();
    const auto keys = values - spec.width();
    cache_[{op.cache, step_->slots[row]}] = {
        as_cached(rotated({keys, values}, angles, op.key_norm), capacity_.cache_element,
                  spec.int8 ? &spec.int8->keys : nullptr),
        as_cached({values, qkv.end()}, capacity_.cache_element, spec.int8 ? &spec.int8->values : nullptr)};
    return rotated({qkv.begin(), keys}, angles, op.query_norm);
  }

  std::vector<const Entry*> visible_entries(const op::Attention& op, int row) const {
    const auto& sequence =
        *std::ranges::find_if(step_->sequences, [&](const auto& s) { return row < s.rows.end; });
    const int end = step_->positions[row] + 1;
    const int block_size = capacity_.block_size;
    std::vector<const Entry*> entries;
    for (int at = std::max(0, end - op.window.value_or(end)); at < end; ++at) {
      entries.push_back(
          &cache_.at({op.cache, sequence.blocks[at / block_size] * block_size + at % block_size}));
    }
    return entries;
  }

  Row compute(const op::Attention& op, int row) const {
    const Row& queries = input(0)[row];
    const std::vector<const Entry*> entries = visible_entries(op, row);
    const int dim = graph_.caches[op.cache].head_dim;
    const int heads_per_key = static_cast<int>(queries.size()) / graph_.caches[op.cache].width();
    Row y(queries.size());
    for (int head = 0; head * dim < std::ssize(queries); ++head) {
      const int offset = head / heads_per_key * dim;
      std::vector<double> scores;
      for (const Entry* entry : entries) {
        double dot = 0;
        for (int i = 0; i < dim; ++i) dot += double{queries[head * dim + i]} * entry->keys[offset + i];
        scores.push_back(dot * op.scale);
      }
      const std::vector<double> weights = softmax(scores);
      for (int i = 0; i < dim; ++i) {
        double sum = 0;
        for (size_t at = 0; at < entries.size(); ++at) sum += weights[at] * entries[at]->values[offset + i];
        y[head * dim + i] = sum;
      }
    }
    return y;
  }

  Row compute(const op::Route& op, int row) const {
    const Row& logits = source(row);
    const std::vector<double> weights = softmax({logits.begin(), logits.end()});
    std::vector<int> experts(logits.size());
    std::iota(experts.begin(), experts.end(), 0);
    std::ranges::stable_sort(experts, std::greater(), [&](int e) { return logits[e]; });
    experts.resize(op.top_k);
    std::ranges::sort(experts);
    double chosen_total = 0;
    for (const int e : experts) chosen_total += weights[e];
    const int e = experts[row % op.top_k];
    return {static_cast<float>(e), static_cast<float>(weights[e] / (op.renormalize ? chosen_total : 1))};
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

  static Row compute(const op::Exchange& /*op*/, int /*row*/) {
    throw std::logic_error("the reference device is a single rank");
  }

  const Graph& graph_;
  Capacity capacity_;
  Cache& cache_;

  const Step* step_ = nullptr;
  const Node* node_ = nullptr;
  std::map<Value, Tensor> values_;
  std::vector<Row> flat_results_;
  std::vector<ResultRows> results_;
};

class ReferenceProgram final : public Program {
 public:
  ReferenceProgram(const Graph& graph, const Capacity& capacity) : interpreter_(graph, capacity, cache_) {}

  Plan& eager() override { return interpreter_; }
  std::unique_ptr<Plan> capture(int /*num_tokens*/) override {
    return std::make_unique<Interpreter>(interpreter_);
  }

 private:
  Interpreter::Cache cache_;
  Interpreter interpreter_;
};

}  // namespace

std::unique_ptr<Program> ReferenceDevice::load(const Graph& graph, const Capacity& capacity) {
  return std::make_unique<ReferenceProgram>(graph, capacity);
}

}  // namespace moraine
