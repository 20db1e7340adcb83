#include <gtest/gtest.h>

#include <cmath>
#include <utility>

#include "device/cuda/gpu.h"
#include "device/cuda/trial.h"
#include "graph/reference.h"

// Every op against its scalar definition, at shapes that straddle the kernels' tiles, in fp32 and on tensor
// cores.
namespace moraine::testing {
namespace {

bool runs_on_gpu(const MatrixFormat& format) { return format.element != Element::int16; }

class GpuOps : public ::testing::TestWithParam<bool> {
 protected:
  static bool is_exact() { return GetParam(); }

  // A sum of n floats errs by about sqrt(n) roundings, relative to the size of the results. Narrowing the
  // terms of `num_narrowed` products in a row adds, for each, a rounding of bf16 on either side.
  void check(const Trial& trial, int terms, int num_narrowed = 0, std::vector<int> chunks = {3}) {
    ReferenceDevice reference;
    const std::vector<float> expected = trial.run(reference, trial.num_tokens(), false);
    const double largest = std::abs(std::ranges::max(expected, {}, [](float x) { return std::abs(x); }));
    ASSERT_GT(largest, 0);
    const double tolerance =
        (4 * std::sqrt(terms) * 0x1p-24 + (is_exact() ? 0 : num_narrowed * 2 * 0x1p-8)) * largest;
    chunks.push_back(trial.num_tokens());
    for (size_t i = 0; i < chunks.size(); ++i) {
      const std::vector<float> got = trial.run(*gpu, chunks[i], /*is_captured=*/i == 0);
      const auto [wrong, right] = std::ranges::mismatch(
          got, expected, [&](float a, float b) { return std::abs(a - b) <= tolerance; });
      ASSERT_TRUE(wrong == got.end()) << "in chunks of " << chunks[i] << ", value " << wrong - got.begin()
                                      << " is " << *wrong << " for " << *right;
    }
  }

  // int8 products of one group narrow nothing.
  static int narrowings(const MatrixFormat& format) {
    const bool is_integer = format.element == Element::int8 && format.group_size == 0 &&
                            format.input.kind != InputQuantization::Kind::none;
    return is_integer || format.element == Element::f32 ? 0 : 1;
  }

  Norm norm_of(int width, bool has_bias = false, bool centered = false) {
    return {random.vector(width), has_bias ? std::optional(random.vector(width)) : std::nullopt, 1e-5F,
            centered};
  }

  // Each sequence is a picture with so many columns.
  static void lay_out_patches(Trial& trial, int columns) {
    for (const int length : trial.lengths) {
      for (int i = 0; i < length; ++i) trial.rope_positions.push_back({0, i / columns, i % columns});
    }
  }

