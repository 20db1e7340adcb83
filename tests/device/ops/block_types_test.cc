#include "checkpoint/blocks/plain_types.h"
#include "device/ops/suite.h"

namespace moraine::testing {
namespace {

// Q6_K's blocks, as a type that is decoded each time it is used.
constexpr Coding kWholeBytes{
    .bits = 8, .zero = 128, .block_size = 256, .group_size = 16, .factors = Coding::Factors::bytes};
constexpr BlockType kStaysStored{"stored", 210, kWholeBytes,
                                 [](const std::byte* stored, CodedBlock& block) {
                                   blocks::q6_k.decode(stored, block);
                                   for (uint8_t& code : block.codes) code *= 4;
                                 },
                                 true};

std::vector<NamedFormat> coded_formats() {
  using namespace blocks;
  std::vector<NamedFormat> formats = {
      {"int4", {.element = Element::int4}},
      {"int4 with offsets",
       {.element = Element::int4, .group_size = 64, .has_offsets = true, .scale_type = DType::f16}},
      {"fp4", {.element = Element::fp4, .group_size = 32, .scale_type = DType::fp8_e8m0}}};
  for (const BlockType* type : {&q4_0, &q4_1, &q5_0, &q5_1, &q8_0, &q2_k, &q3_k, &q4_k, &q5_k, &q6_k, &iq4_nl,
                                &iq4_xs, &mxfp4, &nvfp4, &kStaysStored}) {
    formats.push_back({type->name, {.element = Element::blocks, .blocks = type}});
  }
  return formats;
}

// The chunks of a trial take one row, which reads packed weights, and several, which expand them.
OP_CASE(LinearOfBlocks) {
  for (auto [name, format] : coded_formats()) {
    const int block_size = format.blocks != nullptr ? format.blocks->coding.block_size : 64;
    for (const auto kind : {InputQuantization::Kind::none, InputQuantization::Kind::per_block}) {
      for (const auto& [outputs, inputs] : {std::pair(3, 256 + block_size), {41, block_size}}) {
        SCOPED_TRACE(::testing::Message()
                     << name << ", " << outputs << " x " << inputs << ", inputs " << static_cast<int>(kind));
        format.input.kind = kind;
        GraphBuilder builder;
        Trial trial(builder,
                    times(builder, builder.input(kInput, inputs), random.matrix(outputs, inputs, format)),
                    {7}, random);
        // A row of zeros, and a block of them.
        std::fill_n(trial.input.begin(), inputs + 128, 0.0F);
        check(trial, {inputs, 1});
      }
    }
  }
}

// On a GPU: a second half of the few rows, several warps, and more than a tile of outputs, rows and steps.
OP_CASE(LinearOfBlocksInTiles) {
  for (const auto& [name, format] : coded_formats()) {
    SCOPED_TRACE(name);
    const int inputs = format.blocks != nullptr && format.blocks->coding.block_size == 32 ? 160 : 256;
    GraphBuilder builder;
    const Value y = times(builder, builder.input(kInput, inputs), random.matrix(131, inputs, format));
    check({builder, y, {name == "Q4_K" ? 67 : 18}, random}, {inputs, 1, {10}});
  }
}

OP_CASE(HeadLinearOfBlocks) {
  for (auto [name, format] : coded_formats()) {
    SCOPED_TRACE(name);
    format.input.kind = InputQuantization::Kind::per_block;
    GraphBuilder builder;
    std::vector<MatrixId> heads(2);
    for (MatrixId& head : heads) head = builder.add_matrix(random.matrix(21, 256, format));
    check({builder, builder.apply(op::HeadLinear{heads}, builder.input(kInput, 2 * 260)), {7}, random},
          {256, 1});
  }
}

// Each expert has a block type of its own.
OP_CASE(ExpertsOfBlocks) {
  GraphBuilder builder;
  std::vector<MatrixId> experts;
  for (const auto& [name, format] : coded_formats()) {
    experts.push_back(builder.add_matrix(random.matrix(21, 256, format)));
  }
  const Value x = builder.input(kInput, 256);
  const Value routes =
      builder.apply(op::Route{.top_k = 9}, pick(builder, x, {{0, static_cast<int>(experts.size())}}));
  const Value copies = builder.apply(op::GroupedLinear{experts}, x, builder.apply(op::SortRoutes{}, routes));
  check({builder, builder.apply(op::Combine{}, copies, routes), {20}, random}, {4 * 256, 1, {2}});
}

// Sums of the largest codes would overflow 16 bits first.
OP_CASE(LinearOfBlocksAtTheirExtremes) {
  for (auto [name, format] : coded_formats()) {
    SCOPED_TRACE(name);
    format.input.kind = InputQuantization::Kind::per_block;
    GraphBuilder builder;
    Trial trial(builder, times(builder, builder.input(kInput, 256), random.matrix(80, 256, format)), {4},
                random);
    for (int i = 0; float& x : trial.input) x = i++ / 256 % 2 == 0 ? 1 : -1;
    check(trial, {256, 1});
  }
}

OP_CASE(EmbedFromBlocks) {
  for (auto [name, format] : coded_formats()) {
    SCOPED_TRACE(name);
    format.input.kind = InputQuantization::Kind::per_block;
    GraphBuilder builder;
    check(
        {builder, builder.apply(op::Embed{builder.add_matrix(random.matrix(19, 512, format))}), {19}, random},
        {});
  }
}

OP_CASE(ExpertsWithInputOrdersOfTheirOwn) {
  constexpr int kWidth = 64;
  for (const auto kind : {InputQuantization::Kind::none, InputQuantization::Kind::per_block}) {
    GraphBuilder builder;
    std::vector<MatrixId> experts;
    for (const int step : {3, 7, 1}) {
      std::vector<int> columns(kWidth);
      for (int k = 0; k < kWidth; ++k) columns[k] = k * step % kWidth;
      const InputQuantization input{.kind = kind,
                                    .order = {std::make_shared<const std::vector<int>>(columns)}};
      experts.push_back(builder.add_matrix(
          random.matrix(20, kWidth, {.element = Element::int4, .group_size = 32, .input = input})));
    }
    const Value x = builder.input(kInput, kWidth);
    const Value routes = builder.apply(op::Route{.top_k = 2}, pick(builder, x, {{0, 3}}));
    const Value copies =
        builder.apply(op::GroupedLinear{experts}, x, builder.apply(op::SortRoutes{}, routes));
    const Value y = builder.concat(
        {builder.apply(op::Combine{}, copies, routes), builder.apply(op::Linear{experts[0]}, x)});
    check({builder, y, {9}, random}, {kWidth, 1});
  }
}

}  // namespace
}  // namespace moraine::testing
