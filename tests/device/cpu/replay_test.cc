#include <gtest/gtest.h>

#include "device/cpu/cpu_device.h"
#include "device/cpu/random_graphs.h"
#include "graph/passes.h"
#include "support/allocations.h"

namespace moraine::testing {
namespace {

TEST(Replay, AllocatesNothing) {
  Random random(1);
  const MatrixFormat int8{.element = Element::int8, .input = {InputQuantization::Kind::per_token}};
  GraphBuilder builder;
  const auto matrix = [&](int outputs, int inputs) {
    return builder.add_matrix(random.matrix(outputs, inputs, int8));
  };
  const Value mixed = random.gated_delta(builder, {2, 8, 8, 4}, 1);
  const CacheId cache = builder.add_cache({2, 8});
  const Value qkv = builder.norm(builder.embed(matrix(9, 48)), {random.vector(48)});
  const Value angles = builder.rope_angles({random.floats(4)});
  const Value heads = builder.attention(builder.rope_cache(qkv, angles, {cache}), {cache});
  const CacheId latents = builder.add_cache({.num_heads = 1, .head_dim = 16, .latent_rank = 8});
  const Value rotary = builder.latent_cache(heads, heads, angles, {latents, 2, {random.vector(8)}});
  const Value x = builder.head_linear(builder.add(mixed, builder.latent_attention(heads, rotary, {latents})),
                                      std::vector(2, builder.add_matrix(random.matrix(8, 8, {}))));
  const Value routes = builder.route(builder.linear(x, matrix(3, 16)), {.top_k = 2});
  const Value copies = builder.grouped_linear(x, builder.dispatch(routes),
                                              {matrix(200, 16), matrix(200, 16), matrix(200, 16)});
  const Value y = builder.combine(builder.silu_mul(copies), routes);
  Graph graph = std::move(builder).finish({y});
  quantize_inputs(graph);
  drop_unwanted_rows(graph);

  ThreadPool pool(2);
  const auto program =
      CpuDevice(pool, cpu::kernels_named("auto"))
          .load(graph,
                {.num_tokens = 8, .num_outputs = 8, .num_blocks = 1, .block_size = 16, .num_states = 3});
  const auto plan = program->capture(4);
  const std::vector<int> numbers = {0, 1, 2};
  const std::vector<float> input = random.floats(3 * graph.type(Value{0}).width);
  const StepSequence sequence{{0, 3}, numbers};

  const int64_t before = num_allocations;
  plan->run({.tokens = numbers,
             .positions = numbers,
             .slots = numbers,
             .sequences = {&sequence, 1},
             .output_rows = numbers,
             .input = input,
             .state_saves = numbers});
  EXPECT_EQ(num_allocations, before);
  EXPECT_GT(before, 0);
}

}  // namespace
}  // namespace moraine::testing
