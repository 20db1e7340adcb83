#include <fmt/format.h>
#include <gmock/gmock.h>

#include <map>
#include <random>
#include <regex>
#include <sstream>

#include "base/file.h"
#include "engine/options.h"
#include "platform/graph_sizes.h"
#include "platform/mc2_limits.h"
#include "platform/size_estimate.h"
#include "support/errors.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

StepRules rules_for(const Config& config, const EngineOptions& options) {
  return step_rules(guess_model_shape(config), options);
}

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::IsEmpty;
using ::testing::Not;
using enum DispatchMethod;

// A row of a file in fixtures/vectors. They follow vllm-ascend, and say "error" where it fails.
struct Row {
  std::string line;
  std::map<std::string, std::string> cells;

  const std::string& text(const char* column) const { return cells.at(column); }
  int number(const char* column) const { return std::stoi(text(column)); }

  std::vector<int> list(const char* column) const {
    std::istringstream words(text(column));
    return {std::istream_iterator<int>(words), {}};
  }
};

std::vector<Row> read_rows(const std::string& name) {
  std::istringstream lines(read_text(fixture("vectors/" + name)));
  std::string header;
  std::getline(lines, header);
  std::vector<Row> rows;
  for (std::string line; std::getline(lines, line);) {
    std::istringstream columns(header);
    std::istringstream cells(line);
    rows.push_back({line});
    for (std::string column; std::getline(columns, column, ',');) {
      std::getline(cells, rows.back().cells[column], ',');
    }
  }
  return rows;
}

Config json(const std::string& text) { return Config::parse(text, "config.json"); }

Config moe_config(int experts = 256, int top_k = 8, int hidden = 2048, int layers = 1) {
  return json(fmt::format(
      R"({{"num_experts": {}, "num_experts_per_tok": {}, "hidden_size": {}, "num_hidden_layers": {}}})",
      experts, top_k, hidden, layers));
}

EngineOptions on(const std::string& platform, int tensor, int data, int max_num_seqs = 32, int drafts = 0) {
  EngineOptions options{.scheduler = {.max_num_seqs = max_num_seqs, .max_num_batched_tokens = 8192}};
  options.parallel.platform = platform;
  options.parallel.layout = {.tensor = tensor, .data = data, .expert_parallel = true};
  if (drafts > 0) options.speculation = Speculation{.num_tokens = drafts};
  return options;
}

EngineOptions on_npus(EngineOptions options) {
  options.device.name = "ascend";
  return options;
}

TEST(Vectors, DispatchSelection) {
  const std::vector<Row> rows = read_rows("dispatch-selection.csv");
  ASSERT_EQ(rows.size(), 70);
  for (const Row& row : rows) {
    SCOPED_TRACE(row.line);
    const Config config = moe_config(row.number("num_experts"), row.number("top_k"));
    EngineOptions options = on(row.text("soc"), 1, row.number("ep_size"));
    options.parallel.mc2_capacity = row.number("capacity");
    if (row.text("soc") == "other") {  // with one rank too, where vllm-ascend does not look
      EXPECT_THAT([&] { rules_for(config, options); }, fails_with("--platform other", "a2"));
      continue;
    }
    const std::map<std::string, DispatchMethod> methods = {
        {"AllGather", allgather},
        {"All2AllV", all2allv},
        {"MC2", row.text("soc") == "A2" ? mc2_hierarchical : mc2}};
    const DispatchChoice choice = rules_for(config, options).choose(row.number("tokens"));
    EXPECT_EQ(choice.method, methods.at(row.text("expected_method")));
    EXPECT_THAT(choice.reason, Not(IsEmpty()));
  }
}

