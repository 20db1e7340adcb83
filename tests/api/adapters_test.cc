#include <gmock/gmock.h>

#include "api/batch.h"
#include "tiny_api.h"

namespace moraine::testing {
namespace {

class Adapters : public ::testing::Test {
 protected:
  static TinyApi serve(const std::string& adapter_name) {
    const ModelOptions model{
        .dtype = "float32", .max_model_len = 128, .lora_modules = {{adapter_name, fixture(kFolder)}}};
    return {open_checkpoint(fixture("models/qwen3")), {.names = {"base", "alias"}}, model};
  }

  static constexpr const char* kFolder = "lora/qwen3";
  TinyApi api = serve("team/tuned");
};

TEST_F(Adapters, EveryRouteRunsTheOneThatItsModelNamesAndSaysSo) {
  const std::pair<const char*, const char*> requests[] = {
      {kCompletions, R"({"prompt": "Hi", "max_tokens": 1})"},
      {kChat, R"({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1})"},
      {kMessages, R"({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1})"},
      {kResponses, R"({"input": "Hi", "max_output_tokens": 1})"},
  };
  for (const auto& [path, fields] : requests) {
    for (const auto& [name, lora_id] : {std::pair("team/tuned", 1), {"alias", 0}}) {
      const Json request = with({{"model", name}}, fields);
      const std::string answering = lora_id == 0 ? "base" : name;
      EXPECT_EQ(std::get<Job>(route(api.model, "POST", path, to_text(request))).task.choices[0].lora_id,
                lora_id);
      EXPECT_EQ(api.post(path, request)["model"], answering) << path;
      EXPECT_THAT(api.events(path, request), says(fmt::format(R"("model":"{}")", answering))) << path;
    }
  }
}

TEST_F(Adapters, ABatchMixesThemWithTheBase) {
  const char* fields = R"({"prompt": [9, 8, 7], "max_tokens": 4, "temperature": 0, "logprobs": 0})";
  const std::vector<Json> requests = {with({{"model", "team/tuned"}}, fields), json(fields)};
  std::string input;
  for (const Json& request : requests) input += to_text({{"url", kCompletions}, {"body", request}}) + "\n";
  std::vector<Json> choices;
  answer_batch(api.model, input, 2, [&](std::string_view line, bool /*failed*/) {
    choices.push_back(json(line)["response"]["body"]["choices"]);
  });
  EXPECT_THAT(choices, ::testing::ElementsAre(api.complete(requests[0])["choices"],
                                              api.complete(requests[1])["choices"]));
  EXPECT_NE(choices.at(0), choices.at(1));
}

TEST_F(Adapters, AreListedWithTheirBase) {
  const Json cards = json(api.send("GET", "/v1/models", "").body)["data"];
  ASSERT_EQ(cards.size(), 3);
  EXPECT_EQ(cards[0]["parent"], nullptr);
  EXPECT_EQ(cards[2]["id"], "team/tuned");
  EXPECT_EQ(cards[2]["parent"], "base");
  EXPECT_EQ(cards[2]["root"], fixture(kFolder).string());
  EXPECT_EQ(json(api.send("GET", "/v1/models/team/tuned", "").body), cards[2]);
  EXPECT_THAT(api.send("GET", "/v1/models/", "").body, says("model_not_found"));
  EXPECT_THAT([&] { api.complete({{"model", "tuned"}}); }, fails_with("404", "lists its adapters"));
}

TEST_F(Adapters, NoneMayHaveANameOfTheBase) {
  EXPECT_THAT([] { serve("alias"); }, fails_with("--lora-modules", "alias"));
}

}  // namespace
}  // namespace moraine::testing
