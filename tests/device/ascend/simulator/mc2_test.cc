#include <cmath>

#include "base/floats.h"
#include "device/ascend/simulator/bench.h"

namespace moraine::testing {
namespace {

// A rank's dispatch and combine from the fixture, which has two ranks of 8 tokens, 4 experts, K = 2 and H
// = 32.
struct RoundTrip {
  CannJson dispatch;
  CannJson combine;

  RoundTrip(HcclComm comm, int rank)
      : dispatch(cann_cases()["dispatch_" + std::to_string(rank % 2)]),
        combine(cann_cases()["combine_" + std::to_string(rank % 2)]) {
    char name[COMM_NAME_MAX_LENGTH];
    EXPECT_WORKS(HcclGetCommName(comm, name));
    change_both({{"groupEp", name}, {"epRankId", rank}});
  }

  void change_both(const CannJson& changes) {
    dispatch = changed(dispatch, changes);
    combine = changed(combine, changes);
  }

  // Makes it one of 16 ranks with an expert each. Each token goes to both nodes of A2.
  void spread(const char* algorithm, int width) {
    change_both({{"epWorldSize", 16}, {"moeExpertNum", 16}, {"commAlg", algorithm}});
    dispatch = changed(dispatch, CannJson::parse(R"({
        "expertIds": {"values": [0, 15, 9, 3]}, "assistInfoOut": {"shape": [16384]}, "expertTokenNumsOut": {"shape": [1]},
        "epRecvCountsOut": {"shape": [1040]}, "tpRecvCountsOut": {"shape": [0]}, "expandScalesOut": {"shape": [128]}})"));
    dispatch = changed(dispatch, {{"x", {{"shape", {8, width}}}}, {"expandXOut", {{"shape", {128, width}}}}});
    combine = changed(combine, {{"xOut", {{"shape", {8, width}}}}});
  }
};

float as_half(float value) { return static_cast<float>(Float16(value)); }

TEST(Mc2, MatchesTheReference) {
  on_devices(2, [](Bench& bench, HcclComm comm, int rank) {
    const RoundTrip trip(comm, rank);
    for (const CannJson& call : {trip.dispatch, trip.combine}) {
      EXPECT_WORKS(bench.run(call));
      bench.expect_results(call);
    }
  });
}

// A3's nodes have 16 devices, so there both of a token's rows are in one sum.
TEST(Mc2, HierarchyRoundsEachNodesSum) {
  for (const bool is_a2 : {true, false}) {
    const Setting soc("ASCEND_SIMULATOR_SOC", is_a2 ? "a2" : "a3");
    const Setting buffer("HCCL_BUFFSIZE", "405");
    on_devices(16, [&](Bench& bench, HcclComm comm, int rank) {
      const int width = is_a2 ? 32 : 1024;
      RoundTrip trip(comm, rank);
      trip.spread("hierarchy", width);
      EXPECT_FAILS(bench.queue(changed(trip.dispatch, {{"expertScales", nullptr}})), 161001,
                   "needs expertScales");
      EXPECT_WORKS(bench.queue(trip.dispatch));
      EXPECT_WORKS(bench.run(trip.combine));
      const Numbers x = bench.read("x");
      const Numbers weights = bench.read("expertScales");
      const Numbers out = bench.read("xOut");
      for (size_t i = 0; i < x.size(); ++i) {
        const float first = x[i] * weights[i / width * 2];
        const float second = x[i] * weights[i / width * 2 + 1];
        ASSERT_EQ(out[i], as_half(is_a2 ? as_half(first) + as_half(second) : first + second));
      }
    });
  }
}

TEST(Mc2, QuantisesRowsAndCountsByExpert) {
  on_devices(2, [](Bench& bench, HcclComm comm, int rank) {
    const CannJson call =
        changed(RoundTrip(comm, rank).dispatch,
                {{"quantMode", 2}, {"expertTokenNumsType", 1}, {"expandXOut", {{"type", "i8"}}}});
    EXPECT_WORKS(bench.run(call));
    const Numbers ends = call["arguments"]["expertTokenNumsOut"]["expected"];
    EXPECT_EQ(bench.read("expertTokenNumsOut"), Numbers({ends[0], ends[1] - ends[0]}));
    const Numbers expected = call["arguments"]["expandXOut"]["expected"];
    const Numbers rows = bench.read("expandXOut");
    const Numbers scales = bench.read("dynamicScalesOut");
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_LE(scales[i / 32], 5.0 / 127 + 1e-6);  // the fixture's values are within 5 of zero
      ASSERT_NEAR(rows[i], expected[i] / scales[i / 32], 0.5001);
    }
  });
}

TEST(Mc2, LeavesMaskedTokensOut) {
  on_devices(2, [](Bench& bench, HcclComm comm, int rank) {
    RoundTrip trip(comm, rank);
    trip.change_both(
        CannJson::parse(R"({"xActiveMask": {"type": "bool", "shape": [8], "values": [1,1,1,0,0,0,0,0]}})"));
    CannJson& expected = trip.combine["arguments"]["xOut"]["expected"];
    expected.erase(expected.begin() + 3 * 32, expected.end());
    EXPECT_WORKS(bench.queue(trip.dispatch));
    EXPECT_WORKS(bench.run(trip.combine));
    bench.expect_results(trip.combine);
  });
}

TEST(Mc2, KeepsToItsLimits) {
  const Setting buffer("HCCL_BUFFSIZE", "4");
  on_devices(2, [](Bench& bench, HcclComm comm, int rank) {
    const auto refused = [&](const char* changes, const char* message) {
      EXPECT_FAILS(bench.queue(changed(RoundTrip(comm, rank).dispatch, CannJson::parse(changes))), 161002,
                   message);
    };
    refused("{}", "HCCL_BUFFSIZE is 4 MB, and this needs 5");
    refused(R"({"commAlg": "hierarchy"})", "for epWorldSize 2");
    refused(R"({"x": {"shape": [8, 48]}})", "H must be a multiple of 32");
    refused(R"({"globalBS": 514})", "BS must be at most 256");
    refused(R"({"moeExpertNum": 5})", "must divide moeExpertNum");
    refused(R"({"groupEp": "other"})", "no communicator named");
  });
}

TEST(Mc2, NeedsRoomForTheWorstCaseAndItsOwnCommunicator) {
  on_devices(2, [](Bench& bench, HcclComm comm, int rank) {
    const RoundTrip trip(comm, rank);
    EXPECT_FAILS(bench.queue(changed(trip.dispatch, {{"expandXOut", {{"shape", {31, 32}}}}})), 161002,
                 "[32, 32]");
    EXPECT_WORKS(bench.run(trip.dispatch));
    EXPECT_FAILS(
        HcclAllGather(bench.allocate(1), bench.allocate(2), 1, HCCL_DATA_TYPE_INT8, comm, bench.stream),
        HCCL_E_PARA, "must not be used for anything else");
  });
}

TEST(Mc2, ChecksValuesOnTheDevice) {
  for (const auto& [changes, message] :
       {std::pair(R"({"expertIds": {"values": [1]}})", "expert 1 twice"),
        std::pair(R"({"expertIds": {"values": [0, 4]}})", "expertIds holds 4"),
        std::pair(R"({"xActiveMask": {"type": "bool", "shape": [8], "values": [1, 0]}})",
                  "true after false")}) {
    on_devices(2, [changes = changes, message = message](Bench& bench, HcclComm comm, int rank) {
      EXPECT_FAILS(bench.run(changed(RoundTrip(comm, rank).dispatch, CannJson::parse(changes))),
                   ACL_ERROR_RT_AICORE_EXCEPTION, message);
    });
  }
}

TEST(Mc2, RanksMustAgreeOnBsUnlessGlobalBsIsGiven) {
  for (const int global_batch : {0, 16}) {
    on_devices(2, [&](Bench& bench, HcclComm comm, int rank) {
      const int tokens = rank == 0 ? 8 : 4;
      RoundTrip trip(comm, rank);
      trip.change_both({{"globalBS", global_batch}});
      const CannJson pairs = {{"shape", {tokens, 2}}};
      const CannJson rows = {{"shape", {tokens, 32}}};
      const int status =
          bench.run(changed(trip.dispatch, {{"x", rows}, {"expertIds", pairs}, {"expertScales", pairs}}));
      if (global_batch == 0) {
        EXPECT_FAILS(status, ACL_ERROR_RT_AICORE_EXCEPTION, "BS 4");
        return;
      }
      trip.combine = changed(trip.combine, {{"xOut", rows}});
      CannJson& expected = trip.combine["arguments"]["xOut"]["expected"];
      expected.erase(expected.begin() + tokens * 32, expected.end());
      EXPECT_WORKS(bench.run(trip.combine));
      bench.expect_results(trip.combine);
    });
  }
}

}  // namespace
}  // namespace moraine::testing
