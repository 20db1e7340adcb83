#include "device/cuda/emulation/machine.h"
#include "device/cuda/engines.h"
#include "device/cuda/gpu.h"
#include "device/cuda/tasks.h"
#include "device/ops/trial.h"
#include "engine/open_model.h"
#include "support/errors.h"

// What the host does with a GPU, and without one.
namespace moraine::testing {
namespace {

using emulation::counts;
using emulation::machine;

class GpuHost : public ::testing::Test {
 protected:
  ~GpuHost() override {
    machine = {};
    emulation::has_crashed = false;
    emulation::observer = nullptr;
  }

  auto starting(const EngineOptions& options = {}) const {
    return [this, options] { engine_on_threads(checkpoint, on_gpu(options)); };
  }

  const Checkpoint checkpoint = open_checkpoint(fixture("models/granite-moe"));
};

TEST_F(GpuHost, WhatIsMissingIsNamed) {
  machine = {.driver_version = 0};
  EXPECT_THAT(starting(), fails_with("no NVIDIA driver", "--device cpu"));
  machine = {.driver_version = 12040};
  EXPECT_THAT(starting(), fails_with("CUDA 12.4", "needs 13"));
  machine = {.num_gpus = 0};
  EXPECT_THAT(starting(), fails_with("finds no GPU"));
  machine = {.num_gpus = 1};
  EXPECT_THAT(starting({.parallel = {.layout = {1, 2}}}), fails_with("rank 1", "a GPU of its own"));
  machine = {.compute_capability = 7};
  EXPECT_THAT(starting(), fails_with("compute capability 7.0"));
  machine = {.missing_library = "libnccl.so.2"};
  EXPECT_NO_THROW(starting()());
  EXPECT_THAT(starting({.parallel = {.layout = {2, 1}}}), fails_with("libnccl.so.2"));
}

TEST_F(GpuHost, TheCacheFillsTheShareOfMemory) {
  machine.memory_bytes = 16 << 20;
  const auto start_with = [&](double share) {
    EngineOptions options = on_gpu({.device = {.memory_utilization = share}});
    options.cache.num_blocks.reset();
    const Engine engine(checkpoint, options);
    size_t free = 0;
    size_t total = 0;
    cudaMemGetInfo(&free, &total);
    return 1 - 1.0 * free / total;
  };
  // Beyond the share is the workspace, a sixteenth here; within it, the reserve.
  EXPECT_NEAR(start_with(0.5), 0.5 + 1.0 / 16 - 1.0 / 32, 0.01);
  EXPECT_NEAR(start_with(1), 1 - 1.0 / 32, 0.01);
  EXPECT_THAT([&] { start_with(0.035); },
              fails_with("too large for the GPU's memory", "--gpu-memory-utilization"));
  EXPECT_THAT(starting({.cache = {.num_blocks = 1 << 20}}),
              fails_with("does not fit", "--num-gpu-blocks-override"));
  EXPECT_THAT(starting({.device = {.memory_utilization = 1.5}}), fails_with("at most 1"));
}

TEST_F(GpuHost, WhatHasNoKernelIsRefusedUnread) {
  ThreadPool pool(1);
  const auto gpu = cuda::open_gpu({pool});
  Graph graph;
  graph.matrices.push_back({"proj", "W16A16", 4, 4, {Element::int16}});
  EXPECT_THAT([&] { gpu->load(graph, {}, nullptr); }, fails_with("proj is W16A16", "no CUDA kernel"));
  EXPECT_THAT([&] { gpu->load({.states = {{1, 256, 256}}}, {}, nullptr); },
              fails_with("256 x 256", "shared memory"));
}

TEST_F(GpuHost, ADecodeStepIsOneGraphAndOneDraw) {
  Engine engine(checkpoint, on_gpu({}));
  const auto cost_of = [&](int num_tokens) {
    const auto now = [] {
      return std::array<int64_t, 4>{counts.graph_launches, counts.kernel_launches, counts.allocations,
                                    counts.bytes_to_host};
    };
    std::array cost = now();
    EXPECT_EQ(generate(engine, {.prompt = {1, 2}, .sampling = {.top_p = 0.9F}, .max_tokens = num_tokens})
                  .tokens.size(),
              num_tokens);
    std::ranges::transform(now(), cost, cost.begin(), std::minus());
    return cost;
  };
  const int vocab_bytes = engine.limits().vocab_size * 4;
  EXPECT_THAT(cost_of(5), ::testing::ElementsAre(5, 5, 0, ::testing::Lt(5 * vocab_bytes)));
}

TEST_F(GpuHost, AnOutputIsDeliveredWhileTheNextStepRuns) {
  for (const auto& [overlaps, order] :
       {std::pair(true, "launch wait launch token wait launch token wait token "),
        {false, "launch wait token launch wait token launch wait token "}}) {
    Engine engine(checkpoint, on_gpu({.scheduler = {.async_scheduling = overlaps}}));
    std::string events;
    emulation::observer = [&](std::string_view event) { (events += event) += ' '; };
    std::promise<void> done;
    engine.submit(greedy_request({1, 2}, 3), [&](const Output& output) {
      events += "token ";
      if (output.finish) done.set_value();
      return true;
    });
    done.get_future().wait();
    emulation::observer = nullptr;
    EXPECT_EQ(events, order);
  }
}

TEST_F(GpuHost, AGpuThatFailsEndsTheEngine) {
  Engine engine(checkpoint, on_gpu({}));
  emulation::observer = [](std::string_view event) { emulation::has_crashed = event == "wait"; };
  EXPECT_THAT(generate(engine, greedy_request({1, 2}, 3)).error, says("GPU 0 failed"));
  EXPECT_TRUE(engine.has_failed());
  emulation::has_crashed = false;
  EXPECT_THAT(generate(engine, greedy_request({1, 2}, 3)).error, says("GPU 0 failed"));
}

TEST_F(GpuHost, OurKernelsStandInWhereCublasHasNone) {
  Random random(1);
  ThreadPool pool(1);
  GraphBuilder builder;
  const Matrix matrix =
      random.matrix(16, 64, {.element = Element::int8, .input = {InputQuantization::Kind::per_token}});
  const Trial trial(builder, times(builder, builder.input(kInput, 64), matrix), {20}, random);
  const int64_t before = counts.blas_products;
  const Table by_cublas = trial.run({cuda::open_gpu({pool}).get()});
  machine.blas_has_kernels = false;
  EXPECT_EQ(trial.run({cuda::open_gpu({pool}).get()}), by_cublas);
  EXPECT_EQ(counts.blas_products - before, 1);
}

TEST_F(GpuHost, GatesOfExpertsHaveSixteenBitsUnlessExact) {
  const Graph graph = runnable_model(checkpoint, on_gpu({.model = {.dtype = "bfloat16"}})).graph;
  for (const auto& [exact, element] : {std::pair(false, DType::bf16), {true, DType::f32}}) {
    const cuda::Tasks tasks = cuda::make_tasks(graph, exact);
    std::vector<DType> elements;
    for (const Node& node : graph.nodes) {
      if (!std::holds_alternative<op::GroupedLinear>(node.op)) continue;
      elements.push_back(tasks.layout(node.outputs[0]).type.element);
    }
    ASSERT_EQ(elements.size(), 2 * graph.caches.size());
    for (size_t i = 0; i < elements.size(); ++i) {
      EXPECT_EQ(elements[i], i % 2 == 0 ? element : DType::f32) << i;
    }
  }
}

TEST_F(GpuHost, AProfileTimesEveryOp) {
  Engine engine(checkpoint, on_gpu({.device = {.profile = true}}));
  generate(engine, greedy_request({1, 2}, 2));
  EXPECT_THAT(engine.stats().op_seconds, ::testing::Contains(::testing::Key("add_norm+operand")));
}

}  // namespace
}  // namespace moraine::testing
