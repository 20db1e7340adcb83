#include <gmock/gmock.h>

#include "base/file.h"
#include "base/json.h"
#include "program.h"
#include "support/errors.h"

// A flag that overrides a model's file must give the bits of a model with that file edited.
namespace moraine::testing {
namespace {

using Arguments = std::vector<std::string>;

Json reply_body(const std::string& model, Arguments flags, const char* url, const Json& request) {
  flags.insert(flags.begin(), {"run-batch", model, "-i", "-", "--threads", "1"});
  const Outcome outcome = run_program(flags, to_text({{"url", url}, {"body", request}}));
  EXPECT_EQ(outcome.status, 0) << outcome.err << outcome.out;
  return parse_json(outcome.out, "the reply").at("response").at("body");
}

Json sampled(const std::string& model, Arguments flags = {}) {
  flags.emplace_back("--skip-tokenizer-init");
  const Json request = {
      {"prompt", {9, 80, 7, 60, 5, 40}}, {"seed", 1}, {"logprobs", 0}, {"ignore_eos", true}, {"n", 2}};
  return reply_body(model, std::move(flags), "/v1/completions", request).at("choices");
}

// A copy of a fixture, with a JSON merge patch applied to one of its files.
class EditedModel {
 public:
  EditedModel(const char* name, std::string_view patch, const char* file = "config.json") {
    folder_.copy_fixture(name);
    Json json = read_json(folder_.path() / file);
    json.merge_patch(parse_json(patch, "the patch"));
    folder_.write(file, to_text(json));
  }

  std::string path() const { return folder_.path(); }

 private:
  TempDir folder_;
};

constexpr const char* kYarn = R"({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 64})";

TEST(Overrides, ARopeComesUnderEitherNameAndKeepsItsBase) {
  const EditedModel from_4("models/llama", R"({"rope_scaling": {"rope_type": "yarn", "factor": 4,
      "original_max_position_embeddings": 64, "low_freq_factor": null, "high_freq_factor": null}})");
  const EditedModel from_5("models/qwen3", fmt::format(R"({{"rope_parameters": {}}})", kYarn));
  for (const auto& [name, edited] : {std::pair{"models/llama", &from_4}, {"models/qwen3", &from_5}}) {
    const Json expected = sampled(edited->path());
    EXPECT_NE(sampled(fixture(name)), expected);
    EXPECT_EQ(sampled(fixture(name), {"--rope-scaling", kYarn}), expected) << name;
    EXPECT_EQ(sampled(fixture(name), {"--hf-overrides.rope_parameters", kYarn}), expected) << name;
  }
  const EditedModel other_base("models/qwen3", R"({"rope_parameters": {"rope_theta": 300}})");
  EXPECT_EQ(sampled(tiny_model(), {"--rope-theta", "300"}), sampled(other_base.path()));
  const EditedModel unscaled("models/llama", R"({"rope_scaling": null})");
  EXPECT_EQ(sampled(fixture("models/llama"), {"--hf-overrides", R"({"rope_scaling": null})"}),
            sampled(unscaled.path()));
}

TEST(Overrides, ReachTheLanguageModelInsideAnother) {
  const std::string nested =
      fmt::format(R"({{"text_config": {{"rope_parameters": {}, "rms_norm_eps": 0.5}}}})", kYarn);
  const std::string model = fixture("vision/qwen3.5");
  const Json expected = sampled(EditedModel("vision/qwen3.5", nested).path());
  EXPECT_NE(sampled(model), expected);
  EXPECT_EQ(sampled(model, {"--hf-overrides", nested}), expected);
  EXPECT_EQ(sampled(model, {"--hf-overrides.rms_norm_eps", "0.5", "--rope-scaling", kYarn}), expected);
}

TEST(Overrides, HoldOnEveryRankAndAreInTheKeyOfTheWeightCache) {
  const char* patch = R"({"rms_norm_eps": 0.5})";
  const EditedModel edited("models/qwen3", patch);
  EXPECT_EQ(sampled(tiny_model(), {"-tp", "2", "--hf-overrides", patch}),
            sampled(edited.path(), {"-tp", "2"}));

  const TempDir cache;
  const auto log_of = [&](const char* overrides) {
    return run_program(on_tiny_model("bench", {"--input-len", "2", "--output-len", "0", "--weight-cache-dir",
                                               cache.path(), "--hf-overrides", overrides}))
        .err;
  };
  EXPECT_THAT(log_of("{}"), says("writing"));
  EXPECT_THAT(log_of(patch), says("writing"));
  EXPECT_THAT(log_of(patch), says("mapping"));
}

