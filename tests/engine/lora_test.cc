#include <gtest/gtest.h>

#include "base/json.h"
#include "checkpoint/safetensors.h"
#include "checkpoint/smoothing_factors.h"
#include "quantize/modelslim_checkpoint.h"
#include "support/errors.h"
#include "support/oracle.h"

// Adapters against peft: scripts/make_lora_fixtures.py.
namespace moraine::testing {
namespace {

struct AdapterCase {
  explicit AdapterCase(const std::string& name)
      : folder(fixture(name)),
        expected(Config::read(folder / "expected.json").json()),
        base(open_checkpoint(fixture("models/" + expected["base"].get<std::string>()))) {}

  EngineOptions options(ModelOptions model = {.dtype = "float32"}) const {
    model.max_model_len = 128;
    model.lora_modules = {{"tuned", folder}};
    return {.device = {.threads = 2}, .model = model};
  }

  Output score(Engine& engine, int lora_id = 1) const {
    return generate(
        engine, {.prompt = expected["tokens"], .max_tokens = 1, .prompt_logprobs = 0, .lora_id = lora_id});
  }

  std::filesystem::path folder;
  Json expected;
  Checkpoint base;
};

std::vector<double> chosen_logprobs(const Output& output) {
  std::vector<double> logprobs;
  logprobs.reserve(output.prompt_logprobs.size());
  for (const PositionLogprobs& position : output.prompt_logprobs) logprobs.push_back(position.chosen.logprob);
  return logprobs;
}

double rms_distance(const std::vector<double>& x, const std::vector<double>& y) {
  double squares = 0;
  for (size_t i = 0; i < y.size(); ++i) squares += std::pow(x.at(i) - y[i], 2);
  return std::sqrt(squares / static_cast<double>(y.size()));
}

class LoraFixture : public ::testing::TestWithParam<std::string> {};

TEST_P(LoraFixture, MatchesPeftAndLeavesTheBaseItsBits) {
  const AdapterCase adapter(GetParam());
  EngineOptions options = adapter.options();
  Engine engine(adapter.base, options);
  const std::vector<double> peft = adapter.expected["logprobs"];
  EXPECT_THAT(chosen_logprobs(adapter.score(engine)),
              ::testing::Pointwise(::testing::DoubleNear(1e-3), peft));

  options.model.lora_modules.clear();
  Engine plain(adapter.base, options);
  const std::vector<double> base = chosen_logprobs(adapter.score(plain, 0));
  EXPECT_EQ(chosen_logprobs(adapter.score(engine, 0)), base);
  EXPECT_GT(rms_distance(base, peft), 0.02);
}

TEST_P(LoraFixture, KeepsItsBitsOnTensorParallelRanks) {
  const AdapterCase adapter(GetParam());
  EngineOptions options = adapter.options({});
  Engine lone(adapter.base, options);
  options.parallel.layout.tensor = 2;
  Engine ranks = engine_on_threads(adapter.base, options);
  EXPECT_EQ(chosen_logprobs(adapter.score(ranks)), chosen_logprobs(adapter.score(lone)));
}

INSTANTIATE_TEST_SUITE_P(Families, LoraFixture, ::testing::ValuesIn(fixtures_in("lora")), fixture_name);

TEST(Lora, MatchesPeftWithExpertParallelism) {
  for (const char* name : {"lora/qwen3-moe-wide", "lora/qwen3-moe-wide-by-expert"}) {
    const AdapterCase adapter(name);
    EngineOptions options = adapter.options();
    options.parallel.layout = {2, 2, true};
    Engine engine = engine_on_threads(adapter.base, options);
    EXPECT_THAT(chosen_logprobs(adapter.score(engine)),
                ::testing::Pointwise(::testing::DoubleNear(1e-3),
                                     adapter.expected["logprobs"].get<std::vector<double>>()));
  }
}

// Rounding should cost the adapted model about what it costs the base.
void expect_no_worse_than_base(const AdapterCase& adapter, const Checkpoint& base,
                               const ModelOptions& model) {
  Engine exact(adapter.base, adapter.options());
  Engine rounded(base, adapter.options(model));
  const auto error = [&](int lora_id) {
    return rms_distance(chosen_logprobs(adapter.score(rounded, lora_id)),
                        chosen_logprobs(adapter.score(exact, lora_id)));
  };
  EXPECT_LT(error(1), 2 * error(0));
}

TEST(Lora, RunsOverABaseThatIsQuantisedAtLoad) {
  const AdapterCase adapter("lora/qwen3");
  expect_no_worse_than_base(adapter, adapter.base, {.quantization = "w8a8-dynamic"});
  expect_no_worse_than_base(adapter, adapter.base, {.quantization = "w4a8"});
}

TEST(Lora, FollowsTheSmoothingOfQuantize) {
  const AdapterCase adapter("lora/qwen3");
  const TempDir place;
  ThreadPool pool(1);
  write_modelslim(adapter.base, place.path() / "w8a8", {}, pool);
  const Checkpoint smoothed = open_checkpoint(place.path() / "w8a8");
  expect_no_worse_than_base(adapter, smoothed, {});

  const auto error = [&] {
    Engine engine(smoothed, adapter.options({}));
    return rms_distance(chosen_logprobs(adapter.score(engine)), adapter.expected["logprobs"]);
  };
  const double with_factors = error();
  remove(smoothed.folder / SmoothingFactors::kFileName);
  EXPECT_GT(error(), 2 * with_factors);
}

TEST(Lora, SharesNoCachedPrefixEvenWithItsTwin) {
  const AdapterCase adapter("lora/qwen3");
  EngineOptions options = adapter.options();
  options.model.lora_modules.push_back({"twin", adapter.folder});
  Engine engine(adapter.base, options);
  for (const int expected : {0, 32}) {
    for (int lora_id = 0; lora_id <= 2; ++lora_id) {
      const Request request{.prompt = adapter.expected["tokens"], .max_tokens = 1, .lora_id = lora_id};
      EXPECT_EQ(generate(engine, request).num_cached_tokens, expected);
    }
  }
}

TEST(Lora, FindsItsPromptsOnDiskUntilItIsTrainedAgain) {
  const AdapterCase adapter("lora/qwen3");
  const TempDir cache;
  const auto num_cached_with = [&](const char* files) {
    EngineOptions options = adapter.options();
    options.model.lora_modules[0].path = fixture(files);
    options.cache.prefix_cache_dir = cache.path();
    Engine engine(adapter.base, options);
    return generate(engine, {.prompt = adapter.expected["tokens"], .max_tokens = 1, .lora_id = 1})
        .num_cached_tokens;
  };
  EXPECT_EQ(num_cached_with("lora/qwen3"), 0);
  EXPECT_EQ(num_cached_with("lora/qwen3"), 32);
  EXPECT_EQ(num_cached_with("lora/qwen3-qv"), 0);
}

class AlteredAdapter : public ::testing::Test {
 protected:
  void start_from(const std::string& name) {
    adapter_.emplace(name);
    folder_.copy_fixture(name);
    adapter_->folder = folder_.path();
  }

