#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "base/floats.h"
#include "base/vectors.h"
#include "checkpoint/recipes/recipe.h"
#include "device/cpu/cpu_device.h"
#include "device/cpu/random_graphs.h"
#include "device/cpu/self_check.h"
#include "graph/passes.h"
#include "graph/reference.h"

namespace moraine::cpu::emulated_avx512 {
extern const Kernels kernels;
}
namespace moraine::cpu::emulated_avx_vnni {
extern const Kernels kernels;
}

// Every op, on every instruction set that this CPU has, against its scalar definition.
namespace moraine::testing {
namespace {

using Table = std::vector<std::vector<float>>;

// One sequence, whose tokens are 0, 1, 2 and so on, with a row of input for each.
struct Case {
  Graph graph;
  int num_tokens = 0;
  std::vector<float> input;
  int block_size = 16;
  Element cache_element = Element::f32;
  std::vector<std::array<int, 3>> rope_positions;
  std::vector<const float*> picture_rows;

  // If there are any, the tokens are these sequences instead, which are never cut.
  std::vector<Range> pictures;
};

template <typename T>
std::span<const T> part_of(const std::vector<T>& all, int first, int count) {
  return all.empty() ? std::span<const T>() : std::span(all).subspan(first, count);
}

// Feeds the pictures `chunk` at a time.
Table evaluate_pictures(Device& device, const Case& test, int chunk) {
  const auto program = device.load(test.graph, {test.num_tokens, test.num_tokens});
  const std::vector<Token> tokens(test.num_tokens);
  const size_t width = test.input.size() / test.num_tokens;
  Table table;
  for (size_t next = 0; next < test.pictures.size();) {
    const int first = test.pictures[next].begin;
    std::vector<StepSequence> sequences;
    while (next < test.pictures.size() && std::ssize(sequences) < chunk) {
      sequences.push_back({test.pictures[next++] + -first});
    }
    const int count = sequences.back().rows.end;
    const ResultRows rows =
        program->eager().run({.tokens = part_of(tokens, first, count),
                              .sequences = sequences,
                              .input = part_of(test.input, first * width, count * width),
                              .rope_positions = part_of(test.rope_positions, first, count)})[0];
    for (int row = 0; row < count; ++row) table.emplace_back(rows[row].begin(), rows[row].end());
  }
  return table;
}

// Feeds the tokens `chunk` at a time, and returns a row of the result for each.
Table evaluate(Device& device, const Case& test, int chunk) {
  if (!test.pictures.empty()) return evaluate_pictures(device, test, chunk);
  const int num_blocks = ceil_div(test.num_tokens, test.block_size);
  std::vector<int> blocks(num_blocks);
  std::iota(blocks.rbegin(), blocks.rend(), 0);
  std::vector<int> positions(test.num_tokens);
  std::iota(positions.begin(), positions.end(), 0);
  std::vector<int> slots = positions;
  for (int& slot : slots) slot = blocks[slot / test.block_size] * test.block_size + slot % test.block_size;
  const size_t width = test.input.size() / test.num_tokens;

  const auto program = device.load(test.graph, {.num_tokens = chunk,
                                                .num_outputs = chunk,
                                                .num_blocks = num_blocks,
                                                .block_size = test.block_size,
                                                .cache_element = test.cache_element,
                                                .num_states = 1});
  const auto plan = program->capture(chunk);
  Table table;
  for (int first = 0; first < test.num_tokens; first += chunk) {
    const int count = std::min(chunk, test.num_tokens - first);
    const StepSequence sequence{{0, count}, blocks, first == 0 ? -1 : 0};
    std::vector<int> saves(count, -1);
    saves.back() = 0;
    const ResultRows rows = plan->run({.tokens = std::span(positions).subspan(first, count),
                                       .positions = std::span(positions).subspan(first, count),
                                       .slots = std::span(slots).subspan(first, count),
                                       .sequences = {&sequence, 1},
                                       .input = std::span(test.input).subspan(first * width, count * width),
                                       .rope_positions = part_of(test.rope_positions, first, count),
                                       .picture_rows = part_of(test.picture_rows, first, count),
                                       .state_saves = saves})[0];
    for (int row = 0; row < count; ++row) table.emplace_back(rows[row].begin(), rows[row].end());
  }
  return table;
}

class Ops : public ::testing::TestWithParam<const cpu::Kernels*> {
 protected:
  Case make_case(GraphBuilder& builder, Value result, int num_tokens, int input_width, float deviation = 1) {
    Case test{std::move(builder).finish({result}), num_tokens,
              random.floats(num_tokens * input_width, deviation)};
    quantize_inputs(test.graph);
    return test;
  }

