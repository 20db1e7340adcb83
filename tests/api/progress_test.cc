#include <gtest/gtest.h>

#include "tiny_api.h"

namespace moraine::testing {
namespace {

std::vector<Json> progress_in(std::string_view events) {
  constexpr std::string_view kKey = R"("prompt_progress":)";
  std::vector<Json> found;
  for (size_t at = events.find(kKey); at != std::string_view::npos; at = events.find(kKey, at)) {
    at += kKey.size();
    found.push_back(json(events.substr(at, events.find('}', at) + 1 - at)));
  }
  return found;
}

TEST(PromptProgress, IsStreamedAfterEachStepOfThePrompt) {
  TinyApi api(open_checkpoint(fixture("models/qwen3")), {}, 2048);
  const Json request = {
      {"prompt", std::vector(1200, 7)}, {"max_tokens", 2}, {"ignore_eos", true}, {"return_progress", true}};
  for (const auto& [num_cached, expected] : {std::pair(0, std::vector{512, 1024, 1200}), {1184, {1200}}}) {
    std::vector<int> processed;
    for (const Json& progress : progress_in(api.events(kCompletions, request))) {
      EXPECT_EQ(progress["total"], 1200);
      EXPECT_EQ(progress["cache"], num_cached);
      processed.push_back(progress["processed"]);
    }
    EXPECT_EQ(processed, expected);
  }
  EXPECT_EQ(api.complete(request)["usage"]["completion_tokens"], 2);
}

TEST(PromptProgress, ComesInEveryProtocolButOnlyIfAskedFor) {
  TinyApi api;
  const Json chat = json(R"({"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2})");
  const Json response = json(R"({"input": "Hi", "max_output_tokens": 16})");
  for (const auto& [path, request] : {std::pair(kChat, chat), {kMessages, chat}, {kResponses, response}}) {
    EXPECT_EQ(progress_in(api.events(path, request)).size(), 0) << path;
    EXPECT_EQ(progress_in(api.events(path, with(request, R"({"return_progress": true})"))).size(), 1) << path;
  }
}

}  // namespace
}  // namespace moraine::testing