TEST(Vectors, GraphAlignment) {
  const std::vector<Row> rows = read_rows("graph-alignment.csv");
  ASSERT_EQ(rows.size(), 62);
  for (const Row& row : rows) {
    for (const std::string platform : {"a2", "a3"}) {
      SCOPED_TRACE(platform + ": " + row.line);
      EngineOptions options = on(platform, row.number("tp_size"), 16, row.number("max_num_seqs"),
                                 row.number("speculative_tokens"));
      options.scheduler.max_num_batched_tokens = row.number("max_num_batched_tokens");
      options.graphs.graph_batch_sizes = row.list("requested_sizes");
      const StepRules rules = rules_for(moe_config(), options);
      EXPECT_EQ(rules.graph_sizes, row.list("expected_sizes"));
      EXPECT_EQ(rules.mc2_capacity, row.number("expected_capacity"));
      EXPECT_EQ(rules.shape.max_num_seqs, row.number("max_num_seqs"));
      EXPECT_THAT(
          rules.warnings,
          Contains(says("advised")).Times(row.number(platform == "a2" ? "over_a2_limit" : "over_a3_limit")));
      EXPECT_THAT(rules.warnings,
                  Contains(says("eagerly")).Times(row.text("expected_sizes") == "error" ? 1 : 0));
    }
  }
}

// The rows' sizes are not aligned to their tensor-parallel size, so thinning is called by itself.
TEST(Vectors, GraphBudget) {
  const std::vector<Row> rows = read_rows("graph-budget.csv");
  ASSERT_EQ(rows.size(), 67);
  for (const Row& row : rows) {
    SCOPED_TRACE(row.line);
    EngineOptions options = on("a3", row.number("tp_size"), row.number("dp_size"));
    options.parallel.layout.expert_parallel = row.number("expert_parallel") == 1;
    if (row.text("expansion_mode") == "AIV") options.graphs.hccl_op_expansion_mode = HcclExpansionMode::aiv;
    if (row.number("draft_layers") > 0) options.speculation = Speculation{.method = Speculation::Method::mtp};
    const Config config =
        json(fmt::format(R"({{"num_hidden_layers": {}, "num_nextn_predict_layers": {}, "num_experts": {}}})",
                         row.text("layers"), row.text("draft_layers"), 64 * row.number("is_moe")));
    const StepRules rules = rules_for(config, options);
    const int max_graphs = row.number("max_graphs");
    EXPECT_EQ(rules.max_graphs, max_graphs);

    const std::vector<int> sizes = row.list("requested_sizes");
    std::vector<int> expected = row.list("resulting_sizes");
    if (row.text("resulting_sizes") == "error") {
      expected.assign(max_graphs, sizes.back());
      EXPECT_THAT(rules.warnings, Contains(says("stream budget", max_graphs == 0 ? "eagerly" : "largest")));
    }
    EXPECT_EQ(thin_sizes(sizes, max_graphs), expected);
  }
}

TEST(ModelShape, AModelIsMoeByACountAboveOne) {
  for (const char* moe :
       {R"({"num_experts": 2})", R"({"n_routed_experts": 64})", R"({"num_local_experts": 8})",
        R"({"moe_num_experts": 64})", R"({"ffn_config": {"moe_num_experts": 16}})",
        R"({"text_config": {"num_experts": 128, "enable_moe_block": true}})",
        R"({"thinker_config": {"text_config": {"num_experts": 128}}})",
        R"({"num_experts": null, "num_local_experts": 8})", R"({"num_experts": 1, "n_routed_experts": 8})"}) {
    EXPECT_TRUE(guess_model_shape(json(moe)).is_moe()) << moe;
  }
  for (const char* dense :
       {"{}", R"({"num_experts": 1})", R"({"num_local_experts": 0, "num_experts_per_tok": 2})",
        R"({"num_experts": "many"})", R"({"num_experts": 16384, "is_moe": false})",
        R"({"text_config": {"num_experts": 128, "enable_moe_block": false}})",
        R"({"n_shared_experts": 2, "experts_implementation": "eager"})",
        R"({"text_config": {}, "vision_config": {"num_experts": 4}})"}) {
    EXPECT_FALSE(guess_model_shape(json(dense)).is_moe()) << dense;
  }
}

TEST(ModelShape, LayersAreTheTopLevelsOrElseTheMostOfAnyPart) {
  const char* parts =
      R"("text_config": {"num_hidden_layers": 28}, "audio_config": {"num_hidden_layers": 32})";
  EXPECT_EQ(guess_model_shape(json(fmt::format("{{{}}}", parts))).num_layers, 32);
  EXPECT_EQ(guess_model_shape(json(fmt::format(R"({{"num_hidden_layers": 4, {}}})", parts))).num_layers, 4);
  EXPECT_THAT([] { rules_for(json("{}"), on("a2", 1, 1)); }, fails_with("num_hidden_layers"));
}

