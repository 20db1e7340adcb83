#include <cmath>

#include "device/ascend/simulator/bench.h"

namespace moraine::testing {
namespace {

// All but MC2's, which take several ranks.
std::vector<std::string> single_device_cases() {
  std::vector<std::string> names;
  for (const auto& [name, call] : cann_cases().items()) {
    if (!call["arguments"].contains("groupEp")) names.push_back(name);
  }
  return names;
}

class CannReference : public ::testing::TestWithParam<std::string> {
 protected:
  const CannJson& call = cann_cases()[GetParam()];
  Setting soc{"ASCEND_SIMULATOR_SOC", call["soc"]};
  Bench bench;
};

TEST_P(CannReference, IsMatched) {
  EXPECT_WORKS(bench.run(call));
  bench.expect_results(call);
}

// Rows that an operator leaves alone flow on through later ones.
TEST_P(CannReference, SurvivesInputsOfNan) {
  CannJson garbled = call;
  for (CannJson& spec : garbled["arguments"]) {
    if (spec.contains("seed")) spec.erase("seed");
  }
  EXPECT_WORKS(bench.run(garbled));
}

INSTANTIATE_TEST_SUITE_P(All, CannReference, ::testing::ValuesIn(single_device_cases()),
                         [](const auto& info) { return info.param; });

TEST(CannArithmetic, Fp32ProductsLosePrecisionWhereTheMathTypeAllowsIt) {
  Bench bench;
  const auto product = [&](int math) {
    const CannJson one = {{"shape", {1, 1, 1}}, {"values", {1 + 0x1p-16}}};
    EXPECT_WORKS(bench.run(
        changed(cann_cases()["batch_matmul"],
                {{"self", one}, {"mat2", one}, {"out", {{"shape", {1, 1, 1}}}}, {"cubeMathType", math}})));
    return bench.read("out")[0];
  };
  EXPECT_EQ(product(0), 1 + 0x1p-15);
  EXPECT_EQ(product(1), 1);
}

TEST(CannArithmetic, GroupListsMayHoldCounts) {
  Bench bench;
  const CannJson call = changed(cann_cases()["grouped_matmul_int8"],
                                {{"groupList", {{"values", {2, 0, 3}}}}, {"groupListType", 1}});
  EXPECT_WORKS(bench.run(call));
  bench.expect_results(call);
}

TEST(CannArithmetic, ElementwiseOperatorsWorkInPlace) {
  Bench bench;
  const CannJson call = changed(cann_cases()["add"], {{"out", {{"at", "self"}}}});
  EXPECT_WORKS(bench.run(call));
  bench.expect_results(call);
}

TEST(CannArithmetic, ColumnsOfOneMatrixDoNotOverlap) {
  Bench bench;
  bench.buffers["matrix"].address = bench.upload("f16", {1, 2, 3, 4, 5, 6, 7, 8});
  EXPECT_WORKS(bench.run(changed(cann_cases()["copy"], CannJson::parse(R"({
      "selfRef": {"at": "matrix", "shape": [2, 2], "strides": [4, 1], "offset": 2},
      "src": {"at": "matrix", "shape": [2, 2], "strides": [4, 1]}})"))));
  EXPECT_EQ(bench.download("f16", bench.buffers["matrix"].address, 8), Numbers({1, 2, 1, 2, 5, 6, 5, 6}));
}

}  // namespace
}  // namespace moraine::testing
