#include <gtest/gtest.h>

#include "device/cpu/cpu_device.h"
#include "device/ops/random_graphs.h"
#include "graph/passes.h"
#include "support/allocations.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

class PlainWeightFiles final : public WeightFiles {
 public:
  std::unique_ptr<const File> open(const PackedWeights& weights) override {
    std::string bytes;
    weights.write([&](int64_t /*offset*/, std::span<const std::byte> only_window) {
      bytes.assign(reinterpret_cast<const char*>(only_window.data()), only_window.size());
    });
    return std::make_unique<File>(folder_.write("weights", bytes));
  }

 private:
  TempDir folder_;
};

class Replay : public ::testing::TestWithParam<bool> {};

INSTANTIATE_TEST_SUITE_P(MappedOrNot, Replay, ::testing::Bool());

TEST_P(Replay, AllocatesNothing) {
  Random random(1);
  const MatrixFormat int8{.element = Element::int8, .input = {InputQuantization::Kind::per_token}};
  GraphBuilder builder;
  const auto matrix = [&](int outputs, int inputs) {
    return builder.add_matrix(random.matrix(outputs, inputs, int8));
  };
  const Value mixed = random.gated_delta(builder, {2, 8, 8, 4}, 1);
  const CacheId cache = builder.add_cache({2, 8});
  const Value qkv = builder.apply(op::AddNorm{{random.vector(48)}}, builder.apply(op::Embed{matrix(9, 48)}));
  const Value angles = builder.apply(op::RopeAngles{random.floats(4)});
  const Value heads = builder.apply(op::Attention{cache}, builder.apply(op::RopeCache{cache}, qkv, angles));
  const CacheId latents = builder.add_cache({.num_heads = 1, .head_dim = 16, .latent_rank = 8});
  const Value rotary = builder.apply(op::LatentCache{latents, 2, {random.vector(8)}}, heads, heads, angles);
  const Value sum =
      builder.apply(op::Add{}, mixed, builder.apply(op::LatentAttention{latents}, heads, rotary));
  const Value x =
      builder.apply(op::HeadLinear{std::vector(2, builder.add_matrix(random.matrix(8, 8, {})))}, sum);
  const Value routes = builder.apply(op::Route{.top_k = 2}, builder.apply(op::Linear{matrix(3, 16)}, x));
  const Value copies = builder.apply(op::GroupedLinear{{matrix(200, 16), matrix(200, 16), matrix(200, 16)}},
                                     x, builder.apply(op::SortRoutes{}, routes));
  const Value y = builder.apply(op::Combine{}, builder.apply(op::SiluMul{}, copies), routes);
  Graph graph = std::move(builder).finish({{ports::kLogits, y}});
  quantize_inputs(graph);
  drop_unwanted_rows(graph);

  ThreadPool pool(2);
  const auto device = cpu::open_device({pool}, cpu::kernels_named("auto"));
  PlainWeightFiles files;
  if (GetParam()) device->map_weights(files, {.is_whole = false, .expert_share = 0.4});
  const Capacity capacity{.num_tokens = 8,
                          .num_outputs = 8,
                          .block_size = 16,
                          .cache_groups = {{Retention(), 1}, {kRecurrent, 3}}};
  const auto program = device->load(graph, capacity, nullptr);
  const auto plan = program->capture(4);
  const std::vector<int> numbers = {0, 1, 2};
  Step step = lone_step(capacity, numbers, {0, 3});
  step.caches[1].slots = numbers;
  const std::vector<float> rows = random.floats(3 * graph.inputs[0].width);
  const Binding input{kInput, RowsView::of(rows, graph.inputs[0].width)};

  const int64_t before = num_allocations;
  for (int i = 0; i < 40; ++i) plan->run(step, {&input, 1});  // long enough for experts to be ranked
  plan->fetch(ports::kLogits, numbers);
  EXPECT_EQ(num_allocations, before);
  EXPECT_GT(before, 0);
}

}  // namespace
}  // namespace moraine::testing
