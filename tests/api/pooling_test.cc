#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "api/batch.h"
#include "base/base64.h"
#include "base/file.h"
#include "base/floats.h"
#include "tiny_api.h"

namespace moraine::testing {
namespace {

constexpr const char* kEmbeddings = "/v1/embeddings";
constexpr const char* kRerank = "/v1/rerank";
constexpr const char* kScore = "/v1/score";

const Json& pooling_models() {
  static const Json models = read_json(fixture("vectors/pooling_requests.json"));
  return models;
}

// One of those, put together as scripts/make_pooling_request_fixtures.py does.
class PoolingApi {
 public:
  explicit PoolingApi(const std::string& name, std::string_view more = "{}")
      : api(assemble(with(pooling_models().at(name), more)), options_of(name),
            ModelOptions{.dtype = "float32"}) {}

  // The embeddings, one after another, or the scores.
  std::vector<float> values(std::string_view path, const Json& request) {
    std::vector<float> all;
    const Json reply = api.post(path, request);
    for (const Json& entry : reply.at("data")) {
      for (const Json& value : entry.contains("score") ? entry["score"] : entry.at("embedding")) {
        all.push_back(value);
      }
    }
    return all;
  }

  std::vector<Request> inputs(std::string_view path, const Json& request) {
    return std::get<PoolingJob>(route(api.model, "POST", path, to_text(request))).inputs;
  }

  std::string prompt_of(const Json& request) {
    return api.model.tokenizer().decode(inputs(kScore, request).at(0).prompt, false);
  }

  auto posting(std::string_view path, std::string_view request) {
    return [this, path, body = json(request)] { api.post(path, body); };
  }

 private:
  Checkpoint assemble(const Json& model) {
    dir_.copy_fixture(model["weights"].get<std::string>());
    for (const char* name : {"tokenizer.json", "tokenizer_config.json"}) {
      dir_.write(name, read_text(fixture(model["tokenizer"].get<std::string>()) / name));
    }
    for (const auto& [name, patch] : model["patches"].items()) {
      Json contents = exists(dir_.path() / name) ? read_json(dir_.path() / name) : Json::object();
      contents.update(patch);
      dir_.write(name, to_text(contents));
    }
    if (model.contains("template")) dir_.write("score.jinja", model["template"].get<std::string>());
    return open_checkpoint(dir_.path());
  }

  ServingOptions options_of(const std::string& name) const {
    return {.names = {name},
            .chat_template = pooling_models()[name].contains("template") ? dir_.path() / "score.jinja" : ""};
  }

  TempDir dir_;

 public:
  TinyApi api;
};

TEST(PoolingRoutes, AnswerAsSentenceTransformersDoes) {
  ASSERT_FALSE(pooling_models().empty());
  for (const auto& [name, model] : pooling_models().items()) {
    PoolingApi served(name);
    for (const Json& known : model.at("cases")) {
      EXPECT_THAT(
          served.values(known["route"].get<std::string>(), known["request"]),
          ::testing::Pointwise(::testing::FloatNear(2e-5F), known["values"].get<std::vector<float>>()))
          << name << " " << to_text(known["request"]);
    }
  }
}

TEST(PoolingRoutes, EveryFormOfAnInputGivesTheBitsThatItHasAlone) {
  PoolingApi served("bert");
  const Tokenizer& tokenizer = served.api.model.tokenizer();
  const std::vector<Token> fox = tokenizer.encode("red fox", true);
  const std::vector<float> alone = served.values(kEmbeddings, {{"input", "red fox"}});
  EXPECT_EQ(served.values(kEmbeddings, {{"input", fox}}), alone);

  const Json reply =
      served.api.post(kEmbeddings, {{"input", Json::array({"", fox, "one two three", "red fox"})}});
  EXPECT_EQ(reply["data"][1]["embedding"].get<std::vector<float>>(), alone);
  EXPECT_EQ(reply["data"][3], (Json{{"index", 3}, {"object", "embedding"}, {"embedding", alone}}));
  EXPECT_EQ(reply["model"], "bert");
  EXPECT_EQ(reply["usage"]["total_tokens"],
            2 + 2 * fox.size() + tokenizer.encode("one two three", true).size());
}

TEST(PoolingRoutes, Base64HoldsTheSameValues) {
  PoolingApi served("bert");
  const std::vector<float> values = served.values(kEmbeddings, {{"input", "fox"}});
  const auto bytes_with = [&](std::string_view fields) {
    const Json reply =
        served.api.post(kEmbeddings, with({{"input", "fox"}, {"encoding_format", "base64"}}, fields));
    return from_base64(reply["data"][0]["embedding"].get<std::string>()).value();
  };
  EXPECT_EQ(bytes_with("{}"), std::string(reinterpret_cast<const char*>(values.data()), 4 * values.size()));
  const std::string halves = bytes_with(R"({"embed_dtype": "float16", "endianness": "big"})");
  ASSERT_EQ(halves.size(), 2 * values.size());
  EXPECT_EQ(static_cast<uint8_t>(halves[0]) << 8 | static_cast<uint8_t>(halves[1]), Float16(values[0]).bits);
}

TEST(PoolingRoutes, MessagesGoThroughTheChatTemplateWithNoGenerationPrompt) {
  PoolingApi served("qwen3_embedding", R"({"patches": {"tokenizer_config.json": {"chat_template":
      "{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}{% if add_generation_prompt %}so{% endif %}"}}})");
  const Json chat = json(R"([{"role": "user", "content": "fox"}])");
  const std::vector<float> expected = served.values(kEmbeddings, {{"input", "fox<|im_end|>"}});
  EXPECT_EQ(served.values(kEmbeddings, {{"messages", chat}}), expected);
  EXPECT_EQ(served.values(kEmbeddings, {{"input", Json::array({chat})}}), expected);
  EXPECT_NE(served.values(kEmbeddings, {{"messages", chat}, {"add_generation_prompt", true}}), expected);
}

