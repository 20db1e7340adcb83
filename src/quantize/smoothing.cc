#include "quantize/smoothing.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <memory>

#include "base/floats.h"
#include "base/vectors.h"
#include "checkpoint/smoothing_factors.h"
#include "quantize/channel_source.h"
#include "quantize/tensor_writer.h"

namespace moraine {
namespace {

// The power of a channel's peak that moves into the weights. A half shares the range evenly between 8-bit
// inputs and 8-bit weights; 4-bit weights have less room, and least where a whole row has one scale.
constexpr float kInt8Strength = 0.5F;
constexpr float kInt4GroupStrength = 0.3F;
constexpr float kInt4RowStrength = 0.15F;

// A channel that was quiet in calibration may not stay so.
constexpr float kMinPeakRatio = 0.25F;

using Factors = std::shared_ptr<const std::vector<float>>;

// `change` is given each row's number, its weights and its bias.
template <typename Change>
void change_rows(SourceLayer& layer, const Change& change) {
  Matrix& matrix = layer.matrix;
  matrix.read = [before = matrix, change](Range range) {
    MatrixRows rows = before.read(range);
    std::vector<float> weights = dequantize(rows, before.format, before.inputs);
    float no_bias = 0;
    for (int row = 0; row < range.size(); ++row) {
      change(range.begin + row, std::span(weights).subspan(row * before.inputs, before.inputs),
             rows.bias.empty() ? no_bias : rows.bias[row]);
    }
    return MatrixRows{.values = to_bytes(weights), .bias = std::move(rows.bias)};
  };
  matrix.format = {Element::f32};
  layer.is_changed = true;
}

void divide_columns(SourceLayer& layer, const Factors& factors) {
  layer.input_factors = *factors;
  change_rows(layer, [factors](int /*row*/, std::span<float> weights, float& /*bias*/) {
    std::ranges::transform(weights, *factors, weights.begin(), std::divides());
  });
}

void multiply_rows(SourceLayer& layer, int first_row, const Factors& factors) {
  layer.output_factors.resize(layer.matrix.outputs, 1);
  const auto first = layer.output_factors.begin() + first_row;
  std::transform(factors->begin(), factors->end(), first, first, std::multiplies());
  change_rows(layer, [factors, first_row](int row, std::span<float> weights, float& bias) {
    if (row < first_row || row >= first_row + std::ssize(*factors)) return;
    for (float& weight : weights) weight *= (*factors)[row - first_row];
    bias *= (*factors)[row - first_row];
  });
}

// One for each channel of the source.
std::vector<float> factors_for(const ChannelSource& source, const ChannelStatistics& channels,
                               float strength) {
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
Factors scale_channels(const ChannelSource& source, const std::vector<float>& own,
                       ChannelStatistics& channels) {
  const auto factors = std::make_shared<std::vector<float>>();
  for (size_t k = 0; k < channels.highest.size(); ++k) {
    const float factor = factors->emplace_back(own[source.origin(k)]);
    channels.lowest[k] *= factor;
    channels.highest[k] *= factor;
    channels.mean_square[k] *= factor * factor;
  }
  return factors;
}

float strength_for(const std::set<SourceLayer*>& readers) {
  const auto narrow = std::ranges::find(readers, LayerType::w4a8_dynamic, &SourceLayer::type);
  if (narrow == readers.end()) return kInt8Strength;
  return (*narrow)->group_size == 0 ? kInt4RowStrength : kInt4GroupStrength;
}

class Smoother {
 public:
  explicit Smoother(SourceModel& source) : source_(source), tracer_(source.model.graph) {
    for (const Node& node : source.model.graph.nodes) {
      if (const auto* add_norm = std::get_if<op::AddNorm>(&node.op)) ++num_uses_[add_norm->norm.gain.name];
    }
  }

  void smooth(Value value, ChannelStatistics& channels) {
    const std::set<SourceLayer*> readers = layers_reading(value);
    const std::optional<ChannelSource> origin = tracer_.source_of(value);
    if (readers.empty() || !origin) return;
    const Factors own =
        std::make_shared<std::vector<float>>(factors_for(*origin, channels, strength_for(readers)));
    if (!(origin->norm != nullptr ? fold_into(*origin->norm, *own) : fold_into_rows(*origin, own))) return;
    const Factors factors = scale_channels(*origin, *own, channels);
    for (SourceLayer* layer : readers) divide_columns(*layer, factors);
  }

  const ChangedVectors& vectors() const { return vectors_; }

 private:
  // None, if anything reads it that cannot make up for a factor, or would be rounded again to do so.
  std::set<SourceLayer*> layers_reading(Value value) const {
    if (tracer_.is_result(value)) return {};
    std::set<SourceLayer*> layers;
    for (const Node* node : tracer_.readers(value)) {
      const std::span matrices = matrices_multiplied(node->op);
      if (matrices.empty()) return {};
      for (const MatrixId id : matrices) {
        SourceLayer* layer = source_.layer_of(id);
        if (layer == nullptr || layer->input != value || layer->keeps_codes()) return {};
        layers.insert(layer);
      }
    }
    return layers;
  }

  // These change nothing if they return false.
  bool fold_into_rows(const ChannelSource& origin, const Factors& factors) {
    SourceLayer* layer = source_.layer_of(origin.matrix);
    if (layer == nullptr || !layer->is_as_stored || layer->keeps_codes()) return false;
    multiply_rows(*layer, origin.first_row, factors);
    return true;
  }

  bool fold_into(const Norm& norm, const std::vector<float>& factors) {
    const auto gain = stored_times(norm.gain, factors);
    const auto bias = norm.bias ? stored_times(*norm.bias, factors) : std::nullopt;
    if (num_uses_.at(norm.gain.name) != 1 || !gain || bias.has_value() != norm.bias.has_value()) return false;
    vectors_[norm.gain.name] = *gain;
    if (bias) vectors_[norm.bias->name] = *bias;
    return true;
  }

  // What to store for the vector times the factors, if it is a stored tensor, or that plus one.
  std::optional<std::vector<float>> stored_times(const Vector& vector,
                                                 const std::vector<float>& factors) const {
    const Tensor* tensor = source_.weights->table().find(vector.name);
    if (tensor == nullptr) return std::nullopt;
    const std::vector<float> stored = tensor->read_floats();
    std::vector<float> values = vector.read();
    for (const float added : {0.0F, 1.0F}) {
      if (!std::ranges::equal(stored, values,
                              [added](float weight, float value) { return weight + added == value; })) {
        continue;
      }
      for (size_t k = 0; k < values.size(); ++k) values[k] = values[k] * factors[k] - added;
      return values;
    }
    return std::nullopt;
  }

  SourceModel& source_;
  ChannelTracer tracer_;
  std::map<std::string, int> num_uses_;  // of each norm's gain
  ChangedVectors vectors_;
};

}  // namespace

ChangedVectors smooth(SourceModel& source, Statistics& statistics) {
  Smoother smoother(source);
  for (auto& [value, channels] : statistics) smoother.smooth(value, channels);
  return smoother.vectors();
}

void write_smoothing_factors(const SourceModel& source, const std::filesystem::path& folder) {
  std::vector<TensorPiece> tensors = {{SmoothingFactors::kVersionTensor,
                                       DType::i32,
                                       {1},
                                       0,
                                       to_bytes(std::vector{SmoothingFactors::kVersion})}};
  const auto add = [&tensors](std::string name, const std::vector<float>& factors) {
    if (factors.empty()) return;
    tensors.push_back({std::move(name),
                       DType::f16,
                       {std::ssize(factors)},
                       0,
                       to_bytes(std::vector<Float16>(factors.begin(), factors.end()))});
  };
  for (const auto& [name, layer] : source.layers) {
    add(name + SmoothingFactors::kInputs, layer.input_factors);
    add(name + SmoothingFactors::kOutputs, layer.output_factors);
  }
  const TensorWriter writer(folder, "factors", tensors, std::numeric_limits<int64_t>::max());
  for (const TensorPiece& tensor : tensors) writer.write(tensor);
  rename(folder / "factors.safetensors", folder / SmoothingFactors::kFileName);
}

}  // namespace moraine