  Table on_cpu(const Case& test, int chunk, int threads) {
    ThreadPool pool(threads);
    CpuDevice device(pool, *GetParam());
    return evaluate(device, test, chunk);
  }

  // With a picture of each of these sizes.
  Case make_pictures(GraphBuilder& builder, Value result, std::initializer_list<std::pair<int, int>> grids,
                     int input_width, float deviation = 1) {
    std::vector<Range> pictures;
    std::vector<std::array<int, 3>> places;
    for (const auto& [rows, columns] : grids) {
      pictures.push_back(Range{0, rows * columns} + static_cast<int>(places.size()));
      for (int i = 0; i < rows * columns; ++i) places.push_back({0, i / columns, i % columns});
    }
    Case test = make_case(builder, result, pictures.back().end, input_width, deviation);
    test.pictures = std::move(pictures);
    test.rope_positions = std::move(places);
    return test;
  }

  // A float sum of n terms errs by about sqrt(n) roundings, each relative to the size of the result's values.
  // However the tokens are cut up, the bits must not change at all.
  void check(const Case& test, int terms) {
    ReferenceDevice reference;
    const Table expected = evaluate(reference, test, test.num_tokens);
    float largest = 0;
    for (const auto& row : expected) {
      for (const float value : row) largest = std::max(largest, std::abs(value));
    }
    ASSERT_GT(largest, 0);
    const double tolerance = 4 * std::sqrt(terms) * 0x1p-24 * largest;

    const Table whole = on_cpu(test, test.num_tokens, 1);
    for (size_t row = 0; row < expected.size(); ++row) {
      for (size_t i = 0; i < expected[row].size(); ++i) {
        ASSERT_NEAR(whole[row][i], expected[row][i], tolerance) << "row " << row << ", column " << i;
      }
    }
    for (const int chunk : {1, 2, 3, 5, 11}) {
      ASSERT_TRUE(on_cpu(test, chunk, 1 + chunk % 2) == whole) << "chunk " << chunk;
    }
  }