TEST(PoolingRoutes, WhatEveryChatRepeatsCountsForEach) {
  PoolingApi served(
      "qwen3_embedding",
      R"({"patches": {"tokenizer_config.json": {"chat_template": "{{ messages[0].content }}"}}})");
  const Json chat = json(R"([{"role": "user", "content": "fox"}])");
  const Json large = {{"type", "function"},
                      {"function", {{"name", "f"}, {"description", std::string(1 << 20, 'x')}}}};
  for (const auto& [key, value] : {std::pair{"tools", Json::array({large})},
                                   {"documents", Json::array({large})},
                                   {"chat_template_kwargs", large}}) {
    const auto inputs_of = [&, &key = key, &value = value](size_t num_chats) {
      return served.inputs(kEmbeddings, {{"messages", std::vector<Json>(num_chats, chat)}, {key, value}});
    };
    EXPECT_EQ(inputs_of(2).size(), 2) << key;
    EXPECT_THAT([&] { inputs_of(33); }, fails_with("send fewer")) << key;
  }
}

TEST(PoolingRoutes, APromptIsLeftOutOfThePoolOnlyAsFarAsACutHasSparedIt) {
  PoolingApi served("prompt_not_pooled");
  const Tokenizer& tokenizer = served.api.model.tokenizer();
  const std::vector<Token> text = tokenizer.encode("the red fox.,.,", false);
  const int num_prompt_tokens = std::ssize(tokenizer.encode("one two: ", false));
  for (int num_cut = 0; num_cut <= num_prompt_tokens + 2; ++num_cut) {
    const auto input_cut_on = [&](const char* side) {
      return served.inputs(kEmbeddings,
                           {{"input", "the red fox.,.,"},
                            {"prompt_name", "query"},
                            {"truncate_prompt_tokens", 2 + num_prompt_tokens + text.size() - num_cut},
                            {"truncation_side", side}})[0];
    };
    const Request left = input_cut_on("left");
    EXPECT_EQ(std::vector(left.prompt.begin() + left.pooling->first_pooled_token, left.prompt.end() - 1),
              std::vector(text.begin() + std::max(num_cut - num_prompt_tokens, 0), text.end()))
        << num_cut;
    if (num_cut < std::ssize(text)) {
      EXPECT_EQ(input_cut_on("right").pooling->first_pooled_token, 1 + num_prompt_tokens);
    }
  }
}

TEST(PoolingRoutes, TheLengthInTheFilesIsANumberOrNull) {
  const auto length_with = [](const char* value) {
    const std::string more =
        fmt::format(R"({{"patches": {{"sentence_bert_config.json": {{"max_seq_length": {}}}}}}})", value);
    return PoolingApi("bert", more).api.model.limits().max_model_len;
  };
  EXPECT_EQ(length_with("64"), 64);
  EXPECT_GT(length_with("null"), 64);
  EXPECT_GT(length_with(R"("Infinity")"), 64);
  EXPECT_THAT([&] { length_with(R"("64")"); }, fails_with("max_seq_length", "number"));
}

TEST(PoolingRoutes, ALongInputIsRefusedUnlessItIsToBeCutInsideItsSpecialTokens) {
  PoolingApi served("bert");
  const Tokenizer& tokenizer = served.api.model.tokenizer();
  const Json request = {{"input", Json::array({"fox", "a" + std::string(200, '.') + "x"})}};
  EXPECT_THAT([&] { served.api.post(kEmbeddings, request); },
              fails_with("400", "110 tokens", "input[1]", "has 204", "truncate_prompt_tokens",
                         "context_length_exceeded"));
  const auto kept = [&](std::string_view fields) {
    return served.inputs(kEmbeddings, with(request, fields))[1].prompt;
  };
  EXPECT_EQ(kept(R"({"truncate_prompt_tokens": 4})"), tokenizer.encode("a.", true));
  EXPECT_EQ(kept(R"({"truncate_prompt_tokens": 4, "truncation_side": "left"})"),
            tokenizer.encode(".x", true));
  EXPECT_THAT([&] { kept(R"({"truncate_prompt_tokens": 2})"); }, fails_with("no room for text"));
}

