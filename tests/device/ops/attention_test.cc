#include <cmath>
#include <utility>

#include "device/ops/suite.h"

namespace moraine::testing {
namespace {

float scale_for(int dim) { return 1 / std::sqrt(static_cast<float>(dim)); }

Value attend(GraphBuilder& builder, Value qkv, Value angles, const op::RopeCache& write, float scale) {
  return builder.apply(op::Attention{write.cache, scale}, builder.apply(write, qkv, angles));
}

// The first half of the frequencies go by one axis of an image, and the others by the other.
Value patch_angles(GraphBuilder& builder, std::vector<float> frequencies, int first_axis) {
  std::vector<int> axes(frequencies.size() / 2, first_axis);
  axes.resize(frequencies.size(), 3 - first_axis);
  const InputId positions = builder.declare_input({ports::kMropePositions, 3, DType::i32});
  return builder.apply(op::RopeAngles{std::move(frequencies), 1, axes, positions});
}

// Beside such an epsilon a norm is a division by a power of two, which the gain undoes.
Norm norm_that_changes_nothing(int width) {
  return {{"gain", width, [=] { return std::vector(width, 0x1p30F); }}, std::nullopt, 0x1p60F};
}

OP_CASE(EncoderAttention) {
  for (const auto& [num_heads, head_dim] : {std::pair(3, 4), {2, 20}, {1, 72}}) {
    SCOPED_TRACE(::testing::Message() << num_heads << " heads of " << head_dim);
    GraphBuilder builder;
    const Value angles = patch_angles(builder, random.floats(head_dim / 2), 1);
    const Value y = builder.apply(op::EncoderAttention{2 * scale_for(head_dim)},
                                  builder.input(kInput, 3 * num_heads * head_dim), angles);
    Trial trial(builder, y, {1, 7, 96, 97, 7 * 37}, random);
    trial.lay_out_patches({1, 7, 12, 97, 37});
    check(trial, {head_dim + 7 * 37, 1, {}});
  }
}

OP_CASE(EncoderAttentionAfterAGridEmbedding) {
  for (const auto& [num_heads, dim] : {std::pair(3, 12), {2, 72}}) {
    SCOPED_TRACE(dim);
    const int width = 3 * num_heads * dim;
    GraphBuilder builder;
    const MatrixId table = builder.add_matrix(random.matrix(16, width, {}));
    const Value angles = patch_angles(builder, random.floats(dim / 2), 2);
    const op::AddGridEmbedding add{table, 4, builder.graph().find_input(ports::kMropePositions)};
    const Value qkv = builder.apply(add, builder.input(kInput, width));
    Trial trial(builder, builder.apply(op::EncoderAttention{scale_for(dim)}, qkv, angles), {5, 135, 1},
                random);
    trial.lay_out_patches({5, 5, 5});
    check(trial, {dim + 135, 1, {}});
  }
}

OP_CASE(EncoderAttentionBearsScoresFarApart) {
  GraphBuilder builder;
  const Value angles = patch_angles(builder, {0, 0}, 1);
  Trial trial(builder, builder.apply(op::EncoderAttention{1}, builder.input(kInput, 12), angles), {200},
              random);
  trial.lay_out_patches({20});
  for (int row = 0; row < trial.num_tokens(); ++row) {
    std::fill_n(&trial.input[row * 12], 8, 0.0F);
    trial.input[row * 12] = row % 2 == 0 ? 500 : -500;
    trial.input[row * 12 + 4] = row;
  }
  check(trial, {1, 1, {}});
}

struct AttentionShape {
  int kv_heads, group, dim, block_size, tokens;
  std::optional<int> window;
  Element element = Element::f32;

