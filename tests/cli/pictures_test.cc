#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

#include "base/json.h"
#include "program.h"

namespace moraine::testing {
namespace {

TEST(Pictures, ReachTheModelOnTwoRanksAndABadOneFailsAlone) {
  const std::string model = fixture("vision/qwen3.5-moe");
  const Json one = read_json(model + "/expected.json")["picture_cases"].back();
  const auto line_with = [&](const std::function<std::string(std::string)>& file_of) {
    Json body = {{"messages", one["messages"]},
                 {"max_tokens", one["greedy"].size()},
                 {"temperature", 0},
                 {"ignore_eos", true},
                 {"return_token_ids", true}};
    for (Json& message : body["messages"]) {
      for (Json& part : message["content"]) {
        if (!part.contains("image_url")) continue;
        Json& url = part["image_url"]["url"];
        url = "file://" + fixture("pictures/" + file_of(url)).string();
      }
    }
    return to_text(
               {{"custom_id", "a"}, {"method", "POST"}, {"url", "/v1/chat/completions"}, {"body", body}}) +
           "\n";
  };
  const std::string input =
      line_with([](const std::string&) { return "expected.json"; }) + line_with(std::identity());
  std::istringstream replies(run_program({"run-batch", model, "-i", "-", "--dtype", "float32", "-tp", "2",
                                          "-ep", "--allowed-local-media-path", fixture("pictures")},
                                         input)
                                 .out);
  const auto next_response = [&] {
    std::string line;
    std::getline(replies, line);
    return parse_json(line, "a reply")["response"];
  };
  EXPECT_EQ(next_response()["status_code"], 400);
  EXPECT_EQ(next_response()["body"]["choices"][0]["token_ids"], one["greedy"]);
}

TEST(Pictures, ChangeWhatChatAnswers) {
  const auto answer_about = [](const std::string& model, const char* picture) {
    return run_program({"chat", model, "-q", "What is this?", "--temperature", "0", "--max-tokens", "12",
                        "--image", fixture("pictures") / picture});
  };
  const std::string model = fixture("vision/qwen3-vl");
  EXPECT_NE(answer_about(model, "tall.png").out, answer_about(model, "photo.jpg").out);
  EXPECT_THAT(answer_about(tiny_model(), "tall.png").err, ::testing::HasSubstr("text-only"));
}

}  // namespace
}  // namespace moraine::testing