  void set(const std::string& key, const Json& value) const {
    Json config = Config::read(folder_.path() / "adapter_config.json").json();
    config[key] = value;
    folder_.write("adapter_config.json", to_text(config));
  }

  void replace_in_weights(std::string_view before, std::string_view after) const {
    const File file(folder_.path() / kWeights);
    std::string bytes(file.size(), 0);
    file.read(0, std::as_writable_bytes(std::span(bytes)));
    folder_.write(kWeights, bytes.replace(bytes.find(before), before.size(), after));
  }

  auto start() const {
    return [this] { const Engine engine(adapter_->base, adapter_->options()); };
  }

  static constexpr const char* kWeights = "adapter_model.safetensors";
  TempDir folder_;
  std::optional<AdapterCase> adapter_;
};

TEST_F(AlteredAdapter, IsRefusedByTheSettingThatIsNotSupported) {
  start_from("lora/qwen3-qv");
  const std::string config = read_text(folder_.path() / "adapter_config.json");
  const Json settings = {{"use_dora", true},
                         {"lora_bias", true},
                         {"modules_to_save", {"lm_head"}},
                         {"init_lora_weights", "pissa_niter_4"},
                         {"alora_invocation_tokens", {1, 2}},
                         {"peft_type", "IA3"},
                         {"a_later_variant", {{"on", 1}}},
                         {"r", 0}};
  for (const auto& [key, value] : settings.items()) {
    set(key, value);
    EXPECT_THAT(start(), fails_with("adapter tuned", key));
    folder_.write("adapter_config.json", config);
  }
  set("r", 4);
  EXPECT_THAT(start(), fails_with("adapter tuned", "has rank 2", "says 4"));
}

TEST_F(AlteredAdapter, IsRefusedOnAnotherBase) {
  start_from("lora/qwen3-qv");
  adapter_->base = open_checkpoint(fixture("models/llama"));
  EXPECT_THAT(start(), fails_with("adapter tuned", "layers.1.self_attn.q_proj", "another base"));
}

TEST_F(AlteredAdapter, IsRefusedForALayerThatTheBaseLacks) {
  start_from("lora/qwen3-qv");
  replace_in_weights("1.self_attn.v_proj.lora_A", "7.self_attn.v_proj.lora_A");
  EXPECT_THAT(start(), fails_with("adapter tuned", "v_proj lacks its lora_A"));
  replace_in_weights("1.self_attn.v_proj.lora_B", "7.self_attn.v_proj.lora_B");
  EXPECT_THAT(start(), fails_with("adapter tuned", "has no model.layers.7.self_attn.v_proj"));
  replace_in_weights("q_proj.lora_A", "q_proj.lora_C");
  EXPECT_THAT(start(), fails_with("adapter tuned", "lora_C.weight is no LoRA matrix"));
}

TEST_F(AlteredAdapter, IsRefusedWithAnEmbeddingOfItsOwn) {
  start_from("lora/llama");
  const std::vector<Tensor> tensors = read_safetensors(folder_.path() / kWeights);
  const Tensor& copy = *std::ranges::find_if(
      tensors, [](const Tensor& t) { return t.name.ends_with("tokens.base_layer.weight"); });
  const std::vector<std::byte> row = copy.read({9, 10});
  replace_in_weights({reinterpret_cast<const char*>(row.data()), row.size()}, std::string(row.size(), 0));
  EXPECT_THAT(start(), fails_with("adapter tuned", "embed_tokens", "not the model's own"));
}

TEST_F(AlteredAdapter, IsRefusedAsAPickleOrWithoutItsFolder) {
  start_from("lora/qwen3-qv");
  rename(folder_.path() / kWeights, folder_.path() / "adapter_model.bin");
  EXPECT_THAT(start(), fails_with("adapter tuned", "pickles are not read"));
  adapter_->folder /= "absent";
  EXPECT_THAT(start(), fails_with("adapter tuned", "is no folder"));
}

}  // namespace
}  // namespace moraine::testing
