#include <gmock/gmock.h>
#include <unistd.h>

#include <array>

#include "base/file.h"
#include "base/json.h"
#include "cli/flags/flags.h"
#include "program.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

using Arguments = std::vector<std::string>;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::Optional;
using ::testing::StartsWith;

EngineOptions engine_options(Arguments arguments) {
  cli::CommandLine line("test", "", std::move(arguments));
  cli::EngineFlags flags(line);
  line.parse();
  return flags.options;
}

TEST(Flags, IntegersTakeVllmsSuffixes) {
  EXPECT_EQ(cli::parse_integer("32k", 0), 32000);
  EXPECT_EQ(cli::parse_integer("32K", 0), 32768);
  EXPECT_EQ(cli::parse_integer("25.6k", 0), 25600);
  EXPECT_EQ(cli::parse_integer("9007199254740993", 0, INT64_MAX), 9007199254740993);
  for (const char* bad : {"", "k", "1.5", "-1", "4G", "12 ", "0x10", "nan", "inf", "1e3", "4GB"}) {
    EXPECT_THAT([bad] { cli::parse_integer(bad, 0); }, fails_with("expected an integer")) << bad;
  }
}

TEST(Flags, EverySpellingReachesTheEngine) {
  const EngineOptions options = engine_options({"--max_model_len=2K",
                                                "--dtype",
                                                "half",
                                                "--kv-cache-memory-bytes=4G",
                                                "-tp",
                                                "1",
                                                "-dp=1",
                                                "--device",
                                                "cpu",
                                                "--no_enable_prefix_caching",
                                                "--load-format",
                                                "dummy",
                                                "--block-size",
                                                "8",
                                                "--block-size",
                                                "4",
                                                "--enforce-eager",
                                                "--quantization=w8a8_x",
                                                "--long-prefill-token-threshold",
                                                "64"});
  EXPECT_EQ(options.scheduler.long_prefill_token_threshold, 64);
  EXPECT_EQ(options.model.max_model_len, 2048);
  EXPECT_EQ(options.model.dtype, "float16");
  EXPECT_EQ(options.cache.kv_cache_memory_bytes, int64_t{4} << 30);
  EXPECT_EQ(options.cache.block_size, 4);
  EXPECT_EQ(options.model.quantization, "w8a8_x");
  EXPECT_FALSE(options.cache.enable_prefix_caching);
  EXPECT_TRUE(options.model.dummy_weights);
  EXPECT_TRUE(options.graphs.enforce_eager);
  EXPECT_EQ(engine_options({"--max-model-len", "-1"}).model.max_model_len, std::nullopt);
}

TEST(Flags, GraphSizesComeInEveryForm) {
  for (const Arguments& form :
       std::vector<Arguments>{{"--cudagraph-capture-sizes", "1", "4", "8"},
                              {"--cudagraph-capture-sizes", "[1, 4, 8]"},
                              {"-cc.cudagraph_capture_sizes=[1, 4, 8]", "-cc.pass_config.fuse", "True"},
                              {"-O", "3", "--compilation-config.cudagraph-capture-sizes", "[1, 4, 8]"},
                              {"--compilation-config", R"({"cudagraph_capture_sizes": [1, 4, 8]})"}}) {
    EXPECT_THAT(engine_options(form).graphs.capture_sizes, ElementsAre(1, 4, 8)) << form[0];
    EXPECT_EQ(engine_options(form).graphs.graph_batch_sizes, std::nullopt) << form[0];
  }
  for (const Arguments& form : std::vector<Arguments>{
           {"--graph-batch-sizes=1,4,8"},
           {"--additional-config.torchair_graph_config.graph_batch_sizes", "[1,4,8]"},
           {"--additional_config", R"({"torchair_graph_config": {"graph_batch_sizes": [1, 4, 8]}})"}}) {
    EXPECT_THAT(engine_options(form).graphs.graph_batch_sizes, Optional(ElementsAre(1, 4, 8))) << form[0];
    EXPECT_THAT(engine_options(form).graphs.capture_sizes, ElementsAre()) << form[0];
  }
}

