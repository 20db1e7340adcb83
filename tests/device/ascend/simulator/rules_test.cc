#include <cmath>

#include "device/ascend/simulator/bench.h"

namespace moraine::testing {
namespace {

constexpr int kNull = 161001;
constexpr int kInvalid = 161002;

// A good call from the fixture, and what makes it bad.
struct Breach {
  const char* call;
  const char* changes;
  const char* message;
  const char* soc = nullptr;  // if not the call's own
};

void expect_refused(int status, std::initializer_list<Breach> breaches) {
  for (const Breach& breach : breaches) {
    SCOPED_TRACE(std::string(breach.call) + " " + breach.changes);
    const CannJson call = changed(cann_cases().at(breach.call), CannJson::parse(breach.changes));
    const Setting soc("ASCEND_SIMULATOR_SOC", breach.soc ? breach.soc : call["soc"].get<std::string>());
    Bench bench;
    // Values are checked on the device, so the call itself succeeds.
    const bool is_late = status == ACL_ERROR_RT_AICORE_EXCEPTION;
    if (is_late) {
      EXPECT_WORKS(bench.queue(call));
    }
    EXPECT_FAILS(is_late ? bench.synchronize() : bench.queue(call), status, breach.message);
  }
}

TEST(CannRules, OfProducts) {
  expect_refused(kInvalid,
                 {
                     {"add", "{}", "does not support Ascend310P3", "310p"},
                     {"layer_norm", "{}", "does not support", "310p"},
                     {"scatter", "{}", "does not support", "310p"},
                     {"unpaged", "{}", "does not support", "310p"},
                     {"gating_softmax", "{}", "does not support", "310p"},
                     {"quant_matmul_dequant", "{}", "does not support Ascend910B3", "a2"},
                     {"quant_grouped_matmul_dequant", "{}", "does not support Ascend910_9391", "a3"},
                 });
}

TEST(CannRules, OfTypes) {
  expect_refused(
      kInvalid,
      {
          {"matmul", "{}", "BFLOAT16, which 310P does not have", "310p"},
          {"matmul", R"({"mat2": {"type": "f16"}})", "cannot be multiplied"},
          {"matmul", R"({"out": {"type": "f32"}})", "out must be BFLOAT16"},
          {"batch_matmul", "{}", "310P cannot multiply in FLOAT32", "310p"},
          {"add_rms_norm_f16", R"({"gamma": {"type": "f32"}})", "gamma must be FLOAT16"},
          {"rms_norm", R"({"gamma": {"type": "f32"}})", "gamma must be FLOAT16", "310p"},
          {"dynamic_quant", R"({"x": {"type": "f32"}})", "x must be FLOAT16 or BFLOAT16"},
          {"ascend_quant", R"({"scale": {"type": "f32"}})", "scale must be FLOAT16"},
          {"quant_matmul_static", R"({"scale": {"type": "f32"}})", "scale must be UINT64 or INT64"},
          {"quant_matmul_static", R"({"out": {"type": "bf16"}})", "scale must be FLOAT32 or BFLOAT16"},
          {"grouped_matmul_int8", R"({"scale": {"type": "f32"}})", "scale must be BFLOAT16"},
          {"grouped_matmul", R"({"groupList": {"type": "i32"}})", "groupList must be INT64"},
          {"gating_sigmoid", R"({"bias": {"type": "bf16"}})", "bias must be FLOAT32"},
          {"topk", R"({"indicesOut": {"type": "i32"}})", "indicesOut must be INT64"},
      });
}

TEST(CannRules, OfShapesAndViews) {
  expect_refused(
      kInvalid,
      {
          {"add", R"({"other": {"shape": [7]}})", "do not broadcast"},
          {"dynamic_quant", R"({"x": {"shape": [32]}})", "2 to 8 dimensions"},
          {"add_rms_norm_f16", R"({"rstdOut": {"shape": [2]}})", "rstdOut must have the shape [2, 1]"},
          {"rotary", R"({"cos": {"shape": [2, 1, 32]}})", "cos must have the shape"},
          {"swi_glu", R"({"x": {"strides": [128, 1]}})", "x must be contiguous"},
          {"scatter", R"({"key": {"strides": [16, 8, 1]}})", "key must be contiguous"},
          {"quant_matmul_dynamic", R"({"x1": {"strides": [64, 1]}})", "x1 must be contiguous"},
          {"paged_gqa", R"({"query": {"strides": [256, 32, 1]}})", "query must be contiguous"},
          {"paged_gqa", R"({"key": {"shape": [4, 16, 2, 32]}})", "key must have the shape"},
          {"muls", R"({"self": {"storage": 23}})", "beyond its storageDims"},
          {"muls", R"({"self": {"offset": 1}})", "its allocation ends after 46"},
          {"muls", R"({"out": {"strides": [0, 1]}})", "overlap each other"},
          {"mul", R"({"out": {"at": "self"}})", "out overlaps self"},
          {"add_rms_norm_f16", R"({"xOut": {"at": "x2"}})", "xOut overlaps x2"},
      });
}

TEST(CannRules, OfLimitsAndAlignments) {
  expect_refused(kInvalid,
                 {
                     {"rotary", R"({"queryRef": {"shape": [2, 2, 32]}})", "64 or 128 wide"},
                     {"rotary", R"({"queryRef": {"shape": [2, 160, 64]}})", "do not fit the unified buffer"},
                     {"swi_glu", R"({"x": {"shape": [2, 48]}, "out": {"shape": [2, 24]}})",
                      "multiple of 64 bytes", "310p"},
                     {"dynamic_quant", R"({"x": {"shape": [5, 48]}})", "multiple of 32", "310p"},
                     {"add_layer_norm", R"({"epsilon": 1e-6})", "epsilon must be 1e-5"},
                     {"quant_matmul_dequant", R"({"weight": {"shape": [8, 32]}})", "multiples of 16"},
                     {"grouped_matmul_int8", R"({"weight": {"shape": [1025, 24, 1]}})", "above 1024"},
                     {"paged_gqa", R"({"blockSize": 8})", "blockSize must be a multiple of 16"},
                     {"paged_gqa", R"({"innerPrecise": 1})", "innerPrecise must be 0"},
                     {"paged_gqa", R"({"actualSeqLengths": [1, 2]})", "must end at T"},
                     {"paged_gqa", R"({"actualSeqLengthsKv": [33, 7]})", "blockTable is too narrow"},
                     {"paged_gqa", R"({"attenMask": {"shape": [4096, 1024]}})", "[2048, 2048]"},
                     {"unpaged", R"({"value": {"shape": [7, 1, 64]}, "attentionOut": {"shape": [3, 1, 64]}})",
                      "are not supported"},
                     {"paged_mla",
                      R"({"numHeads": 3, "query": {"shape": [3, 3, 512]}, "queryRope": {"shape": [3, 3, 64]},
                        "attentionOut": {"shape": [3, 3, 512]}})",
                      "power of two"},
                     {"incre_attention", R"({"numKeyValueHeads": 2})", "numKeyValueHeads must be 0"},
                     {"prompt_attention_masked", "{}", "a multiple of 128", "310p"},
                     {"gating_sigmoid", R"({"k": 9})", "k must be 1 to"},
                 });
}

