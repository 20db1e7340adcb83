#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "checkpoint/overrides.h"
#include "engine/open_model.h"
#include "models/altered.h"
#include "support/errors.h"

// Models that embed or score, through whole engines.
namespace moraine::testing {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

constexpr Token kNo = 20;
constexpr Token kYes = 21;

EngineOptions in_float32(PoolingOptions pooling = {}) {
  return {.model = {.dtype = "float32", .pooling = pooling}};
}

Request pooling_request(const Engine& engine, const Json& one) {
  const std::optional<PoolingConfig>& config = engine.limits().pooling;
  return {.prompt = one["tokens"],
          .pooling = PoolingParams{.token_types = one.value("token_types", std::vector<int>()),
                                   .first_pooled_token = one.value("first_pooled_token", 0),
                                   .label_tokens = config ? config->label_tokens : Tokens()}};
}

Json pooling_cases(const std::string& name) { return read_json(fixture(name) / "expected.json")["cases"]; }

// All arrive in one step, while a sink holds the engine.
std::vector<Floats> pool_together(Engine& engine, const Json& cases) {
  std::promise<void> all_queued;
  std::promise<void> is_held;
  engine.submit(pooling_request(engine, cases[0]),
                [&, gate = all_queued.get_future().share()](const Output&) {
                  is_held.set_value();
                  gate.wait();
                  return true;
                });
  is_held.get_future().wait();
  std::vector<std::future<Output>> futures;
  for (const Json& one : cases) futures.push_back(start(engine, pooling_request(engine, one)));
  all_queued.set_value();

  std::vector<Floats> results;
  for (std::future<Output>& future : futures) {
    const Output output = future.get();
    EXPECT_EQ(output.finish, FinishReason::stop) << output.error;
    results.push_back(output.pooled);
  }
  return results;
}

std::vector<Floats> pool_cases(const Checkpoint& checkpoint, const EngineOptions& options,
                               const Json& cases) {
  Engine engine = engine_on_threads(checkpoint, options);
  return pool_together(engine, cases);
}

void expect_pooled(const std::vector<Floats>& results, const Json& cases, float tolerance = 2e-5F) {
  for (size_t i = 0; i < cases.size(); ++i) {
    EXPECT_THAT(results[i], Pointwise(FloatNear(tolerance), cases[i]["pooled"].get<Floats>()))
        << "case " << i;
  }
}

double length_of(const Floats& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
}

class PoolingModels : public ::testing::TestWithParam<std::string> {
 protected:
  std::vector<Floats> run(const EngineOptions& options) const {
    return pool_cases(checkpoint, options, cases);
  }