TEST(Flags, TheLayoutAndTheRulesReachTheEngine) {
  const EngineOptions options = engine_options(
      {"--data-parallel-size-local", "2", "-tp", "4", "--data_parallel_size=2", "--enable-expert-parallel",
       "--platform", "A2", "--moe-dispatcher", "mc2-hierarchical", "--mc2-capacity", "25",
       "--ranks-per-node=3", "--rank-timeout", "7", "--max-graphs", "5", "--hccl-op-expansion-mode", "AIV"});
  EXPECT_THAT(options.parallel.layout, FieldsAre(4, 2, true));
  EXPECT_EQ(options.parallel.platform, "A2");
  EXPECT_EQ(options.parallel.moe_dispatcher, DispatchMethod::mc2_hierarchical);
  EXPECT_EQ(options.parallel.mc2_capacity, 25);
  EXPECT_EQ(options.parallel.ranks_per_node, 3);
  EXPECT_EQ(options.parallel.rank_timeout_s, 7);
  EXPECT_EQ(options.graphs.max_graphs, 5);
  EXPECT_EQ(options.graphs.hccl_op_expansion_mode, HcclExpansionMode::aiv);
  EXPECT_TRUE(engine_options({"-ep"}).parallel.layout.expert_parallel);
  EXPECT_FALSE(engine_options({"-ep", "--no-enable-expert-parallel"}).parallel.layout.expert_parallel);
  EXPECT_EQ(engine_options({"--moe-dispatcher", "auto"}).parallel.moe_dispatcher, std::nullopt);
}

TEST(Flags, ANodeBehindALoadBalancerServesItsOwnReplicas) {
  const std::vector<std::pair<Arguments, int>> cases = {
      {{"-dpl", "2", "--data-parallel-start-rank", "2"}, 2},
      {{"-dpl", "2", "--data-parallel-start-rank", "2", "--data-parallel-hybrid-lb"}, 2},
      {{"--data-parallel-rank", "3"}, 1},
      {{"--nnodes", "2", "--node-rank", "1", "--data-parallel-hybrid-lb"}, 2},
      {{"--distributed-executor-backend", "ray"}, 4},
      {{"-dpb", "ray", "-dpl", "1"}, 1},
  };
  for (auto [arguments, num_replicas] : cases) {
    arguments.insert(arguments.end(), {"-tp", "2", "-dp", "4"});
    EXPECT_THAT(engine_options(arguments).parallel.layout, FieldsAre(2, num_replicas, false)) << arguments[0];
  }
}

TEST(Flags, ANodeThatIsStartedByHandKnowsItsRanksAndItsHead) {
  const auto node_of = [](Arguments arguments) {
    arguments.insert(arguments.end(), {"-tp", "2", "-dp", "3", "-pp", "2"});
    cli::CommandLine line("test", "", std::move(arguments));
    cli::EngineFlags flags(line);
    line.parse();
    return flags.node;
  };
  EXPECT_FALSE(node_of({"-dpl", "3", "-dpa", "0.0.0.0"}));
  EXPECT_THAT(node_of({"-dpl", "1", "-dpr", "0", "-dpa", "a"}),
              Optional(FieldsAre("a", 29550, 12, ElementsAre(0, 1, 6, 7))));
  EXPECT_THAT(node_of({"--headless", "-dpr", "2", "-dpp", "7", "--master-addr", "[::1]"}),
              Optional(FieldsAre("::1", 7, 12, ElementsAre(4, 5, 10, 11))));
  EXPECT_THAT(node_of({"--headless", "--nnodes", "4", "--node-rank", "2"}),
              Optional(FieldsAre("127.0.0.1", 29501, 12, ElementsAre(6, 7, 8))));
}

TEST(Flags, SpeculationComesInVllmsForms) {
  using enum Speculation::Method;
  const auto from = [](const char* json) {
    return engine_options({"--speculative_config", json}).speculation;
  };
  EXPECT_FALSE(engine_options({}).speculation);
  for (const char* missing : {R"({"method": "eagle3", "model": "a/b", "num_speculative_tokens": 3})",
                              R"({"model": "a/b"})", R"({"method": "mtp", "model": "a/b"})"}) {
    EXPECT_FALSE(from(missing)) << missing;
  }
  EXPECT_THAT(from(R"({"method": "deepseek_mtp"})"), Optional(FieldsAre(mtp, 1, 2, 4, true)));
  EXPECT_THAT(from(R"({"method": "mtp", "enable_adaptive_verification": false})"),
              Optional(FieldsAre(mtp, 1, 2, 4, false)));
  EXPECT_THAT(from(R"({"method": "qwen3_next_mtp", "num_speculative_tokens": 3, "enforce_eager": true})"),
              Optional(FieldsAre(mtp, 3, 2, 4, true)));
  EXPECT_THAT(from(R"({"model": "[ngram]", "num_speculative_tokens": 5, "prompt_lookup_max": 1})"),
              Optional(FieldsAre(ngram, 5, 1, 1, true)));
  EXPECT_THAT(
      engine_options({"--speculative-config.method", "ngram", "--speculative_config.prompt_lookup_min=6",
                      "--speculative-config.num_speculative_tokens", "2"})
          .speculation,
      Optional(FieldsAre(ngram, 2, 6, 6, true)));
}

