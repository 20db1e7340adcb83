#include "device/ops/suite.h"

namespace moraine::testing {
namespace {

OP_CASE(HyperConnections) {
  for (const auto& [count, width, iterations] : {std::tuple(4, 37, 20), {3, 16, 1}, {1, 5, 2}}) {
    GraphBuilder builder;
    const int num_logits = (2 + count) * count;
    const Value x = builder.input(kInput, count * width + num_logits);
    const Value streams = pick(builder, x, {{0, count * width}});
    const Value logits = pick(builder, x, {{count * width, builder.width(x)}});
    const std::vector<Value> weights = builder.append(
        op::StreamWeights{count, random.vector(3), random.vector(num_logits, 1, 0), 0.01F, iterations},
        {logits});
    const Value for_head =
        builder.apply(op::StreamWeights{count, random.vector(1), random.vector(count, 1, 0), 0.01F},
                      pick(builder, logits, {{0, count}}));
    const Value read = builder.apply(op::MixStreams{count}, streams, weights[0]);
    const Value y = builder.concat({for_head, builder.apply(op::MixStreams{1}, read, weights[1]),
                                    builder.apply(op::MixStreams{count}, streams, weights[2]),
                                    builder.apply(op::MixStreams{count}, streams)});
    check({builder, y, {9}, random}, {2 * count * iterations});
  }
}

// Equal keys and queries keep a score away from 0, where its root is too steep for any tolerance.
OP_CASE(MatchStreams) {
  for (const float factor : {0.5F, -0.5F, 0.0F, 1e-9F}) {
    GraphBuilder builder;
    const Value x = builder.input(kInput, 3 * 21);
    check({builder, builder.apply(op::MatchStreams{3}, x, builder.scale(x, factor)), {9}, random}, {21});
  }
}

OP_CASE(GatesAndSquashes) {
  using Gate = op::GatedActivation;
  constexpr auto kTanh = op::Squash::Function::tanh;
  for (const Op& op :
       std::initializer_list<Op>{Gate{.slope = 1.702F, .limit = 2, .up_offset = 1}, Gate{.limit = 1},
                                 Gate{Gate::Function::gelu_tanh}, op::Squash{.slope = 0.5F, .height = 2},
                                 op::Squash{kTanh, 1 / 30.0F, 30}, op::Squash{kTanh, 1e-4F, 1e4F},
                                 op::Squash{kTanh, 40, 1}, op::Squash{op::Squash::Function::relu}}) {
    GraphBuilder builder;
    check({builder, builder.apply(op, builder.input(kInput, 2 * 37)), {20}, random, 3}, {4});
  }
}

OP_CASE(GroupNormsAndColumnScales) {
  for (const auto& [size, gains] : {std::pair(7, 7), {18, 54}, {54, 54}, {600, 1200}}) {
    GraphBuilder builder;
    const Value x = builder.input(kInput, gains == 7 ? 21 : gains);
    const Value normed = builder.apply(op::GroupNorm{random.norm(gains, size == 18, size == 18), size}, x);
    const Value y = builder.concat({builder.apply(op::ScaleColumns{random.vector(builder.width(x))}, normed),
                                    builder.apply(op::ScaleColumns{random.vector(1)}, x)});
    check({builder, y, {9}, random}, {size});
  }
}

}  // namespace
}  // namespace moraine::testing
