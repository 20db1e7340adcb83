#include <unistd.h>

#include <cmath>
#include <fstream>
#include <thread>

#include "device/ascend/simulator/bench.h"

namespace moraine::testing {
namespace {

constexpr int kBadParameter = ACL_ERROR_RT_PARAM_INVALID;

class CannRuntime : public ::testing::Test {
 protected:
  float* pinned() {
    void* address = nullptr;
    EXPECT_WORKS(aclrtMallocHost(&address, sizeof(float)));
    return static_cast<float*>(address);
  }

  int send(const float* source) const {
    return aclrtMemcpyAsync(cell, 4, static_cast<const void*>(source), 4, ACL_MEMCPY_HOST_TO_DEVICE,
                            bench.stream);
  }

  int fetch() const {
    float value = 0;
    return aclrtMemcpy(static_cast<void*>(&value), 4, cell, 4, ACL_MEMCPY_DEVICE_TO_HOST);
  }

  int begin(aclmdlRICaptureMode mode = ACL_MODEL_RI_CAPTURE_MODE_GLOBAL) const {
    return aclmdlRICaptureBegin(bench.stream, mode);
  }
  int end() { return aclmdlRICaptureEnd(bench.stream, &graph); }

  Bench bench;
  void* cell = bench.upload("f32", {1});
  aclmdlRI graph = nullptr;
};

using CannRuntimeDeathTest = CannRuntime;

int64_t resident_bytes() {
  int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * getpagesize();
}

TEST_F(CannRuntime, IsInitialisedOnce) {
  EXPECT_FAILS(aclInit(nullptr), ACL_ERROR_REPEAT_INITIALIZE, "only once");
}

TEST_F(CannRuntime, NamesItsSoc) {
  const auto name_for = [](const char* soc) {
    const Setting setting("ASCEND_SIMULATOR_SOC", soc);
    return aclrtGetSocName();
  };
  EXPECT_STREQ(name_for(""), "Ascend910B3");
  EXPECT_STREQ(name_for("a3"), "Ascend910_9391");
  EXPECT_STREQ(name_for("310p"), "Ascend310P3");
  EXPECT_EQ(name_for("a5"), nullptr);
  EXPECT_THAT(aclGetRecentErrMsg(), ::testing::HasSubstr("must be a2, a3 or 310p"));
}

TEST_F(CannRuntime, CountsVisibleDevices) {
  uint32_t count = 0;
  const Setting four("ASCEND_SIMULATOR_DEVICES", "4");
  EXPECT_FAILS(aclrtSetDevice(4), ACL_ERROR_RT_INVALID_DEVICEID, "not among the 4");
  const Setting visible("ASCEND_RT_VISIBLE_DEVICES", "1,3,4,2");
  EXPECT_WORKS(aclrtGetDeviceCount(&count));
  EXPECT_EQ(count, 2);
}

TEST_F(CannRuntime, RefusesAThreadWithoutAContext) {
  aclrtContext context = nullptr;
  EXPECT_WORKS(aclrtGetCurrentContext(&context));
  std::jthread([&] {
    EXPECT_FAILS(bench.synchronize(), ACL_ERROR_RT_CONTEXT_NULL, "no context");
    EXPECT_WORKS(aclrtSetCurrentContext(context));
    EXPECT_WORKS(bench.synchronize());
  }).join();
}

TEST_F(CannRuntime, KeepsADeviceUntilItsLastReset) {
  EXPECT_WORKS(aclrtSetDevice(0));
  EXPECT_WORKS(aclrtResetDevice(0));
  EXPECT_WORKS(fetch());
  EXPECT_WORKS(aclrtResetDevice(0));
  EXPECT_FAILS(fetch(), ACL_ERROR_RT_CONTEXT_NULL, "no context");
}

TEST_F(CannRuntime, KeepsDevicesApart) {
  const Bench other(1);
  EXPECT_FAILS(fetch(), kBadParameter, "on another device");
  EXPECT_FAILS(bench.synchronize(), ACL_ERROR_RT_STREAM_CONTEXT, "another context");
}

TEST_F(CannRuntimeDeathTest, HidesDeviceMemory) { EXPECT_DEATH(*static_cast<volatile float*>(cell) = 2, ""); }

TEST_F(CannRuntime, ChecksEachAccess) {
  EXPECT_FAILS(aclrtMemsetAsync(cell, 5, 0, 5, bench.stream), kBadParameter, "allocation ends after 4");
  EXPECT_FAILS(aclrtMemcpy(cell, 4, bench.allocate(4), 4, ACL_MEMCPY_HOST_TO_DEVICE), kBadParameter,
               "not host");
  EXPECT_WORKS(aclrtFree(cell));
  bench.allocate(4);
  EXPECT_FAILS(fetch(), kBadParameter, "has been freed");
}

TEST_F(CannRuntime, FreshMemoryIsNanAndZerosCostNothing) {
  constexpr size_t kSize = size_t{3} << 30;
  const int64_t before = resident_bytes();
  char* cache = static_cast<char*>(bench.allocate(kSize));
  EXPECT_TRUE(std::isnan(bench.download("bf16", cache + kSize / 2, 1)[0]));
  EXPECT_WORKS(aclrtMemsetAsync(cache + 4, kSize - 8, 0, kSize - 8, bench.stream));
  EXPECT_WORKS(bench.synchronize());
  EXPECT_EQ(bench.download("i32", cache, 2), Numbers({-1, 0}));
  EXPECT_EQ(bench.download("i32", cache + kSize / 2, 2), Numbers({0, 0}));
  EXPECT_EQ(bench.download("i32", cache + kSize - 8, 2), Numbers({0, -1}));
  EXPECT_LT(resident_bytes() - before, kSize / 16);
}

TEST_F(CannRuntime, RunsOutOfMemory) {
  const Setting small("ASCEND_SIMULATOR_MEMORY_BYTES", "4096");
  size_t free = 0;
  size_t total = 0;
  EXPECT_WORKS(aclrtGetMemInfo(ACL_HBM_MEM, &free, &total));
  EXPECT_EQ(total, 4096);
  EXPECT_EQ(free, 4096 - 512);
  EXPECT_FAILS(aclrtMalloc(&cell, free + 1, ACL_MEM_MALLOC_HUGE_FIRST), ACL_ERROR_RT_MEMORY_ALLOCATION,
               "out of");
}

TEST_F(CannRuntime, ReadsHostBuffersLate) {
  float* source = pinned();
  *source = 2;
  EXPECT_WORKS(send(source));
  EXPECT_EQ(bench.download("f32", cell, 1)[0], 1);
  *source = 3;
  aclrtStreamStatus status = ACL_STREAM_STATUS_RESERVED;
  EXPECT_WORKS(aclrtStreamQuery(bench.stream, &status));
  EXPECT_EQ(status, ACL_STREAM_STATUS_COMPLETE);
  EXPECT_EQ(bench.download("f32", cell, 1)[0], 3);
}

TEST_F(CannRuntime, NeedsHostBuffersPinnedUntilTheCopyIsDone) {
  alignas(64) const float pageable = 0;
  EXPECT_FAILS(send(&pageable), kBadParameter, "not pinned");
  float* source = pinned();
  EXPECT_WORKS(send(source));
  EXPECT_WORKS(aclrtFreeHost(source));
  EXPECT_FAILS(bench.synchronize(), ACL_ERROR_RT_AICORE_EXCEPTION, "not pinned");
}

TEST_F(CannRuntime, CaptureRunsNothingAndFreezesHostArguments) {
  const CannJson& call = cann_cases()["paged_gqa"];
  const Bench::Prepared prepared = bench.prepare(call);
  EXPECT_WORKS(begin());
  EXPECT_WORKS(bench.launch(call["operator"], prepared, bench.allocate(prepared.workspace_size)));
  EXPECT_WORKS(end());
  for (const auto& [name, buffer] : bench.buffers) call_exported("aclDestroyTensor", {buffer.handle});
  EXPECT_WORKS(bench.synchronize());
  EXPECT_TRUE(std::isnan(bench.read("attentionOut")[0]));

  EXPECT_WORKS(aclmdlRIExecuteAsync(graph, bench.stream));
  EXPECT_WORKS(bench.synchronize());
  bench.expect_results(call);

  EXPECT_WORKS(aclrtFree(bench.buffers["query"].address));
  EXPECT_WORKS(aclmdlRIExecuteAsync(graph, bench.stream));
  EXPECT_FAILS(bench.synchronize(), ACL_ERROR_RT_AICORE_EXCEPTION, "query is not in device memory");
}

TEST_F(CannRuntime, CaptureRefusesSynchronisation) {
  EXPECT_WORKS(begin());
  EXPECT_FAILS(bench.synchronize(), ACL_ERROR_RT_STREAM_CAPTURED, "being captured");
  EXPECT_FAILS(end(), ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED, "failed during the capture");
  EXPECT_FAILS(end(), ACL_ERROR_RT_STREAM_NOT_CAPTURED, "not being captured");
}

TEST_F(CannRuntime, CaptureRefusesCopiesAsItsModeSays) {
  const auto copies_in = [&](aclmdlRICaptureMode mode) {
    EXPECT_WORKS(begin(mode));
    std::pair<int, int> here_and_elsewhere{fetch(), 0};
    std::jthread([&] {
      const Bench same_device;
      here_and_elsewhere.second = fetch();
    }).join();
    EXPECT_EQ(end(), ACL_SUCCESS);
    return here_and_elsewhere;
  };
  constexpr int kRefused = ACL_ERROR_RT_CAPTURE_MODE_NOT_SUPPORT;
  EXPECT_EQ(copies_in(ACL_MODEL_RI_CAPTURE_MODE_GLOBAL), std::pair(kRefused, kRefused));
  EXPECT_EQ(copies_in(ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL), std::pair(kRefused, 0));
  EXPECT_EQ(copies_in(ACL_MODEL_RI_CAPTURE_MODE_RELAXED), std::pair(0, 0));
}

TEST_F(CannRuntime, EachGraphHoldsAStream) {
  int graphs = 0;
  while (graphs < 3000 && begin() == ACL_SUCCESS && end() == ACL_SUCCESS) ++graphs;
  EXPECT_EQ(graphs, 2047);
  EXPECT_FAILS(begin(), 207008, "2048 streams are used up");
  EXPECT_WORKS(aclmdlRIDestroy(graph));
  EXPECT_WORKS(begin());
}

TEST_F(CannRuntime, AGraphMustOutliveItsReplay) {
  EXPECT_WORKS(begin());
  EXPECT_WORKS(end());
  EXPECT_WORKS(aclmdlRIExecuteAsync(graph, bench.stream));
  EXPECT_WORKS(aclmdlRIDestroy(graph));
  EXPECT_FAILS(bench.synchronize(), ACL_ERROR_RT_AICORE_EXCEPTION, "destroyed before it ran");
}

}  // namespace
}  // namespace moraine::testing
