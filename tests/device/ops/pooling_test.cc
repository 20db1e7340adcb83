#include "device/ops/suite.h"

namespace moraine::testing {
namespace {

// Tokens count from 0, so the second sequence has the padding token in it.
OP_CASE(EmbedPosition) {
  for (const std::optional<Token> padding : {std::optional<Token>(), {7}}) {
    GraphBuilder builder;
    const MatrixId table = builder.add_matrix(random.matrix(40, 19, {}));
    Trial trial(builder, builder.apply(op::EmbedPosition{table, padding}), {5, 21, 1}, random);
    trial.are_images = true;
    check(trial, {0, 0, {1}});
  }
}

// First without the input.
OP_CASE(EmbedInput) {
  GraphBuilder builder;
  const op::EmbedInput embed{builder.add_matrix(random.matrix(3, 19, {})),
                             builder.declare_input({ports::kMropePositions, 3, DType::i32, true})};
  Trial trial(builder, builder.apply(embed), {9, 4}, random);
  check(trial, {0});
  for (int i = 0; i < 3 * trial.num_tokens(); ++i) trial.mrope_positions.push_back(random.between(0, 2));
  check(trial, {0});
}

OP_CASE(PoolSequence) {
  for (size_t mode = 0; mode < kPoolingModeNames.size(); ++mode) {
    SCOPED_TRACE(kPoolingModeNames[mode]);
    GraphBuilder builder;
    const Value y =
        builder.apply(op::PoolSequence{static_cast<PoolingMode>(mode)}, builder.input(kInput, 19));
    Trial trial(builder, y, {1, 40, 7}, random);
    trial.are_images = true;
    trial.output_stride = 7;
    check(trial, {40, 0, {1}});
  }
}

OP_CASE(EncoderAttentionWithoutAngles) {
  for (const auto& [num_heads, head_dim] : {std::pair(3, 5), {2, 32}, {1, 72}}) {
    for (const bool selects : {false, true}) {
      SCOPED_TRACE(::testing::Message() << num_heads << " heads of " << head_dim);
      GraphBuilder builder;
      const Value y = builder.apply(op::EncoderAttention{0.2F, head_dim},
                                    builder.input(kInput, 3 * num_heads * head_dim));
      Trial trial(builder, selects ? builder.apply(op::SelectOutputs{}, y) : y, {1, 7, 97, 259}, random);
      trial.are_images = true;
      trial.output_stride = 8;
      check(trial, {head_dim + 259, 1, {}});
    }
  }
}

}  // namespace
}  // namespace moraine::testing
