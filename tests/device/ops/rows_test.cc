#include "device/ops/suite.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

InputId declare_image_embeds(GraphBuilder& builder, int width) {
  return builder.declare_input({.name = ports::kImageEmbeds, .width = width, .is_optional = true});
}

// With the second table, some tokens are another rank's.
OP_CASE(Embed) {
  for (const auto& [name, format] : all_formats()) {
    for (const auto& [rows, width, first_token, tokens] : {std::tuple(37, 141, 0, 37), {9, 205, 2, 13}}) {
      SCOPED_TRACE(::testing::Message() << name << ", " << rows << " rows");
      GraphBuilder builder;
      const MatrixId table = builder.add_matrix(random.matrix(rows, width, format));
      check({builder, builder.apply(op::Embed{table, first_token}), {tokens}, random}, {});
    }
  }
}

OP_CASE(NormsScalesAndGates) {
  for (const int width : {2, 30, 64, 1002}) {
    GraphBuilder builder;
    const Value x = builder.input(kInput, width);
    const Value update =
        builder.apply(op::AddNorm{{random.vector(width), std::nullopt, 0.1F}}, builder.scale(x, -3));
    const std::vector<Value> normed_and_sum =
        builder.append(op::AddNorm{{random.vector(width), random.vector(width), 1e-6F}}, {x, update});
    const Value gated = builder.apply(op::SiluMul{}, builder.scale(normed_and_sum[1], 20));
    const Value y = builder.concat(
        {builder.apply(op::Add{}, normed_and_sum[0], x), builder.scale(gated, 1e-4F), normed_and_sum[1]});
    check({builder, y, {12}, random}, {width});
  }
}

OP_CASE(LayerNormsGelusAndSigmoids) {
  for (const int width : {3, 16, 37}) {
    for (const bool by_tanh : {false, true}) {
      GraphBuilder builder;
      const Value x = builder.input(kInput, width + 1);
      const Value row = pick(builder, x, {{2, width + 1}, {0, 1}});
      const Value normed =
          builder.apply(op::AddNorm{{random.vector(width), random.vector(width), 1e-6F, true}}, row);
      const Value y = builder.concat({normed, builder.apply(op::Gelu{by_tanh}, row),
                                      builder.apply(op::SigmoidMul{}, normed, row),
                                      builder.apply(op::SigmoidMul{}, row, pick(builder, x, {{1, 2}}))});
      check({builder, y, {40}, random, 3}, {4});
    }
  }
}

// The widest takes the threads of a GPU's block several rounds.
OP_CASE(RowOpsTogether) {
  for (const int width : {6, 130, 4200}) {
    GraphBuilder builder;
    const Value x = builder.input(kInput, width);
    const Value shifted = pick(builder, x, {{4, width}, {0, 4}});
    const std::vector<Value> normed_and_sum =
        builder.append(op::AddNorm{random.norm(width, true)}, {x, builder.scale(shifted, -3)});
    const Value y =
        builder.concat({builder.append(op::Add{}, normed_and_sum)[0],
                        builder.apply(op::AddNorm{random.norm(width, true, true)}, shifted),
                        builder.apply(op::SiluMul{}, x), builder.apply(op::Gelu{false}, x),
                        builder.apply(op::Gelu{true}, x), builder.apply(op::SigmoidMul{}, x, shifted),
                        builder.apply(op::SigmoidMul{}, x, pick(builder, x, {{3, 4}}))});
    check({builder, y, {5}, random, 2}, {width});
  }
}

OP_CASE(Cast) {
  for (const int width : {1, 7, 1100}) {
    GraphBuilder builder;
    const Value x = builder.input(kInput, width);
    const Value bf16 = builder.cast(x, DType::bf16);
    const Value f16 = builder.cast(x, DType::f16);
    std::vector<Value> parts = {bf16, f16, builder.cast(bf16, DType::f16), builder.cast(f16, DType::bf16)};
    for (Value& part : parts) part = builder.cast(part, DType::f32);
    Trial trial(builder, builder.concat(parts), {9, 2}, random, 50);
    // Ties of either type that go down and up, and a number that is subnormal in fp16.
    std::ranges::copy(std::array{1 + 0x1p-8F, 1 + 0x3p-8F, 1 + 0x1p-11F, -1 - 0x3p-11F, 0x1.7p-22F},
                      trial.input.begin());
    check(trial, {0});
  }
}