TEST(Dispatch, OnTheCpuTheLayoutAndTheNodesDecide) {
  EXPECT_EQ(rules_for(moe_config(), on("cpu", 4, 1)).choose(1).method, allgather);
  EngineOptions options = on("cpu", 4, 2, 25);
  EXPECT_EQ(rules_for(moe_config(), options).describe_dispatch(), "mc2 up to 28 tokens, then all2allv");
  options.parallel.ranks_per_node = 4;
  EXPECT_EQ(rules_for(moe_config(), options).choose(28).method, mc2_hierarchical);
}

TEST(Dispatch, AForcedMethodNeedsExpertRanksAndNeverDropsATokenAboveTheCapacity) {
  for (const DispatchMethod method : {allgather, all2allv, mc2, mc2_hierarchical}) {
    EngineOptions options = on("a2", 2, 8);
    options.parallel.moe_dispatcher = method;
    const StepRules rules = rules_for(moe_config(), options);
    EXPECT_EQ(rules.choose(32).method, method);
    EXPECT_EQ(rules.choose(33).method, method == allgather ? allgather : all2allv);
    EXPECT_EQ(rules.graph_sizes.empty(), method == all2allv);

    options.parallel.layout.expert_parallel = false;
    const StepRules sliced = rules_for(moe_config(), options);
    EXPECT_EQ(sliced.choose(1).method, allgather);
    EXPECT_THAT(sliced.warnings, Contains(says("no effect")).Times(method == allgather ? 0 : 1));
  }
}

TEST(Capacity, IsLoweredToWhatTheOperatorTakesUnlessItIsGiven) {
  const auto capacity = [](const EngineOptions& options) {
    return rules_for(moe_config(), options).mc2_capacity;
  };
  EXPECT_EQ(capacity(on("a3", 2, 8, 1024)), 1024);
  EXPECT_EQ(capacity(on("a3", 2, 8, 1025)), 1024);
  EXPECT_EQ(capacity(on("a3", 1, 16, 200, 2)), 510);
  EXPECT_EQ(capacity(on("cpu", 2, 8, 1025)), 1026);
  EngineOptions options = on("a2", 1, 16, 600);
  EXPECT_EQ(capacity(options), 512);
  EXPECT_THAT(rules_for(moe_config(), options).warnings,
              Contains(says("from 600 to 512", "--max-num-seqs 512")));
  options.parallel.moe_dispatcher = mc2;
  EXPECT_EQ(capacity(options), 256);
  options.parallel.mc2_capacity = 300;
  EXPECT_EQ(capacity(options), 300);
  EXPECT_THAT(rules_for(moe_config(), options).warnings,
              Contains(says("256 tokens a rank", "--mc2-capacity 256")));
}

TEST(Limits, EachIsNamedWithTheNearestSettingThatWorks) {
  const auto warnings = [](const Config& config, const EngineOptions& options) {
    return rules_for(config, options).warnings;
  };
  EXPECT_THAT(warnings(moe_config(), on("a2", 8, 2)), IsEmpty());
  EXPECT_THAT(warnings(moe_config(512), on("a2", 8, 2)),
              ElementsAre(says("24 experts a rank", "-tp 8 -dp 4")));
  EXPECT_THAT(warnings(moe_config(), on("a2", 8, 16)),
              ElementsAre(says("16, 32 or 64", "-tp 8 -dp 8, or --moe-dispatcher mc2")));
  EXPECT_THAT(warnings(moe_config(), on("a3", 1, 15)), ElementsAre(says("divide evenly", "-tp 1 -dp 16")));
  EXPECT_THAT(warnings(moe_config(256, 17), on("a3", 1, 16)),
              ElementsAre(says("16 experts a token", "all2allv")));
  EXPECT_THAT(warnings(moe_config(256, 8, 512), on("a3", 1, 16)), ElementsAre(says("1024 to 8192, not 512")));
  EXPECT_THAT(warnings(moe_config(256, 8, 1000), on("a2", 8, 2)),
              ElementsAre(says("steps of 32", "allgather")));
  EXPECT_THAT(warnings(moe_config(1024), on("a2", 8, 8)), ElementsAre(says("512 experts", "allgather")));
  EXPECT_THAT(warnings(moe_config(512), on("a2", 8, 1)), IsEmpty());  // MC2 is not used
  EXPECT_THAT(warnings(moe_config(7, 3, 48), on("cpu", 1, 3)), IsEmpty());
}