  Random random{2026};
};

TEST_P(Ops, Linear) {
  for (const auto& [name, format] : all_formats()) {
    for (const auto& [outputs, inputs] : {std::pair(1, 1), {17, 33}, {64, 128}, {150, 205}}) {
      SCOPED_TRACE(::testing::Message() << name << ", " << outputs << " x " << inputs);
      GraphBuilder builder;
      Matrix matrix = random.matrix(outputs, inputs, format);
      if (format.bf16_scales) matrix.input_multipliers = random.vector(inputs);
      const Value y = builder.linear(builder.input(inputs), builder.add_matrix(matrix));
      check(make_case(builder, y, 20, inputs), inputs);
    }
  }
}

TEST_P(Ops, IntegerSumsAreExactAtTheEndsOfTheRange) {
  constexpr int kInputs = 1000;
  for (const auto& [element, weight] :
       {std::pair(Element::int8, -128), {Element::int8, 127}, {Element::int4, -8}, {Element::int4, 7}}) {
    const MatrixFormat format{.element = element, .input = {InputQuantization::Kind::fixed}};
    const auto read = [value = static_cast<std::byte>(weight)](Range) {
      return MatrixRows{.values = std::vector(kInputs, value), .scales = {1}};
    };
    GraphBuilder builder;
    const Value y =
        builder.linear(builder.input(kInputs), builder.add_matrix({"w", "", 1, kInputs, format, read}));
    Case test = make_case(builder, y, 2, kInputs);
    std::fill_n(test.input.begin(), kInputs, -500);
    std::fill_n(test.input.begin() + kInputs, kInputs, 500);
    EXPECT_EQ(on_cpu(test, 2, 1), (Table{{-128.0F * kInputs * weight}, {127.0F * kInputs * weight}}));
  }
}

// Every pair of neighbouring codes, against the weights that bring their products nearest to 16 bits.
TEST_P(Ops, IntegerSumsAreExactForEveryPairOfCodes) {
  constexpr int kInputs = 512;
  constexpr std::array<std::array<int, 2>, 4> kWeights = {
      {{127, 127}, {127, -128}, {-128, 127}, {-128, -128}}};
  const auto read = [&](Range outputs) {
    MatrixRows rows{.scales = std::vector<float>(outputs.size(), 1)};
    for (int i = outputs.begin * kInputs; i < outputs.end * kInputs; ++i) {
      rows.values.push_back(static_cast<std::byte>(kWeights[i / kInputs][i % 2]));
    }
    return rows;
  };
  const MatrixFormat format{.element = Element::int8, .input = {InputQuantization::Kind::fixed}};
  GraphBuilder builder;
  const Value y =
      builder.linear(builder.input(kInputs), builder.add_matrix({"w", "", 4, kInputs, format, read}));
  Case test = make_case(builder, y, 256, kInputs);
  Table expected;
  for (int first = -128; first < 128; ++first) {
    for (int second = -128; second < 128; ++second) {
      float* pair = &test.input[(first + 128) * kInputs + 2 * (second + 128)];
      pair[0] = first;
      pair[1] = second;
    }
    expected.emplace_back();
    for (const auto [a, b] : kWeights) expected.back().push_back(256 * first * a - 128 * b);
  }
  EXPECT_EQ(on_cpu(test, 256, 1), expected);
}

// Each row of inputs is a row of the weights, which makes the largest sums that there can be.
TEST_P(Ops, Int16ProductsNeverOverflowAndBeatBfloat16) {
  constexpr int kRows = 24;
  constexpr int kInputs = 700;
  std::vector<float> x = random.floats(kRows * kInputs);
  std::fill_n(x.begin(), kInputs, -1.0F);
  for (int row = 1; row < kRows; ++row) x[row * kInputs + row * 29] *= std::pow(1.5F, row);  // up to 11,000
  const std::vector<BFloat16> weights(x.begin(), x.end());
  const Matrix stored{
      "w", "", kRows, kInputs, {Element::bf16}, [&](Range rows) {
        return MatrixRows{.values = to_bytes(std::vector(weights.data() + rows.begin * kInputs,
                                                         weights.data() + rows.end * kInputs))};
      }};
  const auto product = [&](const Matrix& matrix, const std::vector<float>& input) {
    GraphBuilder builder;
    Case test = make_case(builder, builder.linear(builder.input(kInputs), builder.add_matrix(matrix)), kRows,
                          kInputs);
    test.input = input;
    return on_cpu(test, kRows, 1);
  };
  const Table exact = product(stored, x);
  const Table in_bf16 = product(stored, {weights.begin(), weights.end()});
  const Table in_int16 = product(with_int16_encoder(as_stored)({stored}, MatrixRole::encoder)[0], x);

  const auto length = [&](int row) { return std::sqrt(double{exact[row][row]}); };
  double bf16_squares = 0;
  double int16_squares = 0;
  for (int i = 0; i < kRows * kRows; ++i) {
    const auto [row, column] = std::div(i, kRows);
    if (row == column) {
      EXPECT_NEAR(in_int16[row][row] / exact[row][row], 1, 1e-3) << row;
    } else {
      bf16_squares += std::pow((in_bf16[row][column] - exact[row][column]) / length(row) / length(column), 2);
      int16_squares +=
          std::pow((in_int16[row][column] - exact[row][column]) / length(row) / length(column), 2);
    }
  }
  EXPECT_GT(int16_squares, 0);
  EXPECT_LT(std::sqrt(int16_squares / bf16_squares), 0.25);
}

TEST_P(Ops, ARowOfZerosQuantizesToZeros) {
  const Matrix matrix =
      random.matrix(5, 9, {.element = Element::int8, .input = {InputQuantization::Kind::per_token}});
  GraphBuilder builder;
  const Value y = builder.linear(builder.input(9), builder.add_matrix(matrix));
  Case test = make_case(builder, y, 1, 9);
  std::ranges::fill(test.input, 0);
  EXPECT_EQ(on_cpu(test, 1, 1)[0], matrix.read({0, 5}).bias);
}

TEST_P(Ops, Embed) {
  for (const auto& [name, format] : all_formats()) {
    SCOPED_TRACE(name);
    GraphBuilder builder;
    const Value y = builder.embed(builder.add_matrix(random.matrix(37, 141, format)));
    check(make_case(builder, y, 37, 0), 1);
  }
}

TEST_P(Ops, NormsScalesAndGates) {
  for (const int width : {2, 30, 64, 1002}) {
    GraphBuilder builder;
    const Value x = builder.input(width);
    const Value update = builder.norm(builder.scale(x, -3), {random.vector(width), std::nullopt, 0.1F});
    const auto [normed, sum] =
        builder.add_norm(x, update, {random.vector(width), random.vector(width), 1e-6F});
    const Value y = builder.concat(
        {builder.add(normed, x), builder.scale(builder.silu_mul(builder.scale(sum, 20)), 1e-4F), sum});
    check(make_case(builder, y, 12, width), width);
  }
}

TEST_P(Ops, LayerNormsGelusAndSigmoids) {
  for (const int width : {3, 16, 37}) {
    for (const bool by_tanh : {false, true}) {
      GraphBuilder builder;
      const Value x = builder.input(width + 1);
      const Value row = builder.pick_columns(x, {{2, width + 1}, {0, 1}});
      const Value normed = builder.norm(row, {random.vector(width), random.vector(width), 1e-6F, true});
      const Value y = builder.concat({normed, builder.gelu(row, {by_tanh}), builder.sigmoid_mul(normed, row),
                                      builder.sigmoid_mul(row, builder.pick_columns(x, {{1, 2}}))});
      check(make_case(builder, y, 40, width + 1, 3), 4);
    }
  }
}

TEST_P(Ops, PictureRowsAndThreeAxes) {
  const std::vector<float> features = random.floats(60);
  GraphBuilder builder;
  const Value x =
      builder.picture_rows(builder.picture_rows(builder.input(21)), {.first_column = 21, .adds = true});
  const Value angles = builder.rope_angles({.frequencies = random.floats(4), .axes = {0, 1, 2, 1}});
  Case test = make_case(builder, builder.concat({x, angles}), 12, 21);
  check(test, 1);
  for (int token = 0; token < test.num_tokens; ++token) {
    test.picture_rows.push_back(token % 3 == 0 ? nullptr : &features[token]);
    test.rope_positions.push_back({random.between(0, 9), random.between(0, 9), random.between(0, 9)});
  }
  check(test, 1);
}

TEST_P(Ops, GridEmbedding) {
  for (const int side : {1, 5}) {
    GraphBuilder builder;
    const MatrixId table = builder.add_matrix(random.matrix(side * side, 19, {}));
    const Value y = builder.add_grid_embedding(builder.input(19), {table, side});
    check(make_pictures(builder, y, {{1, 1}, {2, 9}, {5, 5}, {7, 1}}, 19), 4);
  }
}

TEST_P(Ops, EncoderAttention) {
  for (const auto& [num_heads, head_dim] : {std::pair(3, 4), {2, 20}, {1, 72}}) {
    SCOPED_TRACE(::testing::Message() << num_heads << " heads of " << head_dim);
    GraphBuilder builder;
    std::vector<int> axes(head_dim / 4, 1);
    axes.resize(head_dim / 2, 2);
    const Value angles = builder.rope_angles({.frequencies = random.floats(head_dim / 2), .axes = axes});
    const int width = 3 * num_heads * head_dim;
    const Value y = builder.encoder_attention(builder.input(width), angles, {2 / std::sqrt(1.0F * head_dim)});
    check(make_pictures(builder, y, {{1, 1}, {1, 7}, {8, 12}, {1, 97}, {7, 37}}, width), head_dim + 7 * 37);
  }
}

TEST_P(Ops, EncoderAttentionBearsScoresFarApart) {
  GraphBuilder builder;
  const Value angles = builder.rope_angles({.frequencies = {0, 0}, .axes = {1, 2}});
  Case test =
      make_pictures(builder, builder.encoder_attention(builder.input(12), angles, {1}), {{10, 20}}, 12);
  for (int row = 0; row < test.num_tokens; ++row) {
    std::fill_n(&test.input[row * 12], 8, 0.0F);
    test.input[row * 12] = row % 2 == 0 ? 500 : -500;
    test.input[row * 12 + 4] = row;
  }
  check(test, 1);
}

TEST_P(Ops, GatedDelta) {
  for (const StateSpec& spec : {StateSpec{2, 1, 1, 1}, {6, 12, 10, 4}, {2, 33, 83, 2}, {4, 64, 64, 4}}) {
    SCOPED_TRACE(::testing::Message() << spec.key_dim << " x " << spec.value_dim);
    GraphBuilder builder;
    const Value y = random.gated_delta(builder, spec, 2);
    check(make_case(builder, y, 30, builder.width(Value{0})), 30 * spec.key_dim);
  }
}

// Three slots hold the states after tokens 1, 3 and 4 of one text. Then sequences go on from those.
TEST_P(Ops, StatesAreSavedAndSharedBetweenSequences) {
  GraphBuilder builder;
  const Value y = random.gated_delta(builder, {4, 12, 20, 4}, 2);
  const int width = builder.width(Value{0});
  const Case test = make_case(builder, y, 8, width);
  ThreadPool pool(2);
  CpuDevice cpu(pool, *GetParam());
  ReferenceDevice reference;
  for (Device* device : std::initializer_list<Device*>{&cpu, &reference}) {
    const Table expected = evaluate(*device, test, test.num_tokens);
    const auto program = device->load(test.graph, {.num_tokens = 8, .num_states = 3});
    const auto run = [&](const std::vector<Token>& tokens, const std::vector<StepSequence>& sequences,
                         const std::vector<int>& saves) {
      std::vector<float> input;
      for (const Token token : tokens) {
        std::ranges::copy(part_of(test.input, token * width, width), std::back_inserter(input));
      }
      const ResultRows rows = program->eager().run(
          {.tokens = tokens, .sequences = sequences, .input = input, .state_saves = saves})[0];
      for (int row = 0; row < std::ssize(tokens); ++row) {
        EXPECT_TRUE(std::ranges::equal(rows[row], expected[tokens[row]])) << "row " << row;
      }
    };
    run({0, 1, 2, 3, 4, 5}, {{{0, 6}}}, {-1, 0, -1, 1, 2, -1});
    run({2, 3, 2, 4, 0}, {{{0, 2}, {}, 0}, {{2, 3}, {}, 0}, {{3, 4}, {}, 1}, {{4, 5}}}, {});
    // The first two swap their slots, and the last starts from one that the third overwrites.
    run({2, 4, 5, 6, 5}, {{{0, 1}, {}, 0}, {{1, 2}, {}, 1}, {{2, 4}, {}, 2}, {{4, 5}, {}, 2}},
        {1, 0, 2, 2, -1});
    run({5, 3, 7}, {{{0, 1}, {}, 0}, {{1, 2}, {}, 1}, {{2, 3}, {}, 2}}, {});
  }
}

TEST_P(Ops, Experts) {
  for (const auto& [name, format] : all_formats()) {
    SCOPED_TRACE(name);
    constexpr int kExperts = 7;
    constexpr int kWidth = 71;
    GraphBuilder builder;
    std::vector<MatrixId> experts;
    for (MatrixFormat own = format; experts.size() < kExperts;
         own.input.offset += own.input.offset != 0 ? 1 : 0) {
      experts.push_back(builder.add_matrix(
          random.matrix(70, kWidth, experts.size() == 2 && format.group_size > 0 ? MatrixFormat{} : own)));
    }
    const Value x = builder.input(kWidth);
    const Value scores =
        builder.linear(x, builder.add_matrix(random.matrix(kExperts, kWidth, {Element::f32})));
    const Value routes = builder.route(scores, {.top_k = 3, .renormalize = format.has_scales()});
    const Value y = builder.combine(builder.grouped_linear(x, builder.dispatch(routes), experts), routes);
    check(make_case(builder, y, 23, kWidth), 4 * kWidth);
  }
}

// Each expert's product is its own row of the identity, so the result shows every choice with its weight.
TEST_P(Ops, Routing) {
  using enum op::Route::Scoring;
  constexpr int kExperts = 24;
  const Vector bias = random.vector(kExperts, 0.3F, 0);
  for (const op::Route& route : {op::Route{5, false, 16, softmax, std::nullopt, 4, 2},
                                 {3, true, 2.5F, sigmoid, bias, 8, 3},
                                 {4, false, 1, sigmoid, bias},
                                 {2, true, 1, sigmoid, bias, kExperts, 2},
                                 {6, true, 1, sigmoid, bias, 4, 1}}) {
    SCOPED_TRACE(::testing::Message() << "top_k " << route.top_k);
    GraphBuilder builder;
    std::vector<MatrixId> experts;
    for (int e = 0; e < kExperts; ++e) {
      MatrixRows rows{.values = std::vector<std::byte>(kExperts * kExperts * 4),
                      .bias = std::vector<float>(kExperts)};
      rows.bias[e] = 1;
      experts.push_back(
          builder.add_matrix({"e", "", kExperts, kExperts, {Element::f32}, [rows](Range) { return rows; }}));
    }
    const Value logits = builder.input(kExperts);
    const Value routes = builder.route(logits, route);
    const Value y =
        builder.combine(builder.grouped_linear(logits, builder.dispatch(routes), experts), routes);
    check(make_case(builder, y, 60, kExperts, 2), kExperts);
  }
}

TEST_P(Ops, HeadLinear) {
  for (const auto& [name, format] : all_formats()) {
    if (format.input.kind != InputQuantization::Kind::none) continue;
    SCOPED_TRACE(name);
    GraphBuilder builder;
    std::vector<MatrixId> heads(3);
    for (MatrixId& head : heads) head = builder.add_matrix(random.matrix(70, 27, format));
    check(make_case(builder, builder.head_linear(builder.input(3 * 33), heads), 53, 3 * 33), 27);
  }
}

TEST_P(Ops, Attention) {
  struct Shape {
    int kv_heads, group, dim, block_size, tokens;
    std::optional<int> window;
  };
  for (const Shape shape : {Shape{2, 2, 64, 16, 280},
                            {1, 7, 10, 5, 140},
                            {3, 1, 18, 4, 270, 37},
                            {1, 50, 2, 48, 30},
                            {2, 3, 80, 256, 300, 130},
                            {1, 2, 6, 16, 20, 1},
                            {2, 5, 4, 16, 1100},
                            {1, 3, 4, 8, 1100, 530}}) {
    SCOPED_TRACE(::testing::Message() << "dim " << shape.dim);
    const int width = shape.kv_heads * (shape.group + 2) * shape.dim;
    GraphBuilder builder;
    const CacheId cache = builder.add_cache({shape.kv_heads, shape.dim});
    const Norm norm{random.vector(shape.dim), std::nullopt, 1e-6F};
    // Where that comes out even, only half of each head is rotated.
    const Value angles =
        builder.rope_angles({random.floats(shape.dim / (shape.dim % 4 == 0 ? 4 : 2), 0.3F), 1.1F});
    const Value queries = builder.rope_cache(builder.input(width), angles, {cache, norm, norm});
    const Value y =
        builder.attention(queries, {cache, 1 / std::sqrt(static_cast<float>(shape.dim)), shape.window});
    Case test = make_case(builder, y, shape.tokens, width);
    test.block_size = shape.block_size;
    check(test, shape.dim + shape.tokens);
  }
}

// With no norm and no rotation both sides round the very same keys, so the tolerance is still that of floats.
TEST_P(Ops, AttentionOverANarrowCache) {
  for (const Element element : {Element::bf16, Element::f16, Element::int8}) {
    GraphBuilder builder;
    CacheSpec spec{.num_heads = 2, .head_dim = 22};
    const auto int8 = [&] {
      return CacheQuantization{random.vector(44, 0.002F, 0.015F), random.vector(44, 9, 0)};
    };
    if (element == Element::int8) spec.int8 = {int8(), int8()};
    const CacheId cache = builder.add_cache(spec);
    const Value angles = builder.rope_angles({std::vector<float>(11)});
    const Value y = builder.attention(builder.rope_cache(builder.input(176), angles, {cache}), {cache, 0.2F});
    Case test = make_case(builder, y, 150, 176);
    test.cache_element = element;
    check(test, 22 + 150);
  }
}

// With 21 heads the whole sequence is tiles enough to be tasks, while chunks are split into spans.
TEST_P(Ops, LatentAttention) {
  struct Shape {
    int heads, rank, rotary, block_size, tokens;
    Element element = Element::f32;
  };
  for (const Shape shape : {Shape{21, 5, 2, 16, 400},
                            {3, 80, 16, 5, 200},
                            {70, 17, 6, 48, 14},
                            {1, 1, 2, 256, 200},
                            {2, 23, 4, 16, 200, Element::f16},
                            {2, 23, 4, 3, 30, Element::bf16}}) {
    SCOPED_TRACE(::testing::Message() << "rank " << shape.rank);
    const int dim = shape.rank + shape.rotary;
    GraphBuilder builder;
    const auto rows = [&](int width) {
      return builder.scale(
          builder.embed(builder.add_matrix(random.matrix(shape.tokens, width, {Element::f32}))), 4);
    };
    Norm norm{random.vector(shape.rank), random.vector(shape.rank), 1e-6F};
    op::RopeAngles rope{random.floats(shape.rotary / 2, 0.3F), 1.1F};
    if (shape.element !=
        Element::f32) {  // both change nothing, so that both sides round the very same latents
      norm = {{"gain", shape.rank, [=] { return std::vector(shape.rank, 0x1p30F); }}, std::nullopt, 0x1p60F};
      rope = {std::vector<float>(shape.rotary / 2)};
    }
    const CacheId cache = builder.add_cache({.num_heads = 1, .head_dim = dim, .latent_rank = shape.rank});
    const Value queries = rows(shape.heads * (shape.rotary + 3));
    const Value compressed = rows(dim);
    const Value rotary = builder.latent_cache(queries, compressed, builder.rope_angles(rope),
                                              {cache, shape.heads, norm, shape.heads % 2 == 1});
    const Value y = builder.latent_attention(rows(shape.heads * shape.rank), rotary,
                                             {cache, 2 / std::sqrt(static_cast<float>(dim))});
    Case test = make_case(builder, y, shape.tokens, 0);
    test.block_size = shape.block_size;
    test.cache_element = shape.element;
    check(test, dim + shape.tokens);
  }
}

TEST_P(Ops, PassTheCheckAtStartUp) {
  EXPECT_TRUE(cpu::multiplies_correctly(*GetParam()));
  cpu::Kernels misread = *GetParam();
  misread.multiply = [](const cpu::Product& product) { product.outputs[0][0] = 1; };
  EXPECT_FALSE(cpu::multiplies_correctly(misread));
}

TEST_P(Ops, Sampling) {
  for (const int size : {1, 15, 16, 300, 1001}) {
    const std::vector<float> logits = random.floats(size, 9, -50);
    const float largest = GetParam()->largest(logits.data(), size);
    ASSERT_EQ(largest, std::ranges::max(logits));
    std::vector<float> weights(size);
    const double total = GetParam()->exponentiate(logits.data(), largest, 0.5F, size, weights.data());
    EXPECT_NEAR(total, std::accumulate(weights.begin(), weights.end(), 0.0), 1e-6 * total);
    for (int i = 0; i < size; ++i) ASSERT_FLOAT_EQ(weights[i], std::exp((logits[i] - largest) * 0.5F));
    const float floor = weights[size / 2];
    const float heavy = GetParam()->sum_from(weights.data(), floor, size);
    std::erase_if(weights, [floor](float weight) { return weight < floor; });
    EXPECT_NEAR(heavy, std::accumulate(weights.begin(), weights.end(), 0.0), 1e-6 * total);
  }
}

std::vector<const cpu::Kernels*> all_kernels() {
  std::vector<const cpu::Kernels*> kernels = cpu::supported_kernels();
#ifdef __x86_64__
  kernels.push_back(&cpu::emulated_avx512::kernels);
  kernels.push_back(&cpu::emulated_avx_vnni::kernels);
#endif
  return kernels;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Ops, ::testing::ValuesIn(all_kernels()), [](const auto& info) {
  std::string name(info.param->name);
  std::ranges::replace(name, '-', '_');
  return name;
});

}  // namespace
}  // namespace moraine::testing