OP_CASE(SelectOutputs) {
  GraphBuilder builder;
  const Value y = builder.apply(op::SelectOutputs{}, builder.input(kInput, 37));
  Trial trial(builder, builder.scale(y, 2), {11, 1, 6}, random);
  trial.output_stride = 4;  // so that some steps have no output
  check(trial, {0, 0, {1, 3}});
}

OP_CASE(MergeRows) {
  GraphBuilder builder;
  Trial trial(builder, builder.apply(op::MergeRows{4}, builder.input(kInput, 19)), {4, 24, 8}, random);
  trial.are_images = true;
  trial.output_stride = 4;
  check(trial, {0, 0, {2}});
}

// First with neither of the optional inputs. The images' rows are out of order, and some serve twice.
OP_CASE(ImagesInTextAndThreeAxes) {
  for (const auto& [width, lengths, axes, amplitude, most_position] :
       {std::tuple(21, std::vector{12}, std::vector{0, 1, 2, 1}, 1.0F, 9),
        {40, {7, 4}, {2, 0, 1}, 1.2F, 50}}) {
    GraphBuilder builder;
    const InputId images = declare_image_embeds(builder, 2 * width + 1);
    const Value replaced = builder.apply(op::MergeInput{images}, builder.input(kInput, width));
    const Value x = builder.apply(op::MergeInput{images, width, /*adds=*/true}, replaced);
    const InputId positions = builder.declare_input({ports::kMropePositions, 3, DType::i32, true});
    const Value angles =
        builder.apply(op::RopeAngles{random.floats(axes.size()), amplitude, axes, positions});
    Trial trial(builder, builder.concat({x, angles}), lengths, random);
    check(trial, {});

    trial.image_embeds = random.floats(5 * (2 * width + 1));
    for (int token = 0; token < trial.num_tokens(); ++token) {
      trial.image_row_of_token.push_back(token % 3 == 0 ? -1 : token * 2 % 5);
      for (int axis = 0; axis < 3; ++axis) trial.mrope_positions.push_back(random.between(0, most_position));
    }
    check(trial, {1, 0, {3, 1}});
  }
}

OP_CASE(GridEmbedding) {
  for (const int side : {1, 5}) {
    GraphBuilder builder;
    const op::AddGridEmbedding add{builder.add_matrix(random.matrix(side * side, 19, {})), side,
                                   builder.declare_input({ports::kMropePositions, 3, DType::i32})};
    Trial trial(builder, builder.apply(add, builder.input(kInput, 19)), {1, 18, 25, 7}, random);
    trial.lay_out_patches({1, 9, 5, 1});
    check(trial, {4});
  }
}

// As a draft head takes the model's hidden states, and then its own.
TEST_P(Ops, AResultIsTheInputOfALaterStep) {
  GraphBuilder builder;
  const Trial trial(builder, builder.scale(builder.input(kInput, 5), 2), {3}, random);
  if (!can_run(trial.graph)) return;
  Runner runner(target(), trial.graph, trial.capacity(3));
  const auto plan = runner.program().capture(3);
  Table doubled(3);
  trial.run_step(runner, {{0, {0, 3}}}, doubled);

  const std::vector<int> rows = {2, 0};
  const Binding earlier{kInput, runner.program().eager().result(ports::kLogits), rows};
  plan->run(lone_step({}, rows, {0, 2}), {&earlier, 1});
  const ResultRows again = plan->fetch_all(ports::kLogits);
  for (int i = 0; i < 2 * 5; ++i) EXPECT_EQ(again[i / 5][i % 5], 2 * doubled[rows[i / 5]][i % 5]) << i;
}

TEST_P(Ops, AStepWithABadBindingFailsAlone) {
  GraphBuilder builder;
  const Trial trial(builder, builder.input(kInput, 2), {2}, random);
  if (!can_run(trial.graph)) return;
  Runner runner(target(), trial.graph, trial.capacity(2));
  const Step step = lone_step({}, std::vector<Token>(2), {0, 2});
  const std::vector<float> rows = {1, 2, 3, 4};
  const auto run = [&](const std::vector<int>& row_of_token) {
    return runner.run(step, std::array{Binding{kInput, RowsView::of(rows, 2), row_of_token}});
  };
  EXPECT_THAT([&] { runner.run(step); }, fails_with("lacks the input \"x\""));
  EXPECT_THAT(([&] { run({0, 2}); }), fails_with("row 2"));
  EXPECT_EQ(run({1, 0}), (Table{{3, 4}, {1, 2}}));
}

}  // namespace
}  // namespace moraine::testing
