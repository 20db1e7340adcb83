#include "engine/open_model.h"
#include "support/allocations.h"
#include "support/devices.h"
#include "support/oracle.h"

namespace moraine::testing {
namespace {

class WholeModels : public ::testing::TestWithParam<std::string> {};

TEST_P(WholeModels, ReplayWithoutAllocating) {
  const Model model =
      runnable_model(open_checkpoint(fixture(GetParam())), {.model = {.quantization = "w8a8-dynamic"}});
  ThreadPool pool(2);
  const std::unique_ptr<Device> device = open_cpu(pool);
  Capacity capacity{.num_tokens = 8, .num_outputs = 8, .block_size = 16};
  Step step;
  step.add_sequence(std::vector{0, 1, 2}, 0, 3);
  step.add_sequence(std::vector{3}, 0, 1);
  for (const Retention retention : retentions_of(model.graph)) {
    capacity.cache_groups.push_back({retention, 2});
    step.caches.push_back(retention.is_paged() ? BlockTables{{0, 1, 2, 16}, {0, 1}, {0, 1}}
                                               : BlockTables{{-1, -1, 0, 1}, {-1, 1}, {0, 1}});
  }
  const auto program = device->load(model.graph, capacity, nullptr);
  const auto plan = program->capture(4);

  const int64_t before = num_allocations;
  plan->run(step);
  EXPECT_EQ(num_allocations, before);
  EXPECT_GT(before, 0);
}

INSTANTIATE_TEST_SUITE_P(Families, WholeModels,
                         ::testing::Values("models/qwen3-moe", "models/deepseek-v3", "models/glm4-moe",
                                           "vision/qwen3-vl", "vision/qwen3.5-moe", "vision/qwen4-moe",
                                           "models/deepseek-v4", "models/glm5-next", "models/gemma4-moe"),
                         fixture_name);

}  // namespace
}  // namespace moraine::testing
