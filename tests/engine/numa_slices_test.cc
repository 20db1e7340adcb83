#include <gtest/gtest.h>

#include "device/cpu/weight_store.h"
#include "engine/open_model.h"
#include "support/devices.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

class NumaSlices : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  // Every node is this machine.
  static ThreadPlacement on_nodes(int count) { return {count + 1, std::vector(count, allowed_cpus())}; }

  const Checkpoint checkpoint = open_checkpoint(fixture(std::get<0>(GetParam())));
  const Model model = runnable_model(checkpoint, {.model = {.quantization = std::get<1>(GetParam())}});
};

TEST_P(NumaSlices, ChangeNoBit) {
  std::vector<Token> tokens(40);
  for (int i = 0; Token & token : tokens) token = (++i * 37) % model.vocab_size;
  const Capacity capacity = lone_capacity(model.graph, 40);
  const auto logits_on = [&](int num_nodes) {
    ThreadPool pool(on_nodes(num_nodes));
    const std::unique_ptr<Device> cpu = open_cpu(pool);
    const std::unique_ptr<Program> program = cpu->load(model.graph, capacity, nullptr);
    std::vector<float> all;
    for (const Range positions : {Range{0, 39}, {39, 40}}) {
      program->eager().run(lone_step(capacity, tokens, positions));
      const ResultRows logits = program->eager().fetch_all(ports::kLogits);
      for (int row = 0; row < positions.size(); ++row) {
        all.insert(all.end(), logits[row].begin(), logits[row].end());
      }
    }
    return all;
  };
  const std::vector<float> whole = logits_on(1);
  for (const int num_nodes : {2, 3}) EXPECT_EQ(logits_on(num_nodes), whole) << num_nodes;

  ThreadPool pool(on_nodes(2));
  const cpu::WeightStore weights(model.graph, cpu::kernels_named("auto"), pool, {}, nullptr);
  int num_cut = 0;
  for (MatrixId id = 0; id < std::ssize(model.graph.matrices); ++id) num_cut += weights.num_slices(id) - 1;
  EXPECT_GT(num_cut, 0);
}

INSTANTIATE_TEST_SUITE_P(Models, NumaSlices,
                         ::testing::Values(std::tuple("models/qwen3", ""),
                                           std::tuple("models/qwen3-moe", "w4a8"),
                                           std::tuple("drafting/deepseek-v3", "w8a8-dynamic"),
                                           std::tuple("models/qwen4-exp", ""),
                                           std::tuple("gguf/blocks-mixture/model-00001-of-00003.gguf", "")));

}  // namespace
}  // namespace moraine::testing