TEST(Flags, WhatCannotWorkIsRefusedByName) {
  const std::vector<std::pair<Arguments, const char*>> cases = {
      {{"--platform", "a4"}, "a2, a3, a5, 310p"},
      {{"-tp", "0"}, "--tensor-parallel-size"},
      {{"-tp", "64", "-dp", "64"}, "4096 ranks"},
      {{"-tp", "2g", "-dp", "2g"}, "must be from 1 to 1024"},
      {{"-dp", "4", "--data-parallel-size-local", "0"}, "without a replica"},
      {{"-dp", "2", "--data-parallel-size-local", "3"}, "more than"},
      {{"-tp", "3", "--nnodes", "2"}, "does not divide the 3 ranks"},
      {{"-tp", "2", "--nnodes", "2", "--node-rank", "2"}, "less than --nnodes"},
      {{"-tp", "2", "--nnodes", "2", "--node-rank", "1"}, "give the others --headless"},
      {{"-tp", "2", "--nnodes", "2", "--master-addr", "0.0.0.0"}, "give its own"},
      {{"-tp", "2", "--nnodes", "2", "--data-parallel-rank", "0"}, "servers that span nodes"},
      {{"-dp", "2", "-dpl", "2", "-dpr", "1", "--headless"}, "beyond --data-parallel-size 2"},
      {{"--headless"}, "above 0"},
      {{"--compilation-config", "4"}, "--compilation-config"},
      {{"-cc.mode"}, "-cc.mode needs a value"},
      {{"--threads.a", "1"}, "unknown flag"},
      {{"--hf-config-path", "a"}, "use --hf-overrides"},
      {{"--moe-dispatcher", "fused"}, "mc2-hierarchical"},
      {{"--cudagraph-capture-sizes", ""}, "--enforce-eager"},
      {{"--graph-batch-sizes", "4,0"}, "--graph-batch-sizes"},
      {{"--compilation-config", R"({"cudagraph_capture_sizes": [-4]})"}, "graph size is -4"},
      {{"--additional-config", R"({"torchair_graph_config": {"graph_batch_sizes": [0]}})"}, "size is 0"},
      {{"--speculative-config", "{"}, "--speculative-config"},
      {{"--speculative-config", "{}"}, R"("method" is missing)"},
      {{"--speculative-config", R"({"method": "ngram"})"}, "num_speculative_tokens"},
      {{"--speculative-config", R"({"method": "mtp", "num_speculative_tokens": 0})"}, "from 1 to 32"},
      {{"--speculative-config", R"({"method": "mtp", "num_speculative_tokens": "2"})"}, "integer"},
      {{"--speculative-config", R"({"method": "extract_hidden_states"})"}, "use mtp or ngram"},
      {{"--speculative-config", R"({"method": "mtp", "prompt_lookup_min": 5, "prompt_lookup_max": 3})"},
       "prompt_lookup_min"},
  };
  for (const auto& [arguments, part] : cases) {
    EXPECT_THAT([&arguments = arguments] { engine_options(arguments); }, fails_with(part));
  }
}

TEST(Program, PrintsItsVersionAndHelp) {
  EXPECT_THAT(run_program({"--version"}).out, StartsWith("moraine "));
  EXPECT_THAT(run_program({"--help"}).out, HasSubstr("run-batch"));
  const Outcome help = run_program({"serve", "--help"});
  EXPECT_EQ(help.status, 0);
  EXPECT_THAT(help.out, AllOf(HasSubstr("--max-model-len"), Not(HasSubstr("--trust-remote-code"))));
}

TEST(Program, BadUsageExitsWith2) {
  expect_failure(run_program({}), 2, "command");
  expect_failure(run_program({"sevre"}), 2, "sevre");
  expect_failure(run_program({"serve"}), 2, "a model is needed");
  expect_failure(run_program(on_tiny_model("serve", {"--model", "other"})), 2, "already given");
  expect_failure(run_program(on_tiny_model("serve", {"--colour", "red"})), 2, "--colour");
  expect_failure(run_program(on_tiny_model("serve", {"--port", "70000"})), 2, "--port");
  expect_failure(run_program(on_tiny_model("serve", {"--port"})), 2, "--port");
  expect_failure(run_program(on_tiny_model("chat", {"--dtype", "int3"})), 2, "bfloat16");
  expect_failure(run_program(on_tiny_model("bench", {"--compilation-config", "{"})), 2,
                 "--compilation-config");
  expect_failure(run_program(on_tiny_model("run-batch")), 2, "-i FILE");
}

