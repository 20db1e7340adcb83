#include "graph/ops/recurrent.h"

#include <cmath>
#include <numeric>

#include "graph/evaluation.h"
#include "graph/ops/operands.h"

namespace moraine::op {
namespace {

using scalar::sigmoid;

Row convolved(const std::vector<Row>& inputs, const Row& taps) {
  Row y(inputs.back().size());
  for (size_t channel = 0; channel < y.size(); ++channel) {
    double sum = 0;
    for (size_t tap = 0; tap < inputs.size(); ++tap) {
      sum += double{inputs[tap][channel]} * taps[tap * y.size() + channel];
    }
    y[channel] = sum * sigmoid(sum);
  }
  return y;
}

std::vector<double> of_unit_length(const float* x, int size) {
  std::vector<double> y(x, x + size);
  const double squares = std::inner_product(y.begin(), y.end(), y.begin(), 0.0);
  for (double& value : y) value /= std::sqrt(squares + GatedDelta::kLengthEpsilon);
  return y;
}

std::vector<double> decays_of(const Row& head_gates, const GatedDelta& op) {
  const Row log_rates = op.log_rates.read();
  std::vector<double> decays;
  for (const double step_bias : op.step_biases.read()) {
    const double rate = std::exp(double{log_rates[decays.size() / op.decays_per_head()]});
    const double a = head_gates[log_rates.size() + decays.size()] + step_bias;
    decays.push_back(
        std::exp(op.least_log_decay ? *op.least_log_decay * sigmoid(rate * a) : -rate * scalar::softplus(a)));
  }
  return decays;
}

// Takes the state past one token.
Row delta_step(const Row& projected, const Row& head_gates, const GatedDelta& op, const StateSpec& spec,
               DeltaState& state) {
  const int key_width = op.num_key_heads * spec.key_dim;
  const int num_channels = 2 * key_width + spec.num_heads * spec.value_dim;
  state.matrices.resize(spec.num_heads, std::vector<double>(spec.key_dim * spec.value_dim));
  state.inputs.resize(spec.num_taps - 1, Row(num_channels));
  state.inputs.emplace_back(projected.begin(), projected.begin() + num_channels);
  const Row mixed = convolved(state.inputs, op.taps.read());
  state.inputs.erase(state.inputs.begin());
  const std::vector<double> decays = decays_of(head_gates, op);

  Row y;
  for (int head = 0; head < spec.num_heads; ++head) {
    const int first_key = head / (spec.num_heads / op.num_key_heads) * spec.key_dim;
    const std::vector<double> query = of_unit_length(&mixed[first_key], spec.key_dim);
    const std::vector<double> key = of_unit_length(&mixed[key_width + first_key], spec.key_dim);
    for (int i = 0; i < spec.key_dim * spec.value_dim; ++i) {
      state.matrices[head][i] *=
          decays[head * op.decays_per_head() + i / spec.value_dim % op.decays_per_head()];
    }

    Row output;
    for (int v = 0; v < spec.value_dim; ++v) {
      double* column = &state.matrices[head][v];
      double error = mixed[2 * key_width + head * spec.value_dim + v];
      for (int k = 0; k < spec.key_dim; ++k) error -= column[k * spec.value_dim] * key[k];
      double sum = 0;
      for (int k = 0; k < spec.key_dim; ++k) {
        column[k * spec.value_dim] += key[k] * error * sigmoid(head_gates[head]);
        sum += column[k * spec.value_dim] * query[k];
      }
      output.push_back(sum / std::sqrt(spec.key_dim));
    }
    y = scalar::joined(std::move(y), scalar::normed(output, op.norm));
  }
  for (size_t i = 0; i < y.size(); ++i) {
    const float gate = projected[num_channels + i];
    y[i] *= (op.has_sigmoid_gates ? 1 : gate) * sigmoid(gate);
  }
  return y;
}

}  // namespace

ValueTypes GatedDelta::infer(const Operands& in) const {
  const StateSpec& spec = in.graph.states.at(state);
  const int value_width = spec.num_heads * spec.value_dim;
  const int num_channels = 2 * num_key_heads * spec.key_dim + value_width;
  in.expect_multiple("the number of value heads", spec.num_heads, num_key_heads);
  in.expect("the width", in.floats(0).width, num_channels + value_width);
  in.expect("the width of b and a", in.floats(1).width, spec.num_heads + step_biases.size);
  in.expect_size(taps, spec.num_taps * num_channels);
  in.expect_size(log_rates, spec.num_heads);
  if (step_biases.size != spec.num_heads) in.expect_size(step_biases, spec.num_heads * spec.key_dim);
  in.expect_norm(norm, spec.value_dim);
  return {{.width = value_width}};
}

Row GatedDelta::evaluate(Evaluation& at) const {
  auto& running = at.carried<DeltaState>();
  if (at.row() == at.sequence().begin) running = at.state_at_start(state);
  Row y = delta_step(at.input(0), at.input(1), *this, at.graph().states[state], running);
  at.save_state(state, running);
  return y;
}

}  // namespace moraine::op
