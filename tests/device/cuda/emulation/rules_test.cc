#include <gtest/gtest.h>

#include "device/cuda/branch.h"
#include "device/cuda/emulation/intrinsics.h"
#include "device/cuda/emulation/machine.h"

// The emulation is only worth something if it notices.
namespace moraine::cuda {
namespace {

class EmulationDeathTest : public ::testing::Test {
 protected:
  void run(void (*kernel)(float*), size_t shared_bytes = 0, dim3 grid = 2) const {
    const cudaLaunchConfig_t config{grid, 64, shared_bytes, context.queue().stream};
    cudaLaunchKernelEx(&config, kernel, memory.data<float>());
    context.wait();
  }

  Context context{0};
  Memory memory = Memory::on_gpu(256, "a test");
};

TEST_F(EmulationDeathTest, OfKernels) {
  EXPECT_DEATH(run([](float*) { threadIdx.x == 5 ? void() : __syncwarp(); }), "all lanes");
  EXPECT_DEATH(run([](float*) { threadIdx.x < 32 ? void() : __syncthreads(); }), "all warps");
  EXPECT_DEATH(run([](float*) {}, 50'000), "must be asked for");
  EXPECT_DEATH(run([](float*) {}, 0, {1, 70'000}), "within limits");
  EXPECT_DEATH(run([](float* x) { copy_async(shared_memory(), x + 1); }, 16), "multiple of 16");
  EXPECT_DEATH(run([](float* x) { x[threadIdx.x + 1] = 0; }), "AddressSanitizer");
}

TEST_F(EmulationDeathTest, OfTheHost) {
  float pageable = 0;
  EXPECT_DEATH(*memory.data<volatile float>() = 1, "SEGV");
  EXPECT_DEATH(context.capture([&] { context.wait(); }), "during its capture");
  EXPECT_DEATH(context.capture([] { Memory::on_gpu(4, ""); }), "allocated during a capture");
  EXPECT_DEATH(context.capture([&] { context.copy(memory.data(), &pageable, 4, cudaMemcpyHostToDevice); }),
               "pinned");
}

TEST_F(EmulationDeathTest, OfForksAndHostFunctions) {
  const Branch branch(context);
  const auto call = [&](void (*function)(void*), void* argument) {
    branch.fork();
    branch.call(function, argument);
    branch.join();
    context.wait();
  };
  EXPECT_DEATH(call([](void* any) { static_cast<Context*>(any)->wait(); }, &context), "does not call CUDA");
  EXPECT_DEATH(call([](void* x) { *static_cast<volatile float*>(x) = 1; }, memory.data()), "SEGV");
  EXPECT_DEATH(context.capture([&] { branch.fork(); }), "joined before");
  EXPECT_DEATH(context.capture([&] { branch.join(); }), "bounds of a capture");
}

TEST_F(EmulationDeathTest, AMissingDependencyChangesTheResult) {
  const Branch branch(context);
  const Memory pinned = Memory::pinned(8, "a test");
  int* const numbers = pinned.data<int>();

  // A number goes from the GPU to a function that doubles it, and the double there and back.
  const auto doubled = [&](bool forks, bool joins, bool is_captured) {
    numbers[0] = numbers[1] = 0;
    const auto launch = [&] {
      context.fill(memory.data(), 1, 4);
      if (!forks) branch.fork();
      context.copy(numbers, memory.data(), 4, cudaMemcpyDeviceToHost);
      if (forks) branch.fork();
      branch.call([](void* number) { *static_cast<int*>(number) *= 2; }, numbers);
      branch.upload(memory.data(), numbers, 4);
      if (joins) branch.join();
      context.copy(numbers + 1, memory.data(), 4, cudaMemcpyDeviceToHost);
      if (!joins) branch.join();
    };
    is_captured ? context.replay(context.capture(launch)) : launch();
    context.wait();
    return numbers[1] == 0x02020202;
  };
  for (const bool is_captured : {false, true}) {
    for (const bool is_early : {false, true}) {
      emulation::machine.forks_run_early = is_early;
      EXPECT_TRUE(doubled(true, true, is_captured));
      EXPECT_EQ(doubled(false, true, is_captured), !is_early);
      EXPECT_EQ(doubled(true, false, is_captured), is_early);
    }
  }
  emulation::machine = {};
}

TEST_F(EmulationDeathTest, AMissingBarrierChangesTheResult) {
  run(
      [](float* y) {
        auto* shared = reinterpret_cast<float*>(shared_memory());
        shared[threadIdx.x] = 1;
        y[threadIdx.x] = shared[63 - threadIdx.x];
      },
      256);
  std::array<float, 64> y{};
  context.copy(y.data(), memory.data(), sizeof y, cudaMemcpyDeviceToHost);
  context.wait();
  EXPECT_EQ(std::ranges::count(y, 1.0F), 32);
}

}  // namespace
}  // namespace moraine::cuda
