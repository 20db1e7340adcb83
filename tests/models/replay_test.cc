#include "device/cpu/cpu_device.h"
#include "engine/deployment.h"
#include "support/allocations.h"
#include "support/oracle.h"

namespace moraine::testing {
namespace {

class WholeModels : public ::testing::TestWithParam<std::string> {};

TEST_P(WholeModels, ReplayWithoutAllocating) {
  const Model model = runnable_model(open_checkpoint(fixture(GetParam())), {.quantization = "w8a8-dynamic"});
  ThreadPool pool(2);
  const auto program =
      CpuDevice(pool, cpu::kernels_named("auto"))
          .load(model.graph,
                {.num_tokens = 8, .num_outputs = 8, .num_blocks = 2, .block_size = 16, .num_states = 2});
  const auto plan = program->capture(4);
  const std::vector<int> first = {0};
  const std::vector<int> second = {1};
  const std::vector<StepSequence> sequences = {{{0, 3}, first}, {{3, 4}, second, 1}};
  const std::vector<int> rows = {0, 1, 2, 3};
  const std::vector<int> positions = {0, 1, 2, 0};
  const std::vector<int> slots = {0, 1, 2, 16};
  const std::vector<int> saves = {-1, -1, 0, 1};

  const int64_t before = num_allocations;
  plan->run({.tokens = rows,
             .positions = positions,
             .slots = slots,
             .sequences = sequences,
             .output_rows = rows,
             .state_saves = saves});
  EXPECT_EQ(num_allocations, before);
  EXPECT_GT(before, 0);
}

INSTANTIATE_TEST_SUITE_P(Families, WholeModels,
                         ::testing::Values("models/qwen3-moe", "models/deepseek-v3", "models/glm4-moe",
                                           "vision/qwen3-vl", "vision/qwen3.5-moe"),
                         fixture_name);

}  // namespace
}  // namespace moraine::testing
