#include <gmock/gmock.h>

#include <sstream>

#include "base/json.h"
#include "program.h"
#include "support/errors.h"

// What becomes of words that moraine does not know, or cannot obey.
namespace moraine::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

// Words have spaces between them. MODEL is the tiny one, and '' an empty word.
Outcome run_words(const std::string& line, const std::vector<std::string>& launcher = {}) {
  std::vector<std::string> arguments;
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    arguments.push_back(word == "MODEL" ? tiny_model() : word == "''" ? "" : word);
  }
  return Program(arguments, "", -1, launcher).wait();
}

Json planned(const std::string& line) {
  const Outcome outcome = run_words("plan --json " + line);
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  return parse_json(outcome.out, "the plan");
}

TEST(BadFlags, AWordWithOneDashIsNoRunOfShortFlags) {
  for (const std::string flag : {"-hf", "-hff", "-ngl", "-help", "-host"}) {
    expect_failure(run_words("serve " + flag + " owner/name"), 2, "unknown flag " + flag);
  }
  expect_failure(run_words("run-batch MODEL -i - -output out"), 2, "-output (did you mean --output-file?)");
  EXPECT_EQ(run_words("serve -h").status, 0);
}

TEST(BadFlags, ThoseOfLlamaCppGetTheirEquivalents) {
  const Outcome outcome = run_words(
      "serve -m x.gguf -c 8192 -t 4 -ngl 99 -np 2 -fa on -ctk q8_0 --jinja --temp 0.6 -ub 512 --no-mmap "
      "-ot exps=CPU --alias name --ctx_size=1 -n -1 --port 8080");
  expect_failure(outcome, 2, "-c, which is llama.cpp's; use --max-model-len");
  EXPECT_THAT(outcome.err,
              says("--model", "--threads", "--device cuda", "--max-num-seqs", "none is needed",
                   "--kv-cache-dtype", "send temperature", "--max-num-batched-tokens", "max_tokens",
                   "--weight-memory-bytes", "--served-model-name", "--ctx_size, which"));
}

TEST(BadFlags, AreAllNamedAtOnceWithSuggestions) {
  const Outcome outcome = run_words(
      "serve MODEL --max-modle-len 5 --port 70000 --enable-prompt-embeds -ngl 9 --dtype int3 "
      "--tensor_paralel_size=2 "
      "--platform a4 --speculative-config.method eagel --threads");
  expect_failure(outcome, 2, "9 problems");
  EXPECT_THAT(outcome.err,
              says("--max-modle-len (did you mean --max-model-len?)", "--port: expected",
                   "--enable-prompt-embeds asks", "-ngl", "int3", "(did you mean --tensor-parallel-size?)",
                   "a4", "eagel", "--threads needs a value"));
  expect_failure(run_words("plan MODEL --enable-prompt-embeds --disable-sliding-window"), 1, "2 problems");
  expect_failure(run_words("sevre"), 2, "did you mean serve?");
}

TEST(BadFlags, NoMessageRepeatsAKey) {
  for (const char* line :
       {"serve MODEL --api-keys s3cret", "serve MODEL --api_keys=s3cret", "serve --api-keys s3cret",
        "serve --apikey one s3cret", "serve MODEL --hf-token s3cret", "serve MODEL --hf_token=s3cret",
        "serve MODEL --api-keys3cret", "serve MODEL --api-key:s3cret", "serve MODEL -api-key s3cret",
        "serve MODEL --api-key one -s3cret-key", "serve MODEL s3cret",
        "serve --api-key s3cret --port 0 s3cret", "serve s3cret --model MODEL",
        "serve MODEL --served-model-name --api-keys s3cret", "serve MODEL --port --api-key=s3cret",
        "serve MODEL --served-model-name a \u2014api-key s3cret", "--api-key=s3cret serve MODEL",
        "run-batch --api-key s3cret -i -", "serve MODEL --tool-server me:s3cret@host --port x"}) {
    const Outcome outcome = run_words(line);
    EXPECT_EQ(outcome.status, 2) << line;
    EXPECT_THAT(outcome.out + outcome.err, Not(HasSubstr("3cret"))) << line;
  }
  const Outcome in_one_word = run_program({"serve", tiny_model(), "--api-key s3cret"});
  expect_failure(in_one_word, 2, "an argument of its own");
  EXPECT_THAT(in_one_word.err, Not(HasSubstr("s3cret")));
}