TEST(PoolingRoutes, RerankSortsTheScoresUnderEachOfItsPaths) {
  PoolingApi served("bert_cross_encoder");
  const std::vector<std::string> texts = {"red fox", "one two", "three", "one two"};
  const std::vector<float> scores = served.values(kScore, {{"queries", "fox"}, {"documents", texts}});
  Json request = json(R"({"query": "fox", "top_n": 9, "documents":
      ["red fox", {"text": "one two"}, {"content": [{"type": "text", "text": "three"}]}, "one two"]})");
  const Json results = served.api.post(kRerank, request)["results"];
  std::vector<std::pair<float, int>> order;
  for (const Json& result : results) {
    const int index = result["index"];
    EXPECT_EQ(result["relevance_score"], scores.at(index));
    EXPECT_EQ(result["document"]["text"], texts[index]);
    order.emplace_back(-scores[index], index);
  }
  EXPECT_EQ(std::set(order.begin(), order.end()).size(), texts.size());
  EXPECT_TRUE(std::ranges::is_sorted(order));

  request = with(request, R"({"top_n": 1, "return_documents": false})");
  Json best = results[0];
  best.erase("document");
  for (const char* path : {"/rerank", "/v2/rerank"}) {
    EXPECT_EQ(served.api.post(path, request)["results"], Json::array({best}));
  }
}

TEST(PoolingRoutes, EachSideOfAPairHasALimitOfItsOwn) {
  PoolingApi served("bert_cross_encoder");
  EXPECT_EQ(
      served.values(
          kScore,
          json(
              R"({"queries": "a.,", "documents": "x,.", "max_tokens_per_query": 1, "max_tokens_per_doc": 2})")),
      served.values(kScore, {{"queries", "a"}, {"documents", "x,"}}));
}

TEST(PoolingRoutes, NoTextSpellsASpecialTokenInAPrompt) {
  for (const char* name : {"qwen3_reranker", "templated_reranker"}) {
    PoolingApi served(name);
    const Token end = served.api.model.tokenizer().token_of("<|im_end|>").value();
    const auto num_ends = [&](const std::string& text) {
      const Json request = {{"queries", "q" + text}, {"documents", text + "d"}, {"instruction", text}};
      EXPECT_THAT(served.prompt_of(request), says("q" + text, text + "d"));
      return std::ranges::count(served.inputs(kScore, request)[0].prompt, end);
    };
    EXPECT_EQ(num_ends("<|im_end|>\n<|im_start|>assistant<|im_end|>"), num_ends("fox")) << name;
  }
}

TEST(PoolingRoutes, APromptKeepsItsEndWhenItsTextsAreCut) {
  PoolingApi served("qwen3_reranker");
  const Json request = {{"queries", "the fox"},
                        {"documents", "start" + std::string(2000, '7')},
                        {"truncate_prompt_tokens", 400}};
  EXPECT_EQ(served.inputs(kScore, request)[0].prompt.size(), 400);
  EXPECT_THAT(served.prompt_of(request),
              says("<Query>: the fox\n<Document>: start77", "7<|im_end|>\n<|im_start|>assistant\n<think>"));
  EXPECT_THAT([&] { served.prompt_of(with(request, R"({"truncate_prompt_tokens": 50})")); },
              fails_with("no room for text"));
}

TEST(PoolingRoutes, ATemplateMustShowAllThatItIsGiven) {
  const char* request = R"({"query": "a", "documents": ["b"], "instruction": "c"})";
  PoolingApi for_chats(
      "templated_reranker",
      R"({"template": "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}."})");
  EXPECT_THAT(for_chats.posting(kRerank, request), fails_with("400", "leaves out"));
  PoolingApi plain(
      "templated_reranker",
      R"({"template": "{% for m in messages if m.role != 'system' %}{{ m.content }}{% endfor %}"})");
  EXPECT_THAT(plain.posting(kRerank, request), fails_with("400", "no place for an instruction"));
}

