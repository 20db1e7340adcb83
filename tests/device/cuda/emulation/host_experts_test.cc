#include "device/cuda/emulation/machine.h"
#include "device/cuda/engines.h"
#include "support/errors.h"

// In which order a step runs when experts lie on the host.
namespace moraine::testing {
namespace {

class HostExpertsOrder : public ::testing::Test {
 protected:
  ~HostExpertsOrder() override {
    emulation::machine = {};
    emulation::has_crashed = false;
    emulation::observer = nullptr;
  }

  static Engine engine_for(const std::string& name, int64_t copy_bytes = 0) {
    return {open_checkpoint(fixture(name)),
            on_gpu({.device = {.host_experts = {HostExpertOptions::kAllLayers, copy_bytes}}})};
  }

  // Those of a step's first such layer that may run before the host's part, and after it as well.
  static int64_t count_kernels_beside_host(Engine engine) {
    const auto done_before_host = [&engine](bool is_early) {
      emulation::machine.forks_run_early = is_early;
      const int64_t before = emulation::counts.kernels_done;
      std::optional<int64_t> done;
      emulation::observer = [&](std::string_view event) {
        if (event == "host" && !done) done = emulation::counts.kernels_done - before;
      };
      generate(engine, greedy_request({7}, 1));
      emulation::observer = nullptr;
      return done.value();
    };
    return done_before_host(/*is_early=*/false) - done_before_host(/*is_early=*/true);
  }
};

TEST_F(HostExpertsOrder, ADecodeStepIsOneGraph) {
  Engine engine = engine_for("models/qwen3-moe-wide");
  std::string events;
  emulation::observer = [&events](std::string_view event) { (events += event) += ' '; };
  const int64_t before = emulation::counts.kernel_launches;
  generate(engine, greedy_request({7}, 2));
  emulation::observer = nullptr;
  EXPECT_EQ(events, "launch wait host host launch wait host host ");
  EXPECT_EQ(emulation::counts.kernel_launches - before, 2);  // which draw the tokens
}

TEST_F(HostExpertsOrder, SharedAndHotExpertsRunBesideTheHost) {
  EXPECT_EQ(count_kernels_beside_host(engine_for("models/qwen3-moe-wide")), 0);
  EXPECT_GT(count_kernels_beside_host(engine_for("models/qwen3-moe-wide", 100'000)), 0);
  EXPECT_EQ(count_kernels_beside_host(engine_for("models/deepseek-v3")),
            3);  // two products and an activation
}

TEST_F(HostExpertsOrder, AGpuThatFailsEndsTheEngine) {
  Engine engine = engine_for("models/qwen3-moe-wide", 100'000);
  emulation::observer = [](std::string_view event) { emulation::has_crashed = event == "wait"; };
  EXPECT_THAT(generate(engine, greedy_request({1, 2}, 3)).error, says("GPU 0 failed"));
  EXPECT_TRUE(engine.has_failed());
}

}  // namespace
}  // namespace moraine::testing