TEST(BadFlags, AnEmptyKeyStartsNoServer) {
  for (const std::string key : {"", " ", "\t\n", "key\r"}) {
    expect_failure(run_words("serve MODEL --port 0", {"/usr/bin/env", "VLLM_API_KEY=" + key}), 2,
                   "VLLM_API_KEY");
    expect_failure(run_program(on_tiny_model("serve", {"--port", "0", "--api-key", "good", key})), 2,
                   "--api-key");
  }
  for (const std::string flags : {"--api-key ''", "--api-key=", "--api-key", "--api-key --enforce-eager"}) {
    expect_failure(run_words("serve MODEL --port 0 " + flags), 2, "--api-key");
  }
}

TEST(VllmFlags, ThoseThatAskForWhatIsMissingAreRefused) {
  for (const std::string flag :
       {"--cpu-offload-gb 0.5", "--no-enable-chunked-prefill", "--disable-chunked-mm-input",
        "--max-num-queued-tokens 9", "--distributed-executor-backend external_launcher",
        "--guided-decoding-backend xgrammar:disable-any-whitespace",
        "--structured-outputs-config.disable_any_whitespace true",
        "--structured-outputs-config.reasoning_parser qwen3", "--attention-config.use_non_causal true",
        "--additional-config.scheduler_config.batch_job_sched_config.enabled true",
        "--additional-config.dump_config_path a.json", "--disable-sliding-window", "--uds a.sock",
        "--reasoning-config.reasoning_end_str Enough.",
        "--media-io-kwargs.image.rgba_background_color [0,0,0]",
        "--speculative-config.rejection_sample_method synthetic --speculative-config.method mtp",
        "--speculative-config.num_speculative_token 3 --speculative-config.method mtp"}) {
    expect_failure(run_words("plan MODEL " + flag), 1, flag.substr(0, flag.find(' ')));
  }

  const TempDir folder;
  for (const std::string flag : {"--dtype float16", "--device cuda", "--language-model-only"}) {
    expect_failure(run_words(fmt::format("quantize MODEL {}/out --scheme w8a8-dynamic {}",
                                         folder.path().string(), flag)),
                   1, flag.substr(0, flag.find(' ')));
  }
}

TEST(VllmFlags, TheTokenizerModeOfABuiltInTemplateIsIgnoredAndAnotherIsRefused) {
  const Outcome outcome = run_words("plan MODEL --tokenizer-mode deepseek_v4");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_THAT(outcome.err, says("Ignored", "--tokenizer-mode"));
  expect_failure(run_words("plan MODEL --tokenizer-mode mistral"), 1, "--tokenizer-mode mistral");
}

TEST(VllmFlags, ThoseThatAskForWhatIsSoAnywayAreTakenInSilence) {
  const Outcome outcome = run_words(
      "plan MODEL --scheduling-policy fcfs --cpu-offload-gb 0.0 --enable-chunked-prefill "
      "--disable-log-stats --no-enable-lora --no-enable-log-outputs "
      "--enable-eplb --no-enable-eplb --distributed-executor-backend mp --nnodes 1 "
      "--additional-config.eplb_config.dynamic_eplb False --structured-outputs-config.disable_any_whitespace "
      "false");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
}