TEST(CannRules, OfNulls) {
  expect_refused(kNull,
                 {
                     {"rms_norm", R"({"rstdOut": null})", "rstdOut must not be null"},
                     {"gating_softmax", R"({"outFlag": false, "outOut": null})", "outOut must not be null"},
                     {"paged_gqa", R"({"actualSeqLengthsKv": null})", "actualSeqLengthsKv must not be null"},
                 });
  expect_refused(kInvalid, {
                               {"paged_gqa", R"({"attenMask": null})", "needs attenMask"},
                               {"paged_gqa", R"({"sparseMode": 0})", "attenMask must be null"},
                               {"paged_mla", R"({"keyRope": null})", "must be given together"},
                               {"quant_matmul_dequant", R"({"bias": {"type": "i32", "shape": [16]}})",
                                "bias must be null"},
                           });
}

TEST(CannRules, WhatIsNotWrittenIsNotIgnored) {
  expect_refused(
      kInvalid,
      {
          {"matmul", R"({"mat2": {"format": 29}})", "the stand-in lacks formats other than ND"},
          {"unpaged", R"({"pseShift": {"type": "f16", "shape": [1]}})", "the stand-in lacks pseShift"},
          {"unpaged", R"({"inputLayout": "BNSD"})", "the stand-in lacks layouts"},
          {"scatter", R"({"cacheMode": "PA_NZ"})", "the stand-in lacks cacheMode"},
          {"grouped_matmul", R"({"actType": 5})", "the stand-in lacks an actType"},
          {"init_routing", R"({"dropPadMode": 1})", "the stand-in lacks a dropPadMode"},
      });
}

