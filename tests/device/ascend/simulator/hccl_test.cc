#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "device/ascend/simulator/bench.h"

namespace moraine::testing {
namespace {

int all_reduce(const Bench& bench, HcclComm comm, void* values, int count,
               HcclDataType type = HCCL_DATA_TYPE_FP32) {
  return HcclAllReduce(values, values, count, type, HCCL_REDUCE_SUM, comm, bench.stream);
}

TEST(Hccl, SumsInTheDeclaredType) {
  on_devices(3, [](Bench& bench, HcclComm comm, int rank) {
    void* values = bench.upload("bf16", {rank == 0 ? 256.0 : 1.0, rank + 1.0});
    EXPECT_WORKS(all_reduce(bench, comm, values, 2, HCCL_DATA_TYPE_BFP16));
    EXPECT_WORKS(bench.synchronize());
    EXPECT_EQ(bench.download("bf16", values, 2), Numbers({256, 6}));  // bf16 has 258, but not 257
  });
}

TEST(Hccl, GathersAndScatters) {
  on_devices(3, [](Bench& bench, HcclComm comm, int rank) {
    void* own = bench.upload("i32", {rank + 1.0});
    void* all = bench.allocate(12);
    EXPECT_WORKS(HcclAllGather(own, all, 1, HCCL_DATA_TYPE_INT32, comm, bench.stream));
    EXPECT_WORKS(HcclReduceScatter(all, own, 1, HCCL_DATA_TYPE_INT32, HCCL_REDUCE_SUM, comm, bench.stream));
    EXPECT_WORKS(bench.synchronize());
    EXPECT_EQ(bench.download("i32", all, 3), Numbers({1, 2, 3}));
    EXPECT_EQ(bench.download("i32", own, 1)[0], 3 * (rank + 1));
  });
}

TEST(Hccl, ExchangesUnevenPartsWhoseCountsMustAgree) {
  on_devices(2, [](Bench& bench, HcclComm comm, int rank) {
    using Counts = std::array<uint64_t, 2>;
    void* in = bench.upload("i32", {10.0 * rank, 10.0 * rank + 1, 10.0 * rank + 2});
    void* out = bench.allocate(16);
    const auto exchange = [&](Counts received) {
      const Counts sent{1, 2};
      const Counts from{0, 1};
      const Counts to{0, 2};
      EXPECT_WORKS(HcclAlltoAllV(in, &sent, &from, HCCL_DATA_TYPE_INT32, out, &received, &to,
                                 HCCL_DATA_TYPE_INT32, comm, bench.stream));
      return bench.synchronize();
    };
    EXPECT_WORKS(exchange({rank + 1U, rank + 1U}));
    EXPECT_EQ(bench.download("i32", out, 4), rank == 0 ? Numbers({0, -1, 10, -1}) : Numbers({1, 2, 11, 12}));
    EXPECT_FAILS(exchange({0, 0}), ACL_ERROR_RT_AICORE_EXCEPTION, "but 0 are expected");
  });
}

TEST(Hccl, RefusesCollectivesThatDiffer) {
  on_devices(2, [](Bench& bench, HcclComm comm, int rank) {
    EXPECT_WORKS(all_reduce(bench, comm, bench.allocate(8), rank + 1));
    EXPECT_FAILS(bench.synchronize(), ACL_ERROR_RT_AICORE_EXCEPTION, "HcclAllReduce of 2 FLOAT32");
  });
}

TEST(Hccl, HasNoBf16On310p) {
  const Setting soc("ASCEND_SIMULATOR_SOC", "310p");
  on_devices(1, [](Bench& bench, HcclComm comm, int) {
    EXPECT_FAILS(all_reduce(bench, comm, bench.allocate(2), 1, HCCL_DATA_TYPE_BFP16), HCCL_E_NOT_SUPPORT,
                 "310P");
  });
}

TEST(Hccl, RefusesRanksOnOneDevice) {
  const Bench first;
  HcclRootInfo root;
  EXPECT_WORKS(HcclGetRootInfo(&root));
  const auto join = [&](int rank) {
    const Bench bench;
    HcclComm comm = nullptr;
    EXPECT_FAILS(HcclCommInitRootInfo(2, &root, rank, &comm), HCCL_E_PARA, "share a device");
  };
  const std::jthread other(join, 1);
  join(0);
}

TEST(Hccl, CapturedCollectivesReplayAndTakeStreams) {
  const Setting streams("ASCEND_SIMULATOR_STREAMS", "14");
  for (const auto& [mode, expected] : {std::pair("AIV", 6), std::pair("", 4)}) {
    const Setting expansion("HCCL_OP_EXPANSION_MODE", mode);
    on_devices(2, [expected = expected](Bench& bench, HcclComm comm, int) {
      void* value = bench.upload("f32", {1});
      int graphs = 0;
      aclmdlRI graph = nullptr;
      while (aclmdlRICaptureBegin(bench.stream, ACL_MODEL_RI_CAPTURE_MODE_RELAXED) == ACL_SUCCESS) {
        all_reduce(bench, comm, value, 1);
        if (aclmdlRICaptureEnd(bench.stream, &graph) != ACL_SUCCESS) break;
        ++graphs;
      }
      EXPECT_EQ(graphs, expected);
      for (int i = 0; i < 3; ++i) EXPECT_EQ(aclmdlRIExecuteAsync(graph, bench.stream), ACL_SUCCESS);
      EXPECT_EQ(bench.synchronize(), ACL_SUCCESS);
      EXPECT_EQ(bench.download("f32", value, 1)[0], 8);
    });
  }
}

TEST(Hccl, AWaitEndsAtItsTimeout) {
  const Setting timeout("HCCL_EXEC_TIMEOUT", "1");
  on_devices(2, [](Bench& bench, HcclComm comm, int rank) {
    if (rank == 1) return;
    EXPECT_WORKS(all_reduce(bench, comm, bench.allocate(4), 1));
    EXPECT_FAILS(bench.synchronize(), ACL_ERROR_RT_FFTS_PLUS_TIMEOUT, "the ranks [1] did not take part");
  });
}

TEST(Hccl, AProcessOutlivesItsKilledPeer) {
  Bench bench;
  HcclRootInfo root;
  EXPECT_WORKS(HcclGetRootInfo(&root));
  const pid_t child = fork();
  ASSERT_GE(child, 0);
  const int rank = child == 0;
  Bench own(rank);
  HcclComm comm = nullptr;
  EXPECT_WORKS(HcclCommInitRootInfo(2, &root, rank, &comm));
  void* value = own.upload("f32", {rank + 1.0});
  EXPECT_WORKS(all_reduce(own, comm, value, 1));
  EXPECT_WORKS(own.synchronize());
  if (child == 0) raise(SIGKILL);
  EXPECT_EQ(own.download("f32", value, 1)[0], 3);
  ASSERT_EQ(waitpid(child, nullptr, 0), child);

  EXPECT_WORKS(all_reduce(own, comm, value, 1));
  aclrtStreamStatus status = ACL_STREAM_STATUS_COMPLETE;
  EXPECT_WORKS(aclrtStreamQuery(own.stream, &status));
  EXPECT_EQ(status, ACL_STREAM_STATUS_NOT_READY);
  EXPECT_WORKS(aclrtDestroyStreamForce(own.stream));
  EXPECT_WORKS(aclrtFree(value));
  EXPECT_WORKS(HcclCommDestroy(comm));
}

}  // namespace
}  // namespace moraine::testing