TEST(Limits, TheWindowFollowsEachOperatorsFormula) {
  const Config config = moe_config(256, 8, 7168);
  EngineOptions options = on("a2", 1, 32, 64);
  const StepRules hierarchical = rules_for(config, options);
  // (256 + 32 / 4) x 64 x (2 x 7168 + 16 x 8) bytes are 233.1 MB.
  EXPECT_EQ(hccl_buffsize_mb(hierarchical.dispatch, hierarchical.model), 234 + 8);
  EXPECT_THAT(rules_for(config, on_npus(options)).notes, Contains(says("HCCL_BUFFSIZE=242")));
  options.parallel.moe_dispatcher = mc2;
  // 64 x 32 x 8 x 7168 x 4 bytes are 448 MB.
  EXPECT_EQ(hccl_buffsize_mb(rules_for(config, options).dispatch, hierarchical.model), 448 + 4);
  // 2 x 32 x (256 x 14,848 + 8 x 14,336) bytes are 239 MB.
  EXPECT_EQ(hccl_buffsize_mb(rules_for(config, on("a3", 1, 32)).dispatch, hierarchical.model), 239);
}

TEST(Limits, OnNpusAnotherDispatcherTakesOverWhereOneIsBroken) {
  const auto first_method = [](const Config& config, const EngineOptions& options) {
    return rules_for(config, on_npus(options)).choose(1).method;
  };
  EXPECT_EQ(first_method(moe_config(), on("a2", 8, 8)), mc2_hierarchical);
  EXPECT_EQ(first_method(moe_config(), on("a2", 8, 16)), mc2);
  EXPECT_EQ(first_method(moe_config(256, 8, 8192), on("a2", 8, 16)), allgather);
  EXPECT_EQ(first_method(moe_config(512), on("a2", 8, 2)), allgather);
  EXPECT_EQ(first_method(moe_config(256, 8, 512), on("a3", 1, 16)), allgather);
  EXPECT_THAT(rules_for(moe_config(), on_npus(on("a3", 1, 15))).warnings,
              ElementsAre(says("divide evenly", "allgather is used", "-tp 1 -dp 16")));
  EngineOptions forced = on("310p", 1, 4);
  forced.parallel.moe_dispatcher = mc2;
  EXPECT_EQ(first_method(moe_config(), forced), allgather);
  EXPECT_THAT(rules_for(moe_config(), on_npus(forced)).warnings,
              ElementsAre(says("not followed", "no operator")));
}

TEST(GraphSizes, TheDefaultListIsVllms) {
  const StepRules rules = rules_for(json("{}"), {.scheduler = {.max_num_seqs = 256}});
  EXPECT_EQ(describe_sizes(rules.graph_sizes), "1, 2, 4, 8 ... 496, 512 (51 sizes)");
  EXPECT_EQ(rules.max_graphs, std::nullopt);
  EXPECT_THAT(rules.notes, IsEmpty());
  EXPECT_EQ(rules_for(json("{}"), {.scheduler = {.max_num_seqs = 50}}).graph_sizes.back(), 96);
  EXPECT_THAT(rules_for(json("{}"), {.graphs = {.enforce_eager = true}}).graph_sizes, IsEmpty());
}

