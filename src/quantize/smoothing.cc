#include "quantize/smoothing.h"

#include <algorithm>
#include <cmath>
#include <memory>

#include "base/vectors.h"
#include "graph/producer.h"

namespace moraine {
namespace {

// The power of a channel's peak that moves into the weights. A half shares the range evenly between 8-bit
// inputs and 8-bit weights; 4-bit weights have less room.
constexpr float kInt8Strength = 0.5F;
constexpr float kInt4Strength = 0.3F;

// A channel that was quiet in calibration may not stay so.
constexpr float kMinPeakRatio = 0.25F;

using Factors = std::shared_ptr<const std::vector<float>>;

// `change` is given each row's number, its weights and its bias.
template <typename Change>
void change_rows(Matrix& matrix, const Change& change) {
  matrix.read = [before = matrix, change](Range range) {
    MatrixRows rows = before.read(range);
    std::vector<float> weights = dequantize(rows, before.format, before.inputs);
    float no_bias = 0;
    for (int row = 0; row < range.size(); ++row) {
      change(range.begin + row, std::span(weights).subspan(row * before.inputs, before.inputs),
             rows.bias.empty() ? no_bias : rows.bias[row]);
    }
    rows.values = to_bytes(weights);
    return rows;
  };
  matrix.format.element = Element::f32;
  matrix.scheme = "F32";
}

void divide_columns(Matrix& matrix, const Factors& factors) {
  change_rows(matrix, [factors](int /*row*/, std::span<float> weights, float& /*bias*/) {
    std::ranges::transform(weights, *factors, weights.begin(), std::divides());
  });
}

void multiply_rows(Matrix& matrix, const Factors& factors) {
  change_rows(matrix, [factors](int row, std::span<float> weights, float& bias) {
    for (float& weight : weights) weight *= (*factors)[row];
    bias *= (*factors)[row];
  });
}

void multiply(Vector& vector, const Factors& factors) {
  vector.read = [read = vector.read, factors] {
    std::vector<float> values = read();
    std::ranges::transform(values, *factors, values.begin(), std::multiplies());
    return values;
  };
}

// Where an activation's channels are made. Attention repeats each value head for a group of query heads.
struct Source {
  Norm* norm = nullptr;
  Matrix* rows = nullptr;
  int head_dim = 1;
  int repeats = 1;

  size_t origin(size_t channel) const { return channel / head_dim / repeats * head_dim + channel % head_dim; }
};

// The last of the projections that stand side by side in `value`.
Matrix& last_projection(Graph& graph, Value value) {
  const Node& concat = graph.nodes[producer_of(graph, value)];
  return graph
      .matrices[std::get<op::Linear>(graph.nodes[producer_of(graph, concat.inputs.back())].op).matrix];
}

std::optional<Source> source_of(Graph& graph, Value value) {
  Node& node = graph.nodes[producer_of(graph, value)];
  if (auto* add_norm = std::get_if<op::AddNorm>(&node.op)) return Source{.norm = &add_norm->norm};
  if (std::holds_alternative<op::SiluMul>(node.op)) {
    return Source{.rows = &last_projection(graph, node.inputs[0])};
  }
  if (const auto* attention = std::get_if<op::Attention>(&node.op)) {
    const CacheSpec& cache = graph.caches[attention->cache];
    const Node& rope = graph.nodes[producer_of(graph, node.inputs[0])];
    return Source{.rows = &last_projection(graph, rope.inputs[0]),
                  .head_dim = cache.head_dim,
                  .repeats = graph.type(value).width / cache.width()};
  }
  return std::nullopt;
}

// One for each channel of the source.
std::vector<float> factors_for(const Source& source, const ChannelStatistics& channels, float strength) {
  std::vector<float> peaks(channels.highest.size() / source.repeats);
  for (size_t k = 0; k < channels.highest.size(); ++k) {
    float& peak = peaks[source.origin(k)];
    peak = std::max({peak, channels.highest[k], -channels.lowest[k]});
  }
  const float typical = median(peaks);
  for (float& peak : peaks) {
    peak = typical > 0 ? std::pow(std::max(peak / typical, kMinPeakRatio), -strength) : 1;
  }
  return peaks;
}

// Returns the factor that each channel of the activation now has.
Factors scale_source(const Source& source, ChannelStatistics& channels, float strength) {
  const Factors own = std::make_shared<std::vector<float>>(factors_for(source, channels, strength));
  if (source.rows != nullptr) multiply_rows(*source.rows, own);
  if (source.norm != nullptr) multiply(source.norm->gain, own);
  if (source.norm != nullptr && source.norm->bias) multiply(*source.norm->bias, own);

  const auto factors = std::make_shared<std::vector<float>>();
  for (size_t k = 0; k < channels.highest.size(); ++k) {
    const float factor = factors->emplace_back((*own)[source.origin(k)]);
    channels.lowest[k] *= factor;
    channels.highest[k] *= factor;
    channels.mean_square[k] *= factor * factor;
  }
  return factors;
}

}  // namespace

void smooth(Graph& graph, std::span<const LayerType> types, Statistics& statistics) {
  std::map<Value, std::vector<MatrixId>> readers;
  for (const Node& node : graph.nodes) {
    for (const MatrixId id : matrices_multiplied(node.op)) readers[node.inputs[0]].push_back(id);
  }
  for (auto& [value, channels] : statistics) {
    const std::optional<Source> source = source_of(graph, value);
    if (!source) continue;
    const auto is_int4 = [&](MatrixId id) { return types[id] == LayerType::w4a8_dynamic; };
    const float strength = std::ranges::any_of(readers[value], is_int4) ? kInt4Strength : kInt8Strength;
    const Factors factors = scale_source(*source, channels, strength);
    for (const MatrixId id : readers[value]) divide_columns(graph.matrices[id], factors);
  }
}

}  // namespace moraine
