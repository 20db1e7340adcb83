#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "device/cpu/cpu_device.h"
#include "device/cpu/random_graphs.h"
#include "device/cpu/self_check.h"
#include "graph/passes.h"
#include "graph/reference.h"

namespace moraine::cpu::emulated_avx512 {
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
};

// Feeds the tokens `chunk` at a time, and returns a row of the result for each.
Table evaluate(Device& device, const Case& test, int chunk) {
  const int num_blocks = ceil_div(test.num_tokens, test.block_size);
  std::vector<int> blocks(num_blocks);
  std::iota(blocks.rbegin(), blocks.rend(), 0);
  std::vector<int> positions(test.num_tokens);
  std::iota(positions.begin(), positions.end(), 0);
  std::vector<int> slots = positions;
  for (int& slot : slots) slot = blocks[slot / test.block_size] * test.block_size + slot % test.block_size;
  const size_t width = test.input.size() / test.num_tokens;

  const auto program =
      device.load(test.graph, {chunk, chunk, num_blocks, test.block_size, test.cache_element});
  const auto plan = program->capture(chunk);
  Table table;
  for (int first = 0; first < test.num_tokens; first += chunk) {
    const int count = std::min(chunk, test.num_tokens - first);
    const StepSequence sequence{{0, count}, blocks};
    const ResultRows rows =
        plan->run({.tokens = std::span(positions).subspan(first, count),
                   .positions = std::span(positions).subspan(first, count),
                   .slots = std::span(slots).subspan(first, count),
                   .sequences = {&sequence, 1},
                   .input = std::span(test.input).subspan(first * width, count * width)})[0];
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
                            {1, 2, 6, 16, 20, 1}}) {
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
  misread.word_format.adds_cross_terms = !misread.word_format.adds_cross_terms;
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
  }
}

std::vector<const cpu::Kernels*> all_kernels() {
  std::vector<const cpu::Kernels*> kernels = cpu::supported_kernels();
  kernels.push_back(&cpu::emulated_avx512::kernels);
  return kernels;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Ops, ::testing::ValuesIn(all_kernels()), [](const auto& info) {
  std::string name(info.param->name);
  std::ranges::replace(name, '-', '_');
  return name;
});

}  // namespace
}  // namespace moraine::testing