TEST(GraphSizes, EveryDecodeStepWithDraftsHasOne) {
  EngineOptions options = on("a3", 1, 2, 5, 2);
  EXPECT_THAT(rules_for(moe_config(), options).graph_sizes, ElementsAre(3, 6, 9, 15));
  options.graphs.capture_sizes = {1, 2, 4, 8};
  const StepRules rules = rules_for(moe_config(), options);
  EXPECT_THAT(rules.graph_sizes, ElementsAre(3, 6, 9, 15));
  EXPECT_THAT(rules.notes, Contains(says("become 3, 6, 9, 15")));
  EXPECT_EQ(rules.graph_size_for(12), 15);
  EXPECT_EQ(rules.graph_size_for(16), std::nullopt);
  EXPECT_THAT(decode_padding(rules.graph_sizes, rules.shape), FieldsAre(5, 3, 3.0 / 48));

  options.graphs.capture_sizes.clear();
  options.graphs.graph_batch_sizes = {1, 2, 4, 8};
  EXPECT_THAT(rules_for(moe_config(), options).graph_sizes, ElementsAre(3, 6, 12, 15));
}

TEST(GraphSizes, ThoseAboveTheCapacityStayOnlyWhereAllGatherTakesThem) {
  EngineOptions options = on("a2", 8, 2);
  options.graphs.capture_sizes = {8, 32, 40};
  EXPECT_THAT(rules_for(moe_config(), options).graph_sizes, ElementsAre(8, 32, 40));
  options.parallel.platform = "a3";
  EXPECT_THAT(rules_for(moe_config(), options).graph_sizes, ElementsAre(8, 32));
  EXPECT_THAT(rules_for(moe_config(), options).notes, ElementsAre(says("40", "all2allv")));
  options.graphs.capture_sizes = {40};
  EXPECT_THAT(rules_for(moe_config(), options).warnings, ElementsAre(says("eagerly", "sizes 32")));
  options.parallel.platform = "a2";
  EXPECT_THAT(rules_for(moe_config(), options).notes,
              ElementsAre(says("padded to graph size 40", "allgather")));
}

TEST(GraphSizes, MaxGraphsReplacesTheBudget) {
  const Config deep = moe_config(256, 8, 2048, 94);
  EngineOptions options = on("a3", 2, 2, 64);
  EXPECT_THAT(rules_for(deep, options).graph_sizes, ElementsAre(2, 32, 64));
  options.graphs.max_graphs = 4;
  EXPECT_THAT(rules_for(deep, options).graph_sizes, ElementsAre(2, 16, 40, 64));
  EXPECT_THAT(rules_for(deep, options).warnings, ElementsAre(says("above the stream budget")));
  options.parallel.platform = "cpu";
  EXPECT_THAT(rules_for(deep, options).graph_sizes, ElementsAre(2, 16, 40, 64));
  EXPECT_THAT(rules_for(deep, options).warnings, IsEmpty());
}

class RandomDeployments : public ::testing::Test {
 protected:
  int up_to(int most) { return 1 + static_cast<int>(random_() % most); }

  EngineOptions random_options(const std::string& platform) {
    EngineOptions options = on(platform, up_to(16), up_to(12), up_to(700), up_to(5) - 1);
    options.scheduler.max_num_batched_tokens = up_to(3000);
    if (up_to(3) == 1) options.parallel.moe_dispatcher = static_cast<DispatchMethod>(up_to(4) - 1);
    if (up_to(4) == 1) options.parallel.mc2_capacity = up_to(900);
    if (up_to(3) == 1) options.graphs.capture_sizes = {up_to(9), up_to(90), up_to(900)};
    if (up_to(3) == 1) options.graphs.graph_batch_sizes = {up_to(9), up_to(900)};
    return options;
  }

 private:
  std::mt19937 random_{7};
};

TEST_F(RandomDeployments, EveryGraphSizeCanBeCaptured) {
  for (int i = 0; i < 3000; ++i) {
    const EngineOptions options = random_options(std::string(name_of(static_cast<Platform>(i % 6))));
    const StepRules rules = rules_for(moe_config(128, 8, 2048, up_to(100)), options);
    ASSERT_LE(std::ssize(rules.graph_sizes), rules.max_graphs.value_or(1000)) << i;
    int previous = 0;
    for (const int size : rules.graph_sizes) {
      ASSERT_GT(size, std::exchange(previous, size)) << i;
      ASSERT_EQ(size % options.parallel.layout.tensor, 0) << i;
      ASSERT_EQ(size % rules.shape.tokens_per_request, 0) << i;
      ASSERT_LE(size, options.scheduler.max_num_batched_tokens) << i;
      ASSERT_NE(rules.choose(size).method, all2allv) << i;
    }
    ASSERT_FALSE(is_mc2(rules.choose(rules.mc2_capacity + 1).method)) << i;
  }
}