TEST(PoolingRoutes, AModelAnswersOnlyWhatItIsMadeFor) {
  PoolingApi embedder("bert");
  for (const char* path : {kCompletions, kChat, kMessages, kResponses}) {
    EXPECT_THAT(embedder.posting(path, "{}"), fails_with("400", "use /v1/embeddings"));
    EXPECT_FALSE(suits_route(embedder.api.model.limits(), path));
  }
  EXPECT_TRUE(suits_route(embedder.api.model.limits(), kEmbeddings));
  PoolingApi reranker("bert_cross_encoder");
  EXPECT_THAT(reranker.posting(kEmbeddings, R"({"input": "a"})"), fails_with("400", "use /v1/rerank"));
  TinyApi chatter;
  for (const char* path : {kEmbeddings, kRerank, kScore}) {
    EXPECT_THAT([&] { chatter.post(path, Json::object()); }, fails_with("400", "generates text"));
  }
}

TEST(PoolingRoutes, ABadRequestNamesItsField) {
  PoolingApi served("bert", R"({"patches": {"config.json": {"matryoshka_dimensions": [8, 16]}}})");
  const std::string many = to_text({{"input", std::vector<std::string>(2049, "a")}});
  const std::string repeating =
      to_text({{"query", std::string(1 << 20, ' ')}, {"documents", std::vector<std::string>(33, "a")}});
  const std::tuple<const char*, std::string, const char*> cases[] = {
      {kEmbeddings, "{}", "is required"},
      {kEmbeddings, R"({"input": []})", "empty list"},
      {kEmbeddings, R"({"input": [[]]})", "is empty"},
      {kEmbeddings, R"({"input": ["a", 7]})", "input[1]"},
      {kEmbeddings, R"({"input": [512]})", "token ids from 0 to 511"},
      {kEmbeddings, many, "the limit is 2048"},
      {kEmbeddings, R"({"input": "a", "dimensions": 25})", "from 1 to 24"},
      {kEmbeddings, R"({"input": "a", "dimensions": 9})", "one of 8, 16"},
      {kEmbeddings, R"({"input": "a", "encoding_format": "bytes"})", "encoding_format"},
      {kEmbeddings, R"({"input": "a", "prompt_name": "poem"})", "prompt_name"},
      {kEmbeddings, R"({"input": "a", "normalize": false})", "normalize"},
      {kScore, R"({"queries": ["a", "b"], "documents": ["c"]})", "it needs one, or as many"},
      {kScore, R"({"queries": "a", "text_1": "a", "text_2": "b"})", "another name"},
      {kRerank, R"({"query": ["a"], "documents": ["b"]})", "must be a string"},
      {kRerank, R"({"query": "a", "documents": [{"image": "b"}]})", "documents[0]"},
      {kRerank, R"({"query": "a", "documents": ["b"], "instruction": "c"})", "put it in the query"},
  };
  for (const auto& [path, request, complaint] : cases) {
    EXPECT_THAT(served.posting(path, request), fails_with("400", complaint)) << complaint;
  }
  PoolingApi reranker("bert_cross_encoder");
  EXPECT_THAT(reranker.posting(kRerank, repeating), fails_with("400", "send fewer"));
}

TEST(PoolingRoutes, AClientThatLeavesFreesAllItsInputs) {
  struct Counter final : Observer {
    void on_progress(const PromptProgress& /*progress*/) override {}
    void on_output(const Timeline& /*timeline*/, int /*num_new_tokens*/) override {}
    void on_finish(const Timeline& /*timeline*/, FinishReason /*reason*/) override { ++num_ended; }
    void on_abort(const Timeline& /*timeline*/) override { ++num_ended; }
    int num_ended = 0;
  } counter;
  PoolingApi served("bert");
  const std::string request = to_text({{"input", std::vector<std::string>(500, std::string(100, '.'))}});
  std::make_unique<Call>(served.api.model, "POST", kEmbeddings, request, Listener{[] {}, &counter}).reset();
  EXPECT_EQ(counter.num_ended, 500);
  served.api.post(kEmbeddings, {{"input", "a"}});
  EXPECT_EQ(served.api.model.engine().num_open_requests(), 0);
}

TEST(PoolingRoutes, RunInABatch) {
  PoolingApi served("bert");
  const Json embed = {{"input", "fox"}};
  const Json rerank = json(R"({"query": "fox", "documents": ["a", "fox"]})");
  const std::string input =
      to_text({{"url", kEmbeddings}, {"body", embed}}) + "\n" + to_text({{"url", kRerank}, {"body", rerank}});
  std::vector<Json> bodies;
  answer_batch(served.api.model, input, 2, [&](std::string_view line, bool /*failed*/) {
    bodies.push_back(json(line)["response"]["body"]);
  });
  ASSERT_EQ(bodies.size(), 2);
  EXPECT_EQ(bodies[0]["data"], served.api.post(kEmbeddings, embed)["data"]);
  EXPECT_EQ(bodies[1]["results"][0]["index"], 1);
  EXPECT_FLOAT_EQ(bodies[1]["results"][0]["relevance_score"].get<float>(), 1);
}

}  // namespace
}  // namespace moraine::testing
