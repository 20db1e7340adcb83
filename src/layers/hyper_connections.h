#pragma once

#include <optional>

#include "checkpoint/config.h"
#include "layers/norm.h"

namespace moraine {

inline constexpr int kMaxStreams = 64;

// Several residual streams side by side. A layer reads a mix of them, and the same reading settles how its
// update is added to each.
class ResidualStreams {
 public:
  // `streams` may be a single one, which all start from.
  ResidualStreams(GraphBuilder& graph, Value streams, int count, int width);

  // Once after each reading.
  void operator+=(Value update);

  Value mean();

  Value streams;

 protected:
  GraphBuilder& graph_;
  int count_;
  int width_;
  std::optional<Value> update_weights_;
};

// DeepSeek's manifold-constrained hyper-connections: a reading also mixes the streams among themselves.
class HyperConnections : public ResidualStreams {
 public:
  HyperConnections(GraphBuilder& graph, Value streams, const Config& config, float norm_epsilon);

  // `part` of a layer is "attn" or "ffn".
  Value read(const Scope& layer, std::string_view part);
  Value read_for_head(const Scope& body);

 private:
  // The tensors' names end in fn, base and scale.
  std::vector<Value> weights(const Scope& scope, const std::string& stem, int num_scales);

  op::StreamWeights settings_;
  float norm_epsilon_;
};

// Qwen's: each channel of each normed stream has a gate, which comes through a low rank.
class GatedStreams : public ResidualStreams {
 public:
  GatedStreams(GraphBuilder& graph, Value streams, const Config& config, const NormSpec& norm);

  Value read(const Scope& scope) { return read(scope, /*is_updated=*/true); }
  Value read_for_head(const Scope& scope) { return read(scope, /*is_updated=*/false); }

  // Its outputs could stand for the last reading, as far as their size goes.
  const Norm& bounding_norm() const { return bounding_norm_; }

 private:
  Value read(const Scope& scope, bool is_updated);

  int rank_;
  NormSpec norm_;
  Norm bounding_norm_;
};

}  // namespace moraine