// The limits are written out again here, from the operators' documents.
TEST_F(RandomDeployments, NeverGiveAnOperatorMoreThanItTakes) {
  int num_with_mc2 = 0;
  for (int i = 0; i < 3000; ++i) {
    const bool is_a2 = i % 2 == 0;
    EngineOptions options = on_npus(random_options(is_a2 ? "a2" : "a3"));
    if (i % 3 > 0) options.parallel.layout = {1 << (up_to(4) - 1), 1 << (up_to(7) - 1), true};
    const int ranks = options.parallel.layout.num_ranks();
    const int experts = 64 * up_to(20);
    const int top_k = up_to(18);
    const int hidden = 512 * up_to(22);
    const StepRules rules = rules_for(moe_config(experts, top_k, hidden), options);
    const DispatchMethod method = rules.choose(rules.mc2_capacity).method;
    if (!is_mc2(method)) continue;
    ++num_with_mc2;
    const bool is_flat = method == mc2;
    ASSERT_TRUE(top_k <= 16 && experts % ranks == 0) << i;
    ASSERT_LE(ceil_div(rules.mc2_capacity, options.parallel.layout.tensor), is_flat == is_a2 ? 256 : 512)
        << i;
    ASSERT_LE(experts, is_flat && !is_a2 ? 1024 : 512) << i;
    ASSERT_TRUE(is_a2 ? hidden <= (is_flat ? 7168 : 10240) : hidden >= 1024 && hidden <= 8192) << i;
    ASSERT_TRUE(is_flat || (ranks % 16 == 0 && ranks <= (is_a2 ? 64 : 256))) << i;
  }
  EXPECT_GT(num_with_mc2, 200);
}

TEST_F(RandomDeployments, TakingAWarningsAdviceEndsIt) {
  const std::regex layout_advice(R"(use -tp (\d+) -dp (\d+))");
  const std::regex capacity_advice(R"((advised|tokens a rank).*use --(max-num-seqs|mc2-capacity) (\d+))");
  int taken = 0;
  for (int i = 0; i < 300; ++i) {
    const Config config = moe_config(32 * up_to(16));
    const EngineOptions options = random_options(i % 2 == 0 ? "a2" : "a3");
    for (const std::string& warning : rules_for(config, options).warnings) {
      EngineOptions advised = options;
      std::string topic = "-dp";
      if (std::smatch match; std::regex_search(warning, match, layout_advice)) {
        advised.parallel.layout = {std::stoi(match[1]), std::stoi(match[2]), true};
      } else if (std::regex_search(warning, match, capacity_advice)) {
        topic = match[1];
        (match[2] == "max-num-seqs" ? advised.scheduler.max_num_seqs
                                    : advised.parallel.mc2_capacity.emplace()) = std::stoi(match[3]);
      } else {
        continue;
      }
      ++taken;
      ASSERT_THAT(rules_for(config, advised).warnings, Not(Contains(says(topic)))) << warning;
    }
  }
  EXPECT_GT(taken, 300);
}

// The counts are those in the models' names and cards.
TEST(SizeEstimate, ComesToThePublishedParameterCounts) {
  if (!exists(shared("samples/configs"))) GTEST_SKIP() << "../shared is absent";
  const std::map<std::string, double> billions = {{"DeepSeek-V3", 671},        {"DeepSeek-V2-Lite", 15.7},
                                                  {"Mixtral-8x7B-v0.1", 46.7}, {"Qwen3-235B-A22B", 235},
                                                  {"Qwen3-Next-80B-A3B", 80},  {"Qwen3.5-27B", 27},
                                                  {"Qwen3.5-35B-A3B", 35},     {"Qwen3-0.6B", 0.6}};
  for (const auto& [name, count] : billions) {
    const SizeEstimate sizes = estimate_sizes(Config::read(shared("samples/configs/" + name + ".json")), {});
    EXPECT_NEAR((sizes.layer_weights + sizes.other_weights) / 1e9 / count, 1, 0.015) << name;
  }
}

}  // namespace
}  // namespace moraine::testing
