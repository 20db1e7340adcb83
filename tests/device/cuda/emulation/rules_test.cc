#include <gtest/gtest.h>

#include "device/cuda/context.h"
#include "device/cuda/emulation/intrinsics.h"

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