  const Checkpoint checkpoint = open_checkpoint(fixture(GetParam()));
  const Json cases = pooling_cases(GetParam());
};

TEST_P(PoolingModels, MatchSentenceTransformers) {
  for (const char* instruction_set : {"auto", "portable"}) {
    EngineOptions options = in_float32();
    options.device.instruction_set = instruction_set;
    expect_pooled(run(options), cases);
  }
  EXPECT_EQ(Engine(checkpoint, {}).limits().max_model_len, 110);
}

// Rounding the results alone to bf16 would cost more.
TEST_P(PoolingModels, DefaultPrecisionIsClose) {
  const std::vector<Floats> results = run({});
  for (size_t i = 0; i < cases.size(); ++i) {
    const auto exact = cases[i]["pooled"].get<Floats>();
    Floats errors(exact.size());
    std::ranges::transform(exact, results[i], errors.begin(), std::minus());
    EXPECT_LT(length_of(errors), 0x1p-9 * std::max(length_of(exact), 1.0)) << "case " << i;
  }
}

TEST_P(PoolingModels, HaveTheSameBitsInAnyBatchOnAnyThreadsAndRanks) {
  for (const ModelOptions& model : {ModelOptions{.dtype = "float32"},
                                    {},
                                    {.dtype = "bfloat16"},
                                    {.quantization = "w8a8-dynamic"},
                                    {.quantization = "w4a8"}}) {
    SCOPED_TRACE(model.dtype + " " + model.quantization);
    const std::vector<Floats> alone = run({.device = {.threads = 1},
                                           .model = model,
                                           .scheduler = {.max_num_seqs = 1},
                                           .cache = {.enable_prefix_caching = false}});
    EXPECT_EQ(run({.device = {.threads = 3}, .model = model}), alone);
    EXPECT_EQ(run({.model = model,
                   .scheduler = {.max_num_batched_tokens = 19,
                                 .long_prefill_token_threshold = 5,
                                 .async_scheduling = true},
                   .graphs = {.enforce_eager = true}}),
              alone);
    EXPECT_EQ(run({.model = model, .parallel = {.layout = {2, 2}}}), alone);
  }
}

INSTANTIATE_TEST_SUITE_P(Fixtures, PoolingModels, ::testing::ValuesIn(fixtures_in("pooling")), fixture_name);

TEST(Pooling, TextsArePackedWholeAndWithoutPadding) {
  const Json cases = pooling_cases("pooling/bert-mean");  // of 1, 2, 7, 17, 40 and 110 tokens
  Engine engine(open_checkpoint(fixture("pooling/bert-mean")), {.scheduler = {.max_num_batched_tokens = 50}});
  pool_together(engine, Json::array({cases[0], cases[4], cases[3], cases[5], cases[2], cases[1]}));
  // The one that holds the engine; 1 + 40 + 7 + 2; 17; 110.
  EXPECT_EQ(engine.stats().num_steps, 4);
  EXPECT_EQ(engine.stats().num_step_tokens, 1 + 177);
  EXPECT_EQ(engine.stats().num_prefix_queries, 0);
  EXPECT_FALSE(engine.limits().has_cache);
}

TEST(Pooling, OnlyTheLastTokenIsPooledThroughThePrefixCache) {
  for (const auto& [name, num_cached] :
       {std::pair("pooling/qwen3-embedding", 96), {"pooling/llama-weighted-mean", 0}}) {
    Engine engine(open_checkpoint(fixture(name)), {.scheduler = {.max_num_batched_tokens = 32}});
    const Request request = pooling_request(engine, pooling_cases(name).back());
    const Output first = generate(engine, request);
    const Output again = generate(engine, request);
    EXPECT_EQ(again.num_cached_tokens, num_cached) << name;
    EXPECT_EQ(again.pooled, first.pooled) << name;
  }
}

TEST(Pooling, AnEmbeddingIsCutBeforeItIsNormalised) {
  Engine engine(open_checkpoint(fixture("pooling/bert-mean")), in_float32({.dimensions = 10}));
  const auto embed = [&](PoolingParams params) {
    return generate(engine, {.prompt = {5, 6, 7}, .pooling = std::move(params)}).pooled;
  };
  Floats raw = embed({.dimensions = 24, .use_activation = false});
  EXPECT_GT(length_of(raw), 2);
  raw.resize(10);
  const double length = length_of(raw);
  for (float& value : raw) value /= length;
  EXPECT_THAT(embed({}), Pointwise(FloatNear(1e-6), raw));
}

TEST(Pooling, ABadRequestIsRefused) {
  const Engine engine(open_checkpoint(fixture("pooling/bert-mean")), {});
  const auto refuses = [&](Tokens prompt, std::optional<PoolingParams> params, const char* words) {
    EXPECT_THAT(([&] { engine.check({.prompt = prompt, .pooling = params}); }), fails_with(words));
  };
  refuses(Tokens(111, 5), PoolingParams(), "111 tokens, but the model's maximum context length is 110");
  refuses({5}, std::nullopt, "generates none");
  refuses({512}, PoolingParams(), "outside the vocabulary");
  refuses({5}, PoolingParams{.dimensions = 25}, "from 1 to 24");
  refuses({5}, PoolingParams{.token_types = {2}}, "token type 2");
  refuses({5}, PoolingParams{.token_types = {0, 1}}, "2 token types for 1");
  refuses({5}, PoolingParams{.first_pooled_token = 1}, "no token to pool");
  refuses({5}, PoolingParams{.label_tokens = {kYes}}, "no logits");

  const Engine generator(open_checkpoint(fixture("models/qwen2")), {});
  EXPECT_THAT(([&] { generator.check({.prompt = {5}, .pooling = PoolingParams()}); }),
              fails_with("--runner pooling"));
}

TEST(Pooling, TheLengthMayBeRaisedToTheModelsPositions) {
  const Checkpoint checkpoint = open_checkpoint(fixture("pooling/xlm-roberta-cls"));
  Engine engine(checkpoint, {.model = {.max_model_len = 126}});
  EXPECT_EQ(generate(engine, {.prompt = Tokens(126, 5), .pooling = PoolingParams()}).pooled.size(), 24);
  EXPECT_THAT(([&] { Engine(checkpoint, {.model = {.max_model_len = 127}}); }), fails_with("126 positions"));
}

TEST(Pooling, AnOverflowFailsTheRequest) {
  const Altered altered("pooling/bert-mean");
  altered.multiply("word_embeddings.weight", 1e30F, [](int64_t token, int64_t) { return token == 9; });
  Engine engine(altered.checkpoint(), {});
  std::future<Output> bad = start(engine, {.prompt = {5, 9}, .pooling = PoolingParams()});
  EXPECT_EQ(generate(engine, {.prompt = {5, 8}, .pooling = PoolingParams()}).finish, FinishReason::stop);
  EXPECT_THAT(bad.get().error, says("not finite"));
}

TEST(Pooling, ARerankerWithoutItsModulesScoresAlike) {
  const Json cases = pooling_cases("pooling/qwen3-reranker");
  const TempDir dir;
  dir.copy_fixture("pooling/qwen3-reranker");
  std::filesystem::remove(dir.path() / "modules.json");

  const auto check = [&](const std::string& overrides, PoolingOptions flags, bool is_announced) {
    Checkpoint checkpoint = open_checkpoint(dir.path());
    override_config(checkpoint, overrides);
    Engine engine(checkpoint, in_float32(flags));
    ASSERT_EQ(engine.limits().pooling.has_value(), is_announced);
    if (is_announced) {
      EXPECT_THAT(engine.limits().pooling->label_token_texts, ::testing::ElementsAre("no", "yes"));
    }
    const Request request{.prompt = cases[3]["tokens"],
                          .pooling = PoolingParams{.label_tokens = {kNo, kYes}}};
    EXPECT_THAT(generate(engine, request).pooled,
                Pointwise(FloatNear(2e-5), cases[3]["pooled"].get<Floats>()));
    EXPECT_EQ(generate(engine, {.prompt = {5}, .max_tokens = 3}).tokens.size(), 3);
  };
  check("", {}, false);
  check("", {.task = PoolingTask::score}, true);
  check(R"({"architectures": ["Qwen3ForSequenceClassification"], "classifier_from_token": ["no", "yes"],
            "is_original_qwen3_reranker": true})",
        {}, true);
}