TEST(Program, AFailureIsOneMessageAndExitsWith1) {
  const TempDir empty;
  expect_failure(run_program({"chat", empty.path(), "-q", "Hi"}), 1, "config.json");
  expect_failure(run_program(on_tiny_model("chat", {"--cpu-offload-gb", "2"})), 1, "--cpu-offload-gb 2");
  expect_failure(run_program(on_tiny_model("chat", {"--device", "npu"})), 1, "use --device cpu");
  // Whether it is the build that lacks CUDA, or the machine.
  Program without_gpu(on_tiny_model("chat", {"--device", "cuda"}), {}, -1,
                      {"/usr/bin/env", "CUDA_VISIBLE_DEVICES="});
  expect_failure(without_gpu.wait(), 1, "use --device cpu");
  expect_failure(run_program(on_tiny_model("chat", {"--speculative_config", R"({"method": "eagel3"})"})), 1,
                 "use mtp or ngram");
  expect_failure(run_program(on_tiny_model("bench", {"--input-len", "5000"})), 1, "--input-len");
}

TEST(Program, AClosedPipeIsAnErrorNotASignal) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  close(ends[0]);
  expect_failure(Program({"--help"}, "", ends[1]).wait(), 1, "cannot write to stdout");
  close(ends[1]);
}

TEST(Program, NamesWhatItIgnoresInOneWarning) {
  const Outcome outcome =
      run_program(on_tiny_model("chat", {"--trust-remote-code", "--gpu_memory_utilization=0.9",
                                         "--additional-config", R"({"refresh": true})"}));
  EXPECT_EQ(outcome.status, 0);
  const std::string rest = outcome.err.substr(outcome.err.find("Ignored"));
  EXPECT_THAT(
      rest.substr(0, rest.find('\n')),
      AllOf(HasSubstr("--trust-remote-code"), HasSubstr("--gpu-memory-utilization"), HasSubstr("refresh")));
}

TEST(Serve, ATakenPortFailsBeforeTheModelIsLookedAt) {
  const Program first(on_tiny_model("serve", {"--port", "0"}));
  const TempDir no_model;
  expect_failure(run_program({"serve", no_model.path(), "--port", std::to_string(port_of(first))}), 1,
                 "in use");
}

TEST(Chat, AnswersAsTheApiDoesAndRemembers) {
  const auto api_answer = [](const Json& messages) {
    const Json line = {{"url", "/v1/chat/completions"},
                       {"body", {{"messages", messages}, {"max_tokens", 12}, {"temperature", 0}}}};
    const Json reply =
        parse_json(run_program(on_tiny_model("run-batch", {"-i", "-"}), to_text(line)).out, "stdout");
    return reply.at("response").at("body").at("choices").at(0).at("message");
  };
  Json messages = Json::array({{{"role", "user"}, {"content", "Hello"}}});
  messages.push_back(api_answer(messages));
  messages.push_back({{"role", "user"}, {"content", "The fox"}});
  const std::string first = messages[1]["content"];
  const std::string second = api_answer(messages)["content"];

  Arguments chat = on_tiny_model("chat", {"--max-tokens", "12", "--temperature", "0"});
  EXPECT_EQ(run_program(chat, "\xEF\xBB\xBFHello\r\n\nThe fox").out, first + "\n" + second + "\n");
  chat.insert(chat.end(), {"-q", "Hello"});
  EXPECT_EQ(run_program(chat, "not read\n").out, first + "\n");
}

TEST(Bench, NeedsOnlyAConfig) {
  const TempDir folder;
  folder.write("config.json", read_text(fixture("models/qwen3-moe/config.json")));
  const Outcome outcome = run_program({"bench",
                                       folder.path(),
                                       "--load-format",
                                       "dummy",
                                       "--threads",
                                       "1",
                                       "--json",
                                       "--profile",
                                       "--input-len",
                                       "40",
                                       "--output-len",
                                       "3",
                                       "--concurrency",
                                       "5",
                                       "--depth",
                                       "20",
                                       "--repeats",
                                       "2",
                                       "--max-num-batched-tokens",
                                       "8"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  const Json report = parse_json(outcome.out, "stdout");
  for (const std::string phase : {"prefill", "decode"}) {
    EXPECT_GT(report.at(phase + "_tokens_per_second").get<double>(), 0);
    EXPECT_EQ(report.at(phase + "_runs").size(), 2);
    EXPECT_FALSE(report.at("profile").at(phase).empty());
  }
}

}  // namespace
}  // namespace moraine::testing