  CacheSpec cache() const { return {.num_heads = kv_heads, .head_dim = dim, .window = window}; }
  int input_width() const { return kv_heads * (group + 2) * dim; }
};

OP_CASE(Attention) {
  for (const AttentionShape shape : {AttentionShape{2, 2, 64, 16, 280},
                                     {1, 7, 10, 5, 140},
                                     {3, 1, 18, 4, 270, 37},
                                     {1, 50, 2, 48, 30},
                                     {2, 3, 80, 256, 300, 130},
                                     {1, 2, 6, 16, 20, 1},
                                     {2, 5, 4, 16, 1100},
                                     {1, 3, 4, 8, 1100, 530}}) {
    SCOPED_TRACE(::testing::Message() << "dim " << shape.dim);
    GraphBuilder builder;
    const Norm norm{random.vector(shape.dim), std::nullopt, 1e-6F};
    // Where that comes out even, only half of each head is rotated.
    const Value angles =
        builder.apply(op::RopeAngles{random.floats(shape.dim / (shape.dim % 4 == 0 ? 4 : 2), 0.3F), 1.1F});
    const Value y = attend(builder, builder.input(kInput, shape.input_width()), angles,
                           {builder.add_cache(shape.cache()), norm, norm}, scale_for(shape.dim));
    Trial trial(builder, y, {shape.tokens}, random);
    trial.block_size = shape.block_size;
    check(trial, {shape.dim + shape.tokens, 1, {}});
  }
}

// The offsets of an int8 cache shift the scores, and a sink with them.
OP_CASE(AttentionWithSinks) {
  for (const bool is_int8 : {false, true}) {
    GraphBuilder builder;
    CacheSpec spec{.num_heads = 2, .head_dim = 10, .window = 30};
    const auto int8 = [&] {
      return CacheQuantization{random.vector(20, 0.002F, 0.025F), random.vector(20, 9, 0)};
    };
    if (is_int8) spec.int8 = {int8(), int8()};
    const op::RopeCache write{builder.add_cache(spec)};
    const Value queries =
        builder.apply(write, builder.input(kInput, 100), builder.apply(op::RopeAngles{{0}}));
    const op::Attention attention{write.cache, scale_for(10), random.vector(6, 2, 1)};
    check({builder, builder.apply(attention, queries), {50}, random}, {10 + 30, 1, {}});
  }
}

// On a GPU's tensor cores, whole and split.
OP_CASE(AttentionWithSinksOverANarrowCache) {
  GraphBuilder builder;
  const op::RopeCache write{builder.add_cache({.num_heads = 1, .head_dim = 16})};
  const Value queries = builder.apply(write, builder.input(kInput, 80), builder.apply(op::RopeAngles{{0}}));
  const op::Attention attention{write.cache, scale_for(16), random.vector(3, 2, 3)};
  Trial trial(builder, builder.apply(attention, queries), {150, 2}, random);
  trial.cache_element = Element::f16;
  check(trial, {16 + 150, 1, {7}});
}

// With no norm and no rotation both sides round the very same keys, so the tolerance is still that of floats.
OP_CASE(AttentionOverANarrowCache) {
  for (const Element element : {Element::bf16, Element::f16, Element::int8}) {
    GraphBuilder builder;
    CacheSpec spec{.num_heads = 2, .head_dim = 22};
    const auto int8 = [&] {
      return CacheQuantization{random.vector(44, 0.002F, 0.015F), random.vector(44, 9, 0)};
    };
    if (element == Element::int8) spec.int8 = {int8(), int8()};
    const Value angles = builder.apply(op::RopeAngles{std::vector<float>(11)});
    const Value y = attend(builder, builder.input(kInput, 176), angles, {builder.add_cache(spec)}, 0.2F);
    Trial trial(builder, y, {150}, random);
    trial.cache_element = element;
    check(trial, {22 + 150, 1, {}});
  }
}

// Keys are neither normed nor rotated, so that both sides round the same ones to int8.
Trial integer_trial(const AttentionShape& shape, Random& random) {
  GraphBuilder builder;
  CacheSpec spec = shape.cache();
  const CacheQuantization scales{random.vector(spec.width(), 0.1F), random.vector(spec.width(), 0, 0)};
  if (shape.kv_heads > 1) spec.narrow = {scales, scales};
  const Value y = attend(builder, builder.input(kInput, shape.input_width()),
                         builder.apply(op::RopeAngles{{0}}), {builder.add_cache(spec)}, scale_for(shape.dim));
  Trial trial(builder, y, {shape.tokens, 3}, random);
  trial.block_size = shape.block_size;
  trial.cache_element = shape.element;
  return trial;
}

// An int16 code of a key or a query is off by at most 2 / 32,000 of the vector's length, which is sqrt(dim)
// of its usual channels. A score has both errors, and passes them on to the result.
Demands integer_demands(const AttentionShape& shape) {
  return {.terms = shape.dim + shape.tokens, .rounding = 2 * 2 * std::sqrt(shape.dim) / 32'000};
}

TEST_P(Ops, AttentionInIntegers) {
  if (!GetParam().runs_everything) GTEST_SKIP() << "it has no cache of integers";
  using enum Element;
  for (const AttentionShape shape : {AttentionShape{2, 2, 64, 16, 150, {}, int16},
                                     {1, 7, 17, 5, 140, {}, int16},
                                     {3, 1, 18, 4, 270, 37, int16},
                                     {1, 50, 16, 48, 9, {}, int16},
                                     {1, 1, 16, 6, 1100, 530, int16},
                                     {1, 2, 15, 16, 20, {}, int16},
                                     {2, 2, 64, 16, 150, {}, int8},
                                     {1, 3, 5, 3, 140, 37, int8},
                                     {2, 1, 18, 2, 30, 1, int8}}) {
    SCOPED_TRACE(::testing::Message() << "dim " << shape.dim << " in blocks of " << shape.block_size);
    check(integer_trial(shape, random), integer_demands(shape));
  }
}

// Equal channels make the largest products of keys, and equal keys the largest sums of values.
TEST_P(Ops, AttentionInIntegersBearsItsLargestSums) {
  if (!GetParam().runs_everything) GTEST_SKIP() << "it has no cache of integers";
  const AttentionShape shape{1, 1, 64, 16, 130, {}, Element::int16};
  Trial trial = integer_trial(shape, random);
  for (int row = 0; row < trial.num_tokens(); ++row) {
    float* query = &trial.input[row * shape.input_width()];
    const bool is_chosen = row % 9 != 0;
    std::fill_n(query, 2 * shape.dim, 45'999.0F / 8 / 4096);
    if (!is_chosen) std::fill_n(query + shape.dim, shape.dim, 0.0F);
    std::fill_n(query + 2 * shape.dim, shape.dim, is_chosen ? -31'999.0F / 4096 : 0);
  }
  check(trial, integer_demands(shape));
}

// A distant value is off by at most 1 / 125 of its largest channel. A group's weights have 250 steps or more,
// and their roundings add up to about two of them.
Demands distant_demands(const AttentionShape& shape) {
  Demands demands = integer_demands(shape);
  demands.rounding += 1.0 / 125 + 2.0 / 250;
  return demands;
}

// From position 768 on, some keys are distant. Large queries give a few keys all the weight, wherever they
// are, so that a wrong one shows.
TEST_P(Ops, AttentionInIntegersOverDistantKeys) {
  if (!GetParam().runs_everything) GTEST_SKIP() << "it has no cache of integers";
  using enum Element;
  for (const AttentionShape shape : {AttentionShape{1, 5, 32, 16, 780, {}, int16},
                                     {1, 1, 64, 5, 775, {}, int16},
                                     {1, 1, 48, 16, 775, {}, int16},
                                     {2, 1, 32, 32, 775, {}, int8},
                                     {1, 1, 32, 12, 1290, {}, int8}}) {
    SCOPED_TRACE(::testing::Message() << "dim " << shape.dim << " in blocks of " << shape.block_size);
    Trial trial = integer_trial(shape, random);
    for (int i = 0; i < std::ssize(trial.input); ++i) {
      if (i % shape.input_width() < shape.kv_heads * shape.group * shape.dim) trial.input[i] *= 4;
    }
    check(trial, distant_demands(shape));
    const Table rows = trial.run(target());
    trial.block_size = shape.block_size == 16 ? 2 : 16;
    EXPECT_TRUE(is_within(0, trial.run(target()), rows));
  }
}

// Equal weights all round up, and meet the largest values.
TEST_P(Ops, DistantKeysBearTheirLargestSums) {
  if (!GetParam().runs_everything) GTEST_SKIP() << "it has no cache of integers";
  for (const Element element : {Element::int16, Element::int8}) {
    const AttentionShape shape{1, 1, 32, 16, 770, {}, element};
    Trial trial = integer_trial(shape, random);
    for (int row = 0; row < trial.num_tokens(); ++row) {
      float* query = &trial.input[row * shape.input_width()];
      std::fill_n(query, shape.dim, 0.0F);
      for (int i = 0; i < shape.dim; ++i) {
        query[2 * shape.dim + i] = (i % 2 == 0 ? 31'999.0F : -31'999.0F) / 4096;
      }
    }
    check(trial, integer_demands(shape));
  }
}

TEST_P(Ops, ADistantKeyThatIsNotFiniteShows) {
  if (!GetParam().runs_everything) GTEST_SKIP() << "it has no cache of integers";
  const AttentionShape shape{1, 1, 32, 16, 770, {}, Element::int16};
  Trial trial = integer_trial(shape, random);
  trial.input[5 * shape.input_width() + shape.dim] = std::numeric_limits<float>::infinity();
  EXPECT_TRUE(std::isnan(trial.run(target())[shape.tokens - 1][0]));
}

// As in a model's last layer, where a device need not make the queries of other rows.
OP_CASE(AttentionForOutputsAlone) {
  for (const bool is_fused : {true, false}) {
    GraphBuilder builder;
    const Value x = builder.input(kInput, 9);
    const auto project = [&](int outputs) {
      return times(builder, x, random.matrix(outputs, 9, {Element::f32}));
    };
    const Value qkv = is_fused ? project(7 * 20) : builder.concat({project(5 * 20), project(2 * 20)});
    const Value y = attend(builder, qkv, builder.apply(op::RopeAngles{random.floats(10)}),
                           {builder.add_cache({.num_heads = 1, .head_dim = 20})}, scale_for(20));
    Trial trial(builder, builder.apply(op::SelectOutputs{}, y), {30, 4}, random);
    trial.output_stride = 7;
    check(trial, {9 + 20 + 30, 1});
  }
}

TEST_P(Ops, AttentionInIntegersShowsWhatIsNotFiniteToThoseThatSeeIt) {
  if (!GetParam().runs_everything) GTEST_SKIP() << "it has no cache of integers";
  constexpr int kRow = 5;
  for (const Element element : {Element::int16, Element::int8}) {
    for (const int column : {16 + 3, 32 + 3}) {
      const AttentionShape shape{1, 1, 16, 16, 12, 3, element};
      Trial trial = integer_trial(shape, random);
      trial.input[kRow * shape.input_width() + column] = -std::numeric_limits<float>::infinity();
      const Table rows = trial.run(target());
      for (int row = 0; row < shape.tokens; ++row) {
        EXPECT_EQ(std::isnan(rows[row][0]), row >= kRow && row < kRow + *shape.window) << row;
      }
    }
  }
}

// The shapes straddle the tiles of a GPU's kernels.
OP_CASE(AttentionOfTwoSequences) {
  using enum Element;
  for (const AttentionShape shape : {AttentionShape{1, 3, 128, 16, 70, {}, f16},
                                     {2, 1, 24, 5, 300, {}, bf16},
                                     {1, 2, 16, 4, 200, 150, f16},
                                     {1, 70, 8, 16, 6, {}, bf16},
                                     {1, 2, 256, 32, 40, {}, f16},
                                     {2, 2, 16, 7, 45, 1, int8},
                                     {2, 2, 10, 16, 140, {}, f32}}) {
    SCOPED_TRACE(::testing::Message() << shape.kv_heads << " x " << shape.group << " heads of " << shape.dim);
    CacheSpec spec = shape.cache();
    const auto scales = [&] {
      return CacheQuantization{random.vector(spec.width(), 0.002F, 0.02F), random.vector(spec.width(), 9, 0)};
    };
    if (shape.element == int8) spec.int8 = {scales(), scales()};
    GraphBuilder builder;
    // A narrow cache gets keys that are neither normed nor rotated, so that both sides round the same ones.
    op::RopeCache write{builder.add_cache(spec), random.norm(shape.dim)};
    if (shape.element == f32) write.key_norm = random.norm(shape.dim, true, true);
    const Value angles =
        builder.apply(op::RopeAngles{random.floats(shape.dim / 4, shape.element == f32 ? 0.3F : 1e-30F)});
    const Value y =
        attend(builder, builder.input(kInput, shape.input_width()), angles, write, scale_for(shape.dim));
    Trial trial(builder, y, {3, shape.tokens}, random);
    trial.block_size = shape.block_size;
    trial.cache_element = shape.element == int8 ? f16 : shape.element;
    check(trial, {shape.dim + shape.tokens, 1, shape.tokens < 100 ? std::vector{1, 11} : std::vector{9, 2}});
  }
}

// Three cache groups, of which the first has two layers.
Trial windows_trial(int block_size, Element element, std::vector<int> lengths, Random& random) {
  GraphBuilder builder;
  const Value angles = builder.apply(op::RopeAngles{std::vector<float>(4)});
  const Value x = builder.input(kInput, 64);
  std::vector<Value> layers;
  for (const std::optional<int> window : std::vector<std::optional<int>>{17, {}, 6, {}}) {
    const CacheId cache = builder.add_cache({.num_heads = 2, .head_dim = 8, .window = window});
    const int shift = 1 + cache;
    layers.push_back(attend(builder, pick(builder, x, {{shift, 64}, {0, shift}}), angles, {cache}, 0.4F));
  }
  Trial trial(builder, builder.concat(layers), std::move(lengths), random);
  trial.block_size = block_size;
  trial.cache_element = element;
  return trial;
}

// A trial's tables have BlockTables::kNone for the blocks that have left a window.
OP_CASE(WindowsBesideFullAttention) {
  for (const auto& [block_size, element] :
       {std::pair(4, Element::f32), {16, Element::f16}, {5, Element::bf16}}) {
    SCOPED_TRACE(block_size);
    check(windows_trial(block_size, element, {70, 9}, random), {8 + 70, 1, {1, 13}});
  }
}

TEST_P(Ops, TheBlocksOfAWindowServeInTurn) {
  constexpr int kChunk = 3;
  const Trial trial = windows_trial(4, Element::f32, {20 * kChunk}, random);
  if (!can_run(trial.graph)) return;
  Capacity capacity = trial.capacity(kChunk);
  for (auto& [retention, num_blocks] : capacity.cache_groups) {
    if (retention.kind == Retention::Kind::sliding) num_blocks = retention.blocks_in_window(4) + 1;
  }
  Runner runner(target(), trial.graph, capacity);
  const std::vector<Token> tokens(trial.num_tokens());
  Table got;
  for (int first = 0; first < trial.num_tokens(); first += kChunk) {
    const std::vector rows = {first, first + 1, first + 2};
    const Binding input{kInput, RowsView::of(trial.input, trial.input_width), rows};
    std::ranges::copy(runner.run(lone_step(capacity, tokens, {first, first + kChunk}), {&input, 1}),
                      std::back_inserter(got));
  }
  const Table expected = trial.run({});
  EXPECT_TRUE(is_within(tolerance(expected, {8 + 60, 1}), got, expected));
}

struct LatentShape {
  int heads, rank, rotary, block_size;
  std::vector<int> lengths;
  Element element = Element::f32;

  CacheSpec cache() const { return {.num_heads = 1, .head_dim = rank + rotary, .latent_rank = rank}; }
};

// `rows` makes a value of that width. Narrow latents are neither normed nor rotated, so that both sides round
// the very same ones.
Trial latent_trial(GraphBuilder& builder, const LatentShape& shape, const std::function<Value(int)>& rows,
                   float amplitude, float scale, Random& random) {
  const bool is_wide = shape.element == Element::f32;
  const op::LatentCache write{builder.add_cache(shape.cache()), shape.heads,
                              is_wide ? random.norm(shape.rank, true) : norm_that_changes_nothing(shape.rank),
                              shape.heads % 2 == 1};
  const Value angles =
      builder.apply(is_wide ? op::RopeAngles{random.floats(shape.rotary / 2, 0.3F), amplitude}
                            : op::RopeAngles{std::vector<float>(shape.rotary / 2)});
  const Value queries = rows(shape.heads * (shape.rotary + 3));
  const Value rotary = builder.apply(write, queries, rows(shape.rank + shape.rotary), angles);
  const Value y =
      builder.apply(op::LatentAttention{write.cache, scale}, rows(shape.heads * shape.rank), rotary);
  Trial trial(builder, y, shape.lengths, random);
  trial.block_size = shape.block_size;
  trial.cache_element = shape.element;
  return trial;
}

// With 21 heads the whole sequence is tiles enough to be a CPU's tasks, while chunks are split into spans.
OP_CASE(LatentAttention) {
  for (const LatentShape& shape : {LatentShape{21, 5, 2, 16, {400}},
                                   {3, 80, 16, 5, {200}},
                                   {70, 17, 6, 48, {14}},
                                   {1, 1, 2, 256, {200}},
                                   {2, 23, 4, 16, {200}, Element::f16},
                                   {2, 23, 4, 3, {30}, Element::bf16}}) {
    SCOPED_TRACE(::testing::Message() << "rank " << shape.rank);
    const int dim = shape.rank + shape.rotary;
    GraphBuilder builder;
    const auto rows = [&](int width) {
      const MatrixId table = builder.add_matrix(random.matrix(shape.lengths[0], width, {Element::f32}));
      return builder.scale(builder.apply(op::Embed{table}), 4);
    };
    check(latent_trial(builder, shape, rows, 1.1F, 2 * scale_for(dim), random),
          {dim + shape.lengths[0], 1, {}});
  }
}

TEST_P(Ops, LatentAttentionInIntegers) {
  if (!GetParam().runs_everything) GTEST_SKIP() << "it does not attend in integers";
  for (const LatentShape& shape : {LatentShape{2, 23, 4, 16, {211}, Element::int8},
                                   {3, 24, 8, 3, {205, 2}, Element::int16},
                                   {70, 17, 6, 16, {7}, Element::int16},
                                   {1, 512, 64, 16, {9}, Element::int16}}) {
    SCOPED_TRACE(::testing::Message() << "rank " << shape.rank);
    const int dim = shape.rank + shape.rotary;
    GraphBuilder builder;
    const Value x = builder.input(kInput, (shape.heads + 1) * dim + shape.heads * 3);
    int taken = 0;
    const auto next = [&](int width) {
      return pick(builder, x, {Range{0, width} + std::exchange(taken, taken + width)});
    };
    Trial trial = latent_trial(builder, shape, next, 1, scale_for(shape.rank), random);
    // In the first latent: what fp8 holds without an exponent, and its ties.
    std::ranges::copy(std::array{0.0F, 0x1p-10F, 0x1.8p-9F, -0x1.fp-7F, 1.0625F, 1.1875F},
                      &trial.input[shape.heads * (shape.rotary + 3)]);
    check(trial, integer_demands({.dim = dim, .tokens = shape.lengths[0]}));
  }
}

OP_CASE(LatentAttentionOfTwoSequences) {
  for (const LatentShape& shape : {LatentShape{5, 512, 64, 16, {36, 2}, Element::f16},
                                   {2, 24, 8, 16, {150, 2}, Element::bf16},
                                   {3, 17, 6, 16, {40, 2}},
                                   {4, 9, 4, 16, {9, 2}}}) {
    SCOPED_TRACE(::testing::Message() << "rank " << shape.rank);
    GraphBuilder builder;
    const Value x = builder.input(kInput, (shape.heads + 1) * (shape.rank + shape.rotary) + shape.heads * 3);
    int taken = 0;
    const auto next = [&](int width) {
      return pick(builder, x, {Range{0, width} + std::exchange(taken, taken + width)});
    };
    check(latent_trial(builder, shape, next, 1, scale_for(shape.rank), random),
          {shape.rank + shape.lengths[0], 1, {4}});
  }
}

OP_CASE(MultiHeadLatentAttention) {
  const LatentShape shape{3, 24, 8, 16, {21, 2}};
  constexpr int kKeyDim = 10;
  const int query_width = shape.heads * (kKeyDim + shape.rotary);
  GraphBuilder builder;
  op::MultiHeadLatentAttention attention{
      {builder.add_cache(shape.cache()), shape.heads, random.norm(shape.rank)},
      scale_for(kKeyDim + shape.rotary)};
  for (const auto& [outputs, inputs] : {std::pair(shape.rank, kKeyDim), {13, shape.rank}}) {
    for (int head = 0; head < shape.heads; ++head) {
      attention.matrices.push_back(builder.add_matrix(random.matrix(outputs, inputs, {Element::f32})));
    }
  }
  const Value x = builder.input(kInput, query_width + shape.rank + shape.rotary);
  const Value y = builder.append(
      attention, {pick(builder, x, {{0, query_width}}), pick(builder, x, {{query_width, builder.width(x)}}),
                  builder.apply(op::RopeAngles{random.floats(shape.rotary / 2)})})[0];
  check({builder, y, shape.lengths, random}, {kKeyDim + 2 * shape.rank + shape.rotary + 21, 1});
}

}  // namespace
}  // namespace moraine::testing