TEST(Pooling, FlagsStandInForTheFiles) {
  const auto without_modules = [](const std::string& name, PoolingOptions flags) {
    const TempDir dir;
    dir.copy_fixture(name);
    std::filesystem::remove(dir.path() / "modules.json");
    expect_pooled(pool_cases(open_checkpoint(dir.path()), in_float32(flags), pooling_cases(name)),
                  pooling_cases(name));
  };
  without_modules("pooling/xlm-roberta-cls", {.mode = PoolingMode::cls});
  without_modules("pooling/qwen3-embedding", {.pools = true});
  without_modules("pooling/qwen3-embedding", {.task = PoolingTask::embed});

  const auto open = [](const char* name, const EngineOptions& options) {
    return [=] { runnable_model(open_checkpoint(fixture(name)), options); };
  };
  EXPECT_NO_THROW(open("models/qwen2", in_float32({.task = PoolingTask::embed}))());
  EXPECT_THAT(open("models/qwen2", in_float32({.mode = PoolingMode::mean})), fails_with("--runner pooling"));
  EXPECT_THAT(open("models/mixtral", in_float32({.pools = true})),
              fails_with("MixtralForCausalLM", "to embed"));
  EXPECT_THAT(open("pooling/bert-mean", in_float32({.pools = false})), fails_with("generates none"));
  EXPECT_THAT(open("pooling/bert-mean", in_float32({.task = PoolingTask::score})),
              fails_with("classifier.weight is missing"));
  EXPECT_THAT(open("pooling/bert-mean", in_float32({.dimensions = 25})), fails_with("25 dimensions"));
  EXPECT_THAT(open("pooling/bert-mean", {.speculation = Speculation()}), fails_with("--speculative-config"));
}

