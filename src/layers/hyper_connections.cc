#include "layers/hyper_connections.h"

#include <fmt/core.h>

#include <cmath>

#include "layers/linear.h"

namespace moraine {
namespace {

constexpr int kMaxSinkhornIterations = 1000;

// For each channel, the largest magnitude that it has in any stream.
Vector largest_of_streams(const Vector& streams, int width) {
  return {streams.name, width, [read = streams.read, width] {
            std::vector<float> largest(width);
            for (size_t i = 0; const float x : read()) {
              float& most = largest[i++ % width];
              most = std::max(most, std::abs(x));
            }
            return largest;
          }};
}

}  // namespace

ResidualStreams::ResidualStreams(GraphBuilder& graph, Value streams, int count, int width)
    : streams(graph.width(streams) == width ? graph.concat(std::vector(count, streams)) : streams),
      graph_(graph),
      count_(count),
      width_(width) {}

void ResidualStreams::operator+=(Value update) {
  streams =
      graph_.apply(op::Add{}, streams, graph_.apply(op::MixStreams{1}, update, update_weights_.value()));
  update_weights_.reset();
}

Value ResidualStreams::mean() {
  return graph_.scale(graph_.apply(op::MixStreams{count_}, streams), 1.0F / count_);
}

HyperConnections::HyperConnections(GraphBuilder& graph, Value streams, const Config& config,
                                   float norm_epsilon)
    : ResidualStreams(graph, streams, config.size("hc_mult", 4, kMaxStreams), config.size("hidden_size")),
      settings_{.count = count_,
                .epsilon = static_cast<float>(config.get("hc_eps", 1e-6)),
                .num_iterations = config.size("hc_sinkhorn_iters", 20, kMaxSinkhornIterations)},
      norm_epsilon_(norm_epsilon) {
  if (settings_.epsilon < 0) config.reject("hc_eps", "must be 0 or more");
}

std::vector<Value> HyperConnections::weights(const Scope& scope, const std::string& stem, int num_scales) {
  const int count = num_scales == 1 ? count_ : (2 + count_) * count_;
  op::StreamWeights op = settings_;
  op.scales = scope.weights.vector(scope.name(stem + "scale"), num_scales);
  op.biases = scope.weights.vector(scope.name(stem + "base"), count);
  const Value normed = graph_.apply(
      op::GroupNorm{norm_without_gain(count_ * width_, norm_epsilon_), count_ * width_}, streams);
  // They route among the streams, and keep their precision as a router does.
  return graph_.append(std::move(op), {bare_linear(scope, normed, MatrixRole::router, stem + "fn", count)});
}

Value HyperConnections::read(const Scope& layer, std::string_view part) {
  const std::string saved = fmt::format("{}_hc.", part);
  const std::vector<Value> pre_post_mix =
      weights(layer, layer.contains(saved + "fn") ? saved : fmt::format("hc_{}_", part), 3);
  const Value mixed = graph_.apply(op::MixStreams{count_}, streams, pre_post_mix[0]);
  update_weights_ = pre_post_mix[1];
  streams = graph_.apply(op::MixStreams{count_}, streams, pre_post_mix[2]);
  return mixed;
}

Value HyperConnections::read_for_head(const Scope& body) {
  const std::string stem = body.contains("hc_head.hc_fn") ? "hc_head.hc_" : "hc_head_";
  return graph_.apply(op::MixStreams{count_}, streams, weights(body, stem, 1)[0]);
}

GatedStreams::GatedStreams(GraphBuilder& graph, Value streams, const Config& config, const NormSpec& norm)
    : ResidualStreams(graph, streams, config.size("hc_count", 4, kMaxStreams), config.size("hidden_size")),
      rank_(config.size("hc_lowrank", 320)),
      norm_(norm) {}

Value GatedStreams::read(const Scope& scope, bool is_updated) {
  const float share = 1.0F / count_;
  const Norm norm = read_norm(scope / "hc_norm", count_ * width_, norm_);
  bounding_norm_ = {largest_of_streams(norm.gain, width_)};
  const Value normed = graph_.apply(op::GroupNorm{norm, width_}, streams);

  const Projection down{"input_mix_weight_down", rank_};
  const Value logits = graph_.scale(
      is_updated ? linear(scope, normed, MatrixRole::gate, {down, {"block_inject_weight", count_}})
                 : linear(scope, normed, MatrixRole::gate, {down}),
      share);
  if (is_updated) {
    update_weights_ = graph_.apply(op::Squash{.height = 2}, graph_.pick(logits, {Range{0, count_} + rank_}));
  }
  const Value low = graph_.pick(logits, {{0, rank_}});
  const Value gates = linear(scope, graph_.apply(op::SigmoidMul{}, low, low), MatrixRole::gate,
                             {{"input_mix_weight_up", count_ * width_}});
  return graph_.scale(graph_.apply(op::MixStreams{count_}, graph_.apply(op::SigmoidMul{}, normed, gates)),
                      share);
}

}  // namespace moraine