TEST(VllmFlags, ThoseThatChangeNoAnswerShareOneWarning) {
  const std::vector<std::string> flags = {"--enable-log-outputs",
                                          "--moe-backend triton",
                                          "--distributed-executor-backend ray",
                                          "--decode-context-parallel-size 2",
                                          "--additional-config.enable_fused_mc2 1",
                                          "--speculative-config {\"method\":\"eagle3\"}",
                                          "--kv-transfer-config {\"kv_connector\":\"OffloadingConnector\"}",
                                          "--chat-template-content-format string",
                                          "--mamba-ssm-cache-dtype float16",
                                          "--load-format fastsafetensors",
                                          "--ignore-patterns a/* b/*",
                                          "--max-lora-rank 64",
                                          "--kernel-config {}",
                                          "--compilation-config.custom_ops+ +a,-b",
                                          "--reasoning-config.reasoning_end_str </think>",
                                          "--media-io-kwargs.video.num_frames -1",
                                          "--mm-processor-kwargs.max_soft_tokens 560"};
  for (const char* command : {"plan", "chat"}) {
    std::string line = fmt::format("{} MODEL", command);
    for (const std::string& flag : flags) line += " " + flag;
    const Outcome outcome = run_words(line);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    const std::string warning = outcome.err.substr(0, outcome.err.find('\n'));
    for (const std::string& flag : flags) {
      EXPECT_THAT(warning, says("Ignored", flag.substr(0, flag.find_first_of("+ "))));
    }
  }
}

TEST(VllmFlags, ChooseGraphSizesAsInVllm) {
  const std::vector<std::pair<std::string, std::vector<int>>> cases = {
      {"--cuda-graph-sizes 24", {1, 2, 4, 8, 16, 24}},
      {"--cuda-graph-sizes 3 24", {3, 24}},
      {"--max-cudagraph-capture-size 20", {1, 2, 4, 8, 16}},
      {"-cc.max_cudagraph_capture_size 16 --max-num-seqs 1", {1, 2, 4, 8, 16}},
      {"--max-cudagraph-capture-size 8 -tp 3", {3, 6}},
      {"-cc.cudagraph_mode NONE", {}},
      {"-O0", {}},
      {"-O0 -cc.cudagraph_mode FULL --max-num-seqs 1", {1, 2}},
      {"--enforce-eager --no-enforce-eager --max-num-seqs 1", {1, 2}},
      {"--no-enforce-eager --enforce-eager", {}},
  };
  for (const auto& [flags, sizes] : cases) {
    EXPECT_EQ(planned("MODEL " + flags).at("graph_sizes"), Json(sizes)) << flags;
  }
  expect_failure(run_words("plan MODEL --max-cudagraph-capture-size 8 --cudagraph-capture-sizes 1 16"), 2,
                 "ends at 16");
}

TEST(VllmFlags, ChooseMc2AsInVllmAscend) {
  const std::string line = fixture("models/qwen3-moe-wide").string() +
                           " --platform a3 --device cpu -tp 2 -dp 2 -ep --max-num-seqs 4 --tokens 1 ";
  EXPECT_EQ(planned(line).at("dispatch").at(0).at("method"), "mc2");
  EXPECT_EQ(
      planned(line + "--additional-config.enable_mc2_hierarchy_comm true").at("dispatch").at(0).at("method"),
      "mc2-hierarchical");
  const std::string for_prefill =
      line + "--additional-config.enable_prefill_mc2 true --max-num-batched-tokens ";
  EXPECT_EQ(planned(for_prefill + "99").at("mc2_capacity"), 100);
  EXPECT_EQ(planned(for_prefill + "4096").at("mc2_capacity"), 1024);
}

TEST(VllmFlags, TheDownloadDirTakesThePlaceOfTheHubCache) {
  const TempDir cache;
  const std::string commit(40, 'a');
  const std::filesystem::path repository =
      cache.write("models--owner--name/refs/main", commit).parent_path().parent_path();
  create_directories(repository / "snapshots");
  std::filesystem::copy(tiny_model(), repository / "snapshots" / commit);
  EXPECT_EQ(run_words("plan owner/name").status, 1);
  EXPECT_EQ(planned("owner/name --download-dir " + cache.path().string()).at("model"), "owner/name");
}

}  // namespace
}  // namespace moraine::testing