TEST(Pooling, WhatIsNotSupportedIsRefusedByName) {
  const auto refuses = [](const char* name, const char* file, const char* pointer, const Json& value,
                          const char* words) {
    const Altered altered(std::string("pooling/") + name);
    altered.edit(file, [&](Json& json) { json[Json::json_pointer(pointer)] = value; });
    EXPECT_THAT([&] { runnable_model(altered.checkpoint(), {}); }, fails_with(words)) << file << pointer;
  };
  refuses("bert-mean", "config.json", "/position_embedding_type", "relative_key", "relative_key");
  refuses("bert-mean", "config.json", "/hidden_act", "mish", "mish");
  refuses("bert-mean", "config.json", "/is_decoder", true, "is_decoder");
  refuses("bert-mean", "config.json", "/num_attention_heads", 5, "must divide");
  refuses("bert-mean", "config.json", "/architectures/0", "BertForTokenClassification",
          "BertForTokenClassification");
  refuses("bert-mean", "modules.json", "/2/type", "sentence_transformers.models.LSTM", "LSTM");
  refuses("bert-mean", "modules.json", "/1/type", "custom.Pooling", "custom.Pooling");
  refuses("bert-mean", "modules.json", "/1/path", "../1_Pooling", "inside");
  refuses("bert-mean", "modules.json", "/0/path", "0_Transformer", "must be empty");
  refuses("bert-mean", "1_Pooling/config.json", "/pooling_mode", "median", "median");
  refuses("bert-mean", "config_sentence_transformers.json", "/model_type", "SparseEncoder", "SparseEncoder");
  refuses("bert-mean", "config_sentence_transformers.json", "/default_prompt_name", "x",
          "default_prompt_name");
  refuses("bert-modules", "2_Dense/config.json", "/activation_function", "torch.nn.modules.activation.Mish",
          "Mish");
  refuses("bert-modules", "2_Dense/config.json", "/out_features", 21, "2_Dense.linear.weight");
  refuses("bert-modules", "2_Dense/config.json", "/module_input_name", "token_embeddings",
          "module_input_name");
  refuses("bert-modules", "sentence_bert_config.json", "/query_length", 32, "query_length");
  refuses("bert-cross-encoder", "config.json", "/sbert_ce_default_activation_function", "my.Sigmoid",
          "my.Sigmoid");
  refuses("xlm-roberta-cls", "config.json", "/pad_token_id", 127, "pad_token_id");
  refuses("qwen3-embedding", "config.json", "/is_causal", false, "is_causal");
}

TEST(Pooling, ThePromptsAreThoseOfTheFiles) {
  const auto config = read_pooling_config(open_checkpoint(fixture("pooling/bert-modules")));
  EXPECT_EQ(config->prompts.at("query"), "t5 t6 ");
  EXPECT_FALSE(config->pools_prompt);
  EXPECT_FALSE(config->uses_activation);
}

}  // namespace
}  // namespace moraine::testing