TEST(Overrides, ABadOneIsNamedByEveryCommand) {
  const TempDir folder;
  const std::string text = folder.write("text", "A few words.");
  for (Arguments arguments :
       std::vector<Arguments>{{"bench"},
                              {"chat"},
                              {"perplexity", "--text", text},
                              {"quantize", folder.path() / "out", "--scheme", "w8a8-dynamic"}}) {
    arguments.insert(arguments.begin() + 1, {tiny_model(), "--hf-overrides.hidden_size", "wide"});
    expect_failure(run_program(arguments), 1, R"(with --hf-overrides: "hidden_size" must be)");
  }
  EXPECT_THAT(run_program({"plan", tiny_model(), "--hf-overrides.hidden_size", "wide"}).out, says("wide"));
  EXPECT_THAT(run_program({"inspect", tiny_model() + "/config.json", "--json", "--rope-scaling",
                           R"({"rope_type": "linear", "factor": 3})"})
                  .out,
              says(R"("max_model_len": 12288)"));
  expect_failure(run_program(on_tiny_model("plan", {"--hf-overrides", "[1]"})), 2, "--hf-overrides");
}

TEST(Overrides, SamplingDefaultsComeFromTheFlagOrAFolder) {
  const char* patch = R"({"temperature": 3, "top_k": null, "max_new_tokens": 9})";
  const EditedModel edited("models/qwen3", patch, "generation_config.json");
  const Json expected = sampled(edited.path());
  EXPECT_EQ(expected.at(0).at("token_ids").size(), 9);
  EXPECT_EQ(sampled(tiny_model(), {"--override-generation-config", patch}), expected);
  EXPECT_EQ(sampled(tiny_model(), {"--generation-config", edited.path()}), expected);
  EXPECT_NE(sampled(tiny_model(), {"--generation-config", "vllm", "--override-generation-config", patch}),
            expected);

  expect_failure(run_program(on_tiny_model("chat", {"--generation-config", "absent"})), 1,
                 "absent/generation_config.json");
  expect_failure(run_program(on_tiny_model("chat", {"--override-generation-config.top_p", "2"})), 2, "top_p");
  EXPECT_THAT(run_program(on_tiny_model("chat", {"--override-generation-config.temprature", "2"})).err,
              says("Ignored", "--override-generation-config.temprature"));
}

TEST(Overrides, AnotherTokenizerBringsItsTemplateAndGoesIntoAQuantisedCopy) {
  const Json chat = parse_json(R"({"messages": [{"role": "user", "content": "Hello there"}]})", "the test");
  const auto tokens_of = [&](const std::string& model, const Arguments& flags = {}) {
    return reply_body(model, flags, "/tokenize", chat).at("tokens");
  };
  const TempDir tokenizer;
  tokenizer.copy_fixture("models/llama");
  for (const char* name : {"config.json", "model.safetensors"}) {
    std::filesystem::remove(tokenizer.path() / name);
  }
  const Json expected = tokens_of(fixture("models/llama"));
  EXPECT_NE(tokens_of(tiny_model()), expected);
  EXPECT_EQ(tokens_of(tiny_model(), {"--tokenizer", tokenizer.path()}), expected);

  const std::string gguf = fixture("gguf/qwen3");
  EXPECT_EQ(tokens_of(gguf, {"--tokenizer", tokenizer.path()}), expected);

  const TempDir folder;
  const std::string copy = folder.path() / "copy";
  const Outcome outcome = run_program({"quantize", tiny_model(), copy, "--scheme", "w8a8-dynamic",
                                       "--tokenizer", tokenizer.path(), "--rope-theta", "300"});
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ(tokens_of(copy), expected);
  EXPECT_EQ(read_json(copy + "/config.json").at("rope_parameters").at("rope_theta"), 300);

  expect_failure(run_program({"inspect", tiny_model(), "--tokenizer", folder.path()}), 1,
                 "no tokenizer.json");
  expect_failure(run_program(on_tiny_model("chat", {"--tokenizer", tiny_model() + "/tokenizer.json"})), 1,
                 "is no folder");
}

}  // namespace
}  // namespace moraine::testing
