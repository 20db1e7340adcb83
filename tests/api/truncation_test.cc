#include <gmock/gmock.h>

#include "scripted_api.h"

namespace moraine::testing {
namespace {

TEST(Truncating, KeepsTheEndOfEachPromptOrItsStart) {
  TinyApi api;
  const auto kept = [&](std::string_view more) {
    const Json request =
        json(R"({"prompt": [[1, 2, 3, 4], [5]], "max_tokens": 1, "return_token_ids": true})");
    const Json choices = api.complete(with(request, more))["choices"];
    return to_text(choices[0]["prompt_token_ids"]) + to_text(choices[1]["prompt_token_ids"]);
  };
  EXPECT_EQ(kept(R"({"truncate_prompt_tokens": 2})"), "[3,4][5]");
  EXPECT_EQ(kept(R"({"truncate_prompt_tokens": 3, "truncation_side": "right"})"), "[1,2,3][5]");
  EXPECT_EQ(kept(R"({"truncate_prompt_tokens": -1})"), "[1,2,3,4][5]");
  for (const char* count : {"0", "-2", "257"}) {
    EXPECT_THAT([&] { kept(fmt::format(R"({{"truncate_prompt_tokens": {}}})", count)); },
                fails_with("400", "truncate_prompt_tokens"));
  }
  EXPECT_THAT([&] { kept(R"({"truncation_side": "middle"})"); }, fails_with("400", "truncation_side"));

  const Json echoed =
      api.complete(json(R"({"prompt": "1234", "truncate_prompt_tokens": 2, "echo": true, "max_tokens": 0})"));
  EXPECT_EQ(echoed["choices"][0]["text"], "34");
}

TEST(Truncating, MinusOneLeavesRoomForTheAnswerOnEveryRoute) {
  ScriptedApi scripted;
  const std::string text = std::string(20'000, '7') + "8";
  const Json messages = Json::array({{{"role", "user"}, {"content", text}}});
  for (const auto& [path, field] : {std::pair(kCompletions, "prompt"),
                                    {kChat, "messages"},
                                    {kMessages, "messages"},
                                    {kResponses, "input"}}) {
    const Json given = std::string_view(field) == "prompt" ? Json(text) : messages;
    const Task task =
        scripted.job(path, {{field, given}, {"max_tokens", 6}, {"truncate_prompt_tokens", -1}}).task;
    EXPECT_EQ(task.choices[0].prompt.size(), TinyApi::kMaxModelLen - 6) << path;
    EXPECT_EQ(task.choices[0].max_tokens, 6) << path;
    EXPECT_THAT(scripted.api.model.tokenizer().decode(task.choices[0].prompt, false), says("778")) << path;
  }
}

}  // namespace
}  // namespace moraine::testing
