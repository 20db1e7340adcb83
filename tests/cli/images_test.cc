#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

#include "base/json.h"
#include "program.h"
#include "support/http_client.h"
#include "support/sanitizers.h"

namespace moraine::testing {
namespace {

TEST(Images, ReachTheModelOnTwoRanksAndABadOneFailsAlone) {
  const std::string model = fixture("vision/qwen3.5-moe");
  const Json one = read_json(model + "/expected.json")["image_cases"].back();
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
        url = "file://" + fixture("images/" + file_of(url)).string();
      }
    }
    return to_text(
               {{"custom_id", "a"}, {"method", "POST"}, {"url", "/v1/chat/completions"}, {"body", body}}) +
           "\n";
  };
  const std::string input =
      line_with([](const std::string&) { return "expected.json"; }) + line_with(std::identity());
  std::istringstream replies(run_program({"run-batch", model, "-i", "-", "--dtype", "float32", "-tp", "2",
                                          "-ep", "--allowed-local-media-path", fixture("images")},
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

TEST(Images, ChangeWhatChatAnswers) {
  const auto answer_about = [](const std::string& model, const char* image) {
    return run_program({"chat", model, "-q", "What is this?", "--temperature", "0", "--max-tokens", "12",
                        "--image", fixture("images") / image});
  };
  const std::string model = fixture("vision/qwen3-vl");
  EXPECT_NE(answer_about(model, "tall.png").out, answer_about(model, "photo.jpg").out);
  EXPECT_THAT(answer_about(tiny_model(), "tall.png").err, ::testing::HasSubstr("text-only"));
}

TEST(Images, ALargeOneFitsUnderALimitOnAddressSpaceOnceEveryWorkerHasRun) {
  if (kIsSanitized) GTEST_SKIP() << "a sanitizer reserves terabytes of address space";
  const Program server({"serve", fixture("vision/qwen3-vl"), "--port", "0", "--threads", "1",
                        "--allowed-local-media-path", fixture("images")},
                       "", -1, {"/usr/bin/prlimit", "--as=2000000000"});
  HttpClient client(port_of(server));
  const auto ask_about = [&](const char* name) {
    const Json part = {{"type", "image_url"}, {"image_url", "file://" + (fixture("images") / name).string()}};
    const Json message = {{"role", "user"}, {"content", Json::array({part})}};
    const HttpResponse response = client.request(
        "/v1/chat/completions", to_text({{"messages", Json::array({message})}, {"max_tokens", 1}}));
    EXPECT_EQ(response.status, 200) << response.body;
  };
  for (int i = 0; i < 32; ++i) ask_about("rgb.png");
  ask_about("12-megapixels.png");
}

}  // namespace
}  // namespace moraine::testing