  Random random{9};
  ThreadPool pool{1};
  std::unique_ptr<cuda::Gpu> gpu = cuda::open_gpu({.exact = is_exact()}, pool);
};

// Few rows stream the weights. Many go through cuBLASLt, or through tiles where the outputs are odd.
TEST_P(GpuOps, Linear) {
  for (const auto& [name, format] : all_formats()) {
    if (!runs_on_gpu(format)) continue;
    for (const auto& [outputs, inputs, tokens] : {std::tuple(1, 1, 18), {36, 1100, 18}, {131, 130, 67}}) {
      SCOPED_TRACE(::testing::Message() << name << ", " << outputs << " x " << inputs);
      GraphBuilder builder;
      Matrix matrix = random.matrix(outputs, inputs, format);
      if (format.bf16_scales) matrix.input_multipliers = random.vector(inputs);
      const Value y = builder.linear(builder.input(inputs), builder.add_matrix(matrix));
      check({builder, y, {tokens}, random}, inputs, narrowings(format), {13});
    }
  }
}

TEST_P(GpuOps, OperandsAreMadeByTheOpBeforeOrShared) {
  const MatrixFormat dynamic{.element = Element::int8, .input = {InputQuantization::Kind::per_token}};
  GraphBuilder builder;
  const Value x = builder.input(140);
  const auto times = [&](Value input, const MatrixFormat& format) {
    return builder.linear(input, builder.add_matrix(random.matrix(12, builder.width(input), format)));
  };
  const Value normed = builder.add_norm(x, x, norm_of(140)).normed;
  const Value y = builder.concat({times(normed, {}), times(normed, {Element::f32}), times(normed, {}), normed,
                                  times(builder.silu_mul(x), {Element::f16}), times(x, dynamic)});
  Trial trial(builder, y, {5, 16}, random);
  std::fill_n(trial.input.begin(), 140, 0.0F);  // a row with no scale
  check(trial, 140, 1);
}

TEST_P(GpuOps, Embeddings) {
  for (const auto& [name, format] : all_formats()) {
    if (!runs_on_gpu(format)) continue;
    SCOPED_TRACE(name);
    GraphBuilder builder;
    const Value y = builder.embed(builder.add_matrix(random.matrix(9, 205, format)), /*first_token=*/2);
    check({builder, y, {13}, random}, 1);
  }
}

TEST_P(GpuOps, RowOps) {
  for (const int width : {6, 130, 4200}) {
    GraphBuilder builder;
    const Value x = builder.input(width);
    const Value turned = builder.pick_columns(x, {{4, width}, {0, 4}});
    const auto [normed, sum] = builder.add_norm(x, builder.scale(turned, -3), norm_of(width, true));
    const Value y = builder.concat(
        {builder.add(normed, sum), builder.norm(turned, norm_of(width, true, true)), builder.silu_mul(x),
         builder.gelu(x, {false}), builder.gelu(x, {true}), builder.sigmoid_mul(x, turned),
         builder.sigmoid_mul(x, builder.pick_columns(x, {{3, 4}}))});
    check({builder, y, {5}, random, 2}, width);
  }
}

TEST_P(GpuOps, PicturesInText) {
  const std::vector<float> features = random.floats(100);
  GraphBuilder builder;
  const Value x = builder.picture_rows(builder.picture_rows(builder.input(40)), {40, true});
  const Value y = builder.concat({x, builder.rope_angles({random.floats(3), 1.2F, {2, 0, 1}})});
  Trial trial(builder, y, {7, 4}, random);
  for (int token = 0; token < trial.num_tokens(); ++token) {
    trial.picture_rows.push_back(token % 4 < 2 ? &features[token] : nullptr);
    trial.rope_positions.push_back({token, random.between(0, 50), random.between(0, 50)});
  }
  check(trial, 1);
}

TEST_P(GpuOps, Encoder) {
  for (const auto& [num_heads, dim] : {std::pair(3, 12), {2, 72}}) {
    SCOPED_TRACE(dim);
    const int width = 3 * num_heads * dim;
    GraphBuilder builder;
    const MatrixId table = builder.add_matrix(random.matrix(16, width, {}));
    std::vector<int> axes(dim / 2, 1);
    std::fill_n(axes.begin(), dim / 4, 2);
    const Value angles = builder.rope_angles({.frequencies = random.floats(dim / 2), .axes = axes});
    const Value qkv = builder.add_grid_embedding(builder.input(width), {table, 4});
    Trial trial(builder, builder.encoder_attention(qkv, angles, {1 / std::sqrt(1.0F * dim)}), {5, 135, 1},
                random);
    lay_out_patches(trial, 5);
    check(trial, dim + 135, 1, {});
  }
}

TEST_P(GpuOps, Attention) {
  struct Shape {
    int kv_heads, group, dim, block_size, longest;
    Element element;
    std::optional<int> window;
  };
  using enum Element;
  for (const Shape shape : {Shape{1, 3, 128, 16, 70, f16},
                            {2, 1, 24, 5, 300, bf16},
                            {1, 2, 16, 4, 200, f16, 150},
                            {1, 70, 8, 16, 6, bf16},
                            {1, 2, 256, 32, 40, f16},
                            {2, 2, 16, 7, 45, int8, 1},
                            {2, 2, 10, 16, 140, f32}}) {
    SCOPED_TRACE(::testing::Message() << shape.kv_heads << " x " << shape.group << " heads of " << shape.dim);
    CacheSpec spec{shape.kv_heads, shape.dim};
    const auto scales = [&] {
      return CacheQuantization{random.vector(spec.width(), 0.002F, 0.02F), random.vector(spec.width(), 9, 0)};
    };
    if (shape.element == int8) spec.int8 = {scales(), scales()};
    GraphBuilder builder;
    // A narrow cache gets keys that are neither normed nor turned, so that both sides round the same ones.
    op::RopeCache write{builder.add_cache(spec), norm_of(shape.dim)};
    if (shape.element == f32) write.key_norm = norm_of(shape.dim, true, true);
    const Value angles =
        builder.rope_angles({random.floats(shape.dim / 4, shape.element == f32 ? 0.3F : 1e-30F)});
    const Value queries = builder.rope_cache(builder.input(spec.width() * (shape.group + 2)), angles, write);
    const Value y = builder.attention(queries, {write.cache, 1 / std::sqrt(1.0F * shape.dim), shape.window});
    Trial trial(builder, y, {3, shape.longest}, random);
    trial.block_size = shape.block_size;
    trial.cache_element = shape.element == int8 ? f16 : shape.element;
    check(trial, shape.dim + shape.longest, 1, shape.longest < 100 ? std::vector{1, 11} : std::vector{9, 2});
  }
}

TEST_P(GpuOps, LatentAttention) {
  for (const auto& [heads, rank, rotary, length, element] : {std::tuple(5, 512, 64, 36, Element::f16),
                                                             {2, 24, 8, 150, Element::bf16},
                                                             {3, 17, 6, 40, Element::f32},
                                                             {4, 9, 4, 9, Element::f32}}) {
    SCOPED_TRACE(rank);
    const bool is_wide = element == Element::f32;
    const int query_dim = rotary + 3;
    GraphBuilder builder;
    const Value x = builder.input(heads * (rank + query_dim) + rank + rotary);
    int taken = 0;
    const auto next = [&](int width) {
      return builder.pick_columns(x, {Range{0, width} + std::exchange(taken, taken + width)});
    };
    const CacheId cache = builder.add_cache({.num_heads = 1, .head_dim = rank + rotary, .latent_rank = rank});
    // Beside such an epsilon the norm is a division by a power of two, which the gain undoes.
    const Norm norm =
        is_wide ? norm_of(rank, true) : Norm{random.vector(rank, 1e-30F, 0x1p30F), std::nullopt, 0x1p60F};
    const Value angles = builder.rope_angles({random.floats(rotary / 2, is_wide ? 0.3F : 1e-30F)});
    const Value queries = next(heads * query_dim);
    const Value rotated =
        builder.latent_cache(queries, next(rank + rotary), angles, {cache, heads, norm, heads % 2 == 1});
    const Value y =
        builder.latent_attention(next(heads * rank), rotated, {cache, 1 / std::sqrt(1.0F * rank)});
    Trial trial(builder, y, {length, 2}, random);
    trial.cache_element = element;
    check(trial, rank + length, 1, {4});
  }
}

TEST_P(GpuOps, HeadLinear) {
  for (const auto& [name, format] : all_formats()) {
    if (format.input != InputQuantization()) continue;
    SCOPED_TRACE(name);
    GraphBuilder builder;
    const auto head = [&] { return builder.add_matrix(random.matrix(20, 70, format)); };
    const Value y = builder.head_linear(builder.input(3 * 75), {head(), head(), head()});
    check({builder, y, {19}, random}, 70, narrowings(format), {10});
  }
}

// In the whole step an expert has more than one tile of many rows; in the chunks, some have none.
TEST_P(GpuOps, Experts) {
  constexpr int kExperts = 4;
  constexpr int kWidth = 70;
  for (const auto& [name, format] : all_formats()) {
    if (!runs_on_gpu(format)) continue;
    SCOPED_TRACE(name);
    GraphBuilder builder;
    std::vector<MatrixId> experts(kExperts);
    for (int e = 0; e < kExperts; ++e) {
      MatrixFormat own =
          e == 1 && format.group_size == 10 ? MatrixFormat() : format;  // a float among integers
      if (own.input.kind == InputQuantization::Kind::fixed) own.input.offset += e;
      experts[e] = builder.add_matrix(random.matrix(19, kWidth, own));
    }
    const Value x = builder.input(kWidth);
    const Value routes = builder.route(builder.pick_columns(x, {{0, kExperts}}), {.top_k = 3});
    const Value y = builder.combine(builder.grouped_linear(x, builder.dispatch(routes), experts), routes);
    check({builder, y, {90}, random}, 4 * kWidth, narrowings(format), {7});
  }
}

// Expert e gives row e of the identity, so the result is the routes themselves.
TEST_P(GpuOps, Routing) {
  constexpr int kExperts = 72;
  using enum op::Route::Scoring;
  const Vector bias = random.vector(kExperts, 0.3F, 0);
  for (const op::Route& route : {op::Route{8, true},
                                 {34, false, 16, softmax, std::nullopt, 4, 2},
                                 {3, true, 2.5F, sigmoid, bias, 36, 5},
                                 {2, false, 1, sigmoid, bias, kExperts, 3}}) {
    SCOPED_TRACE(route.top_k);
    GraphBuilder builder;
    std::vector<MatrixId> experts(kExperts);
    for (int e = 0; e < kExperts; ++e) {
      const auto read = [e](Range) {
        MatrixRows rows{.values = std::vector<std::byte>(kExperts * 4), .bias = std::vector<float>(kExperts)};
        rows.bias[e] = 1;
        return rows;
      };
      experts[e] = builder.add_matrix({"identity", "", kExperts, 1, {Element::f32}, read});
    }
    const Value logits = builder.input(kExperts);
    const Value routes = builder.route(logits, route);
    const Value copies =
        builder.grouped_linear(builder.pick_columns(logits, {{0, 1}}), builder.dispatch(routes), experts);
    Trial trial(builder, builder.combine(copies, routes), {6}, random, 2);
    std::fill_n(trial.input.begin(), kExperts, 1.0F);  // all tied
    check(trial, kExperts, 0, {});
  }
}

TEST_P(GpuOps, GatedDelta) {
  for (const StateSpec& spec : {StateSpec{2, 1, 1, 1}, {4, 20, 45, 4}, {2, 128, 128, 4}}) {
    SCOPED_TRACE(spec.key_dim);
    GraphBuilder builder;
    const Value y = random.gated_delta(builder, spec, 2);
    check({builder, y, {8, 2}, random}, 30 * spec.key_dim);
  }
}

TEST_P(GpuOps, SequencesStartFromWhatSlotsHeldBeforeTheStep) {
  GraphBuilder builder;
  const Value y = random.gated_delta(builder, {2, 8, 8, 3}, 1);
  const Trial trial(builder, y, {3}, random);
  const auto third_step = [&](Device& device) {
    const auto program = device.load(trial.graph, {.num_tokens = 3, .num_states = 3});
    const std::vector<Token> tokens(3);
    const auto run = [&](const std::vector<StepSequence>& sequences, const std::vector<int>& saves) {
      return program->eager().run(
          {.tokens = tokens, .sequences = sequences, .input = trial.input, .state_saves = saves})[0];
    };
    const std::vector<StepSequence> one_each = {{{0, 1}, {}, 0}, {{1, 2}, {}, 1}, {{2, 3}, {}, 2}};
    run({{{0, 3}}}, {0, 1, 2});
    run(one_each, {1, 2, 0});
    const ResultRows rows = run(one_each, {});
    return std::vector(rows.data, rows.data + 3 * rows.width);
  };
  ReferenceDevice reference;
  const std::vector<float> expected = third_step(reference);
  const std::vector<float> got = third_step(*gpu);
  for (size_t i = 0; i < got.size(); ++i) ASSERT_NEAR(got[i], expected[i], 1e-4) << i;
}

INSTANTIATE_TEST_SUITE_P(Cuda, GpuOps, ::testing::Bool(),
                         [](const auto& info) { return info.param ? "fp32" : "narrowed"; });

}  // namespace
}  // namespace moraine::testing