TEST(CannRules, OfValuesFailAtTheNextSynchronisation) {
  expect_refused(
      ACL_ERROR_RT_AICORE_EXCEPTION,
      {
          {"embedding", R"({"indices": {"values": [3]}})",
           "aclnnEmbedding failed on the device: indices holds 3"},
          {"index_select", R"({"index": {"values": [-1]}})", "index holds -1"},
          {"scatter", R"({"slotMapping": {"values": [0, 1, -1]}})", "slotMapping holds -1"},
          {"scatter", R"({"slotMapping": {"values": [2, 1, 2]}})", "holds 2 twice"},
          {"grouped_matmul", R"({"groupList": {"values": [3, 2, 5]}})", "must not decrease"},
          {"grouped_matmul", R"({"groupListType": 1})", "counts 9 rows"},
          {"paged_gqa", R"({"blockTable": {"values": [4]}})", "blockTable holds 4"},
          {"paged_gqa", R"({"attenMask": {"triangle": false}})", "1 above the diagonal"},
          {"init_routing", R"({"expertIdx": {"values": [4]}})", "expertIdx holds 4"},
          {"finalize_routing_2", R"({"expandedRowIdx": {"values": [-1]}})", "expandedRowIdx holds -1"},
      });
}

class CannExecutor : public ::testing::Test {
 protected:
  Bench bench;
  Bench::Prepared prepared = bench.prepare(cann_cases()["matmul"]);
  void* workspace = bench.allocate(prepared.workspace_size);
};

TEST_F(CannExecutor, IsUsedOnce) {
  EXPECT_WORKS(bench.launch("Matmul", prepared, workspace));
  EXPECT_FAILS(bench.launch("Matmul", prepared, workspace), kInvalid, "can be used once");
}

TEST_F(CannExecutor, BelongsToItsOperator) {
  EXPECT_FAILS(bench.launch("Addmm", prepared, workspace), kInvalid, "is from aclnnMatmulGetWorkspaceSize");
}

TEST_F(CannExecutor, NeedsItsTensorsUntilItIsLaunched) {
  call_exported("aclDestroyTensor", {bench.buffers["self"].handle});
  EXPECT_FAILS(bench.launch("Matmul", prepared, workspace), kInvalid, "self was destroyed");
}

TEST_F(CannExecutor, NeedsAllOfItsWorkspace) {
  EXPECT_FAILS(bench.launch("Matmul", prepared, bench.allocate(512)), kInvalid, "the workspace takes");
  prepared = bench.prepare(cann_cases()["matmul"]);
  --prepared.workspace_size;
  EXPECT_FAILS(bench.launch("Matmul", prepared, workspace), kInvalid, "asked for");
}

TEST_F(CannExecutor, ScribblesOverItsWorkspace) {
  EXPECT_WORKS(
      aclrtMemsetAsync(workspace, prepared.workspace_size, 0, prepared.workspace_size, bench.stream));
  EXPECT_WORKS(bench.launch("Matmul", prepared, workspace));
  EXPECT_WORKS(bench.synchronize());
  EXPECT_TRUE(
      std::isnan(bench.download("f32", static_cast<char*>(workspace) + prepared.workspace_size - 4, 1)[0]));
}

TEST_F(CannExecutor, ListsOwnTheirTensors) {
  const uint64_t tensor = bench.buffers["self"].handle;
  EXPECT_WORKS(
      call_exported("aclDestroyTensorList", {call_exported("aclCreateTensorList", {word(&tensor), 1})}));
  EXPECT_FAILS(call_exported("aclDestroyTensor", {tensor}), kInvalid, "is destroyed");
}

}  // namespace
}  // namespace moraine::testing
