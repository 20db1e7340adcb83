// What an agent needs from all of its protocols.
#include "agent_api.h"
#include "api/batch.h"
#include "api/media/data_url.h"
#include "base/file.h"

namespace moraine::testing {
namespace {

// How one protocol writes an agent's turns.
struct AgentProtocol {
  const char* path;
  const char* history;
  const char* first_request;
  const char* exchange;  // a call and its result
  const char* cached_tokens;
};

constexpr auto kAgentProtocols = std::to_array<AgentProtocol>({
    {kChat, "messages",
     R"({"max_tokens": 1, "tools": [{"type": "function", "function": {"name": "add", "description": "Adds.",
           "parameters": {"type": "object", "properties": {}}}}],
         "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]})",
     R"([{"role": "assistant", "reasoning": "Hm.", "content": null, "tool_calls": [
           {"id": "call12345", "type": "function", "function": {"name": "add", "arguments": "{\"n\": 7}"}}]},
         {"role": "tool", "tool_call_id": "call12345", "content": "8"}])",
     "/usage/prompt_tokens_details/cached_tokens"},
    {kMessages, "messages",
     R"({"max_tokens": 1, "tools": [{"name": "add", "description": "Adds.",
           "input_schema": {"type": "object", "properties": {}}}],
         "system": "Be brief.", "messages": [{"role": "user", "content": "Hi"}]})",
     R"([{"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": ""},
           {"type": "tool_use", "id": "call12345", "name": "add", "input": {"n": 7}}]},
         {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "call12345", "content": "8"}]}])",
     "/usage/cache_read_input_tokens"},
    {kResponses, "input",
     R"({"max_output_tokens": 1, "tools": [{"type": "function", "name": "add", "description": "Adds.",
           "parameters": {"type": "object", "properties": {}}}],
         "instructions": "Be brief.", "input": [{"role": "user", "content": "Hi"}]})",
     R"([{"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]},
         {"type": "function_call", "call_id": "call12345", "name": "add", "arguments": "{\"n\": 7}"},
         {"type": "function_call_output", "call_id": "call12345", "output": "8"}])",
     "/usage/input_tokens_details/cached_tokens"},
});

Json followed_by(const AgentProtocol& protocol, Json request, std::string_view entries) {
  for (const Json& entry : json(entries)) request[protocol.history].push_back(entry);
  return request;
}

Json second_request(const AgentProtocol& protocol) {
  return followed_by(protocol, json(protocol.first_request), protocol.exchange);
}

std::vector<Token> prompt_tokens(ScriptedApi& scripted, const char* path, const Json& request) {
  return scripted.job(path, request).task.choices.at(0).prompt;
}

TEST(Agents, TheNextTurnHitsTheCacheOnEachProtocol) {
  const TempDir folder;
  for (const AgentProtocol& protocol : kAgentProtocols) {
    ScriptedApi scripted(telling_options(folder));
    const Json first = json(protocol.first_request);
    const Json::json_pointer cached(protocol.cached_tokens);
    const size_t num_shared = prompt_tokens(scripted, protocol.path, first).size() - 1;  // but for the ">"
    EXPECT_EQ(scripted.api.post(protocol.path, first).at(cached), 0);
    EXPECT_EQ(scripted.api.post(protocol.path, second_request(protocol)).at(cached), num_shared / 16 * 16)
        << protocol.path;
  }
}

TEST(Agents, ABatchTakesEachProtocol) {
  const TempDir folder;
  TinyApi api("qwen3", telling_options(folder));
  std::string input;
  for (const AgentProtocol& protocol : kAgentProtocols) {
    input += to_text({{"url", protocol.path}, {"body", second_request(protocol)}}) + "\n";
  }
  std::vector<Json> lines;
  answer_batch(api.model, input + R"({"url": "/v1/messages", "body": {}})", 4,
               [&](std::string_view line, bool /*failed*/) { lines.push_back(json(line)); });
  ASSERT_EQ(lines.size(), 4);
  EXPECT_EQ(lines[0]["response"]["body"]["object"], "chat.completion");
  EXPECT_EQ(lines[1]["response"]["body"]["type"], "message");
  EXPECT_EQ(lines[2]["response"]["body"]["object"], "response");
  EXPECT_EQ(lines[3]["error"]["message"], R"("max_tokens" is required)");
}

class AgentTemplates : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const std::filesystem::path file = shared(fmt::format("samples/templates/{}.jinja", GetParam()));
    if (!exists(file)) GTEST_SKIP() << file << " is absent";
    scripted.emplace(ServingOptions{.chat_template = file}, fixture("models/qwen3"), 4096);
  }

  std::string prompt(const AgentProtocol& protocol, const Json& request) {
    return scripted->api.model.tokenizer().decode(prompt_tokens(*scripted, protocol.path, request), false);
  }

  std::optional<ScriptedApi> scripted;
};

TEST_P(AgentTemplates, GiveOnePromptForAllProtocols) {
  const AgentProtocol& chat = kAgentProtocols.front();
  for (const AgentProtocol& protocol : std::span(kAgentProtocols).subspan(1)) {
    EXPECT_EQ(prompt(protocol, second_request(protocol)), prompt(chat, second_request(chat)));
  }
}

TEST_P(AgentTemplates, KeepALateSystemMessageBehindWhatIsCached) {
  for (const AgentProtocol& protocol : std::span(kAgentProtocols).subspan(1)) {
    const std::string before = prompt(protocol, second_request(protocol));
    const std::string after = prompt(protocol, followed_by(protocol, second_request(protocol),
                                                           R"([{"role": "system", "content": "Hurry."}])"));
    const size_t result = before.rfind('8');
    EXPECT_EQ(after.substr(0, result), before.substr(0, result));
    EXPECT_NE(after.find("Hurry.", result), std::string::npos) << after;
  }
}

INSTANTIATE_TEST_SUITE_P(Published, AgentTemplates,
                         ::testing::Values("Qwen3", "Qwen3.5", "Qwen3-VL", "Qwen3-Coder-30B-A3B-Instruct",
                                           "GLM-4.5", "Kimi-K2-Instruct", "Llama-3.1-Instruct",
                                           "Mistral-Nemo-Instruct-2407", "granite-3.1-1b-a400m-instruct"));

TEST(Agents, ImagesReachTheModelAndABadOneIsNamed) {
  ScriptedApi scripted({}, fixture("vision/qwen3-vl"));
  const std::string url = to_data_url(read_text(fixture("images/tall.png")));
  const auto asking_about = [](const char* history, const Json& part) {
    const Json content = {{{"type", "text"}, {"text", "What?"}}, part};
    return Json{{"max_tokens", 1}, {history, {{{"role", "user"}, {"content", content}}}}};
  };
  const Json source = {
      {"type", "base64"}, {"media_type", "image/png"}, {"data", url.substr(url.find(',') + 1)}};
  const std::vector<Token> expected =
      prompt_tokens(scripted, kChat, asking_about("messages", {{"type", "image_url"}, {"image_url", url}}));
  EXPECT_EQ(
      prompt_tokens(scripted, kMessages, asking_about("messages", {{"type", "image"}, {"source", source}})),
      expected);
  EXPECT_EQ(prompt_tokens(scripted, kResponses,
                          asking_about("input", {{"type", "input_image"}, {"image_url", url}})),
            expected);

  Json result = json(R"({"instructions": "Look.", "input": [
    {"type": "function_call_output", "call_id": "1", "output": [{"type": "input_image", "image_url": "data:,AAAA"}]},
    {"type": "function_call_output", "call_id": "2", "output": "None."}]})");
  EXPECT_EQ(json(scripted.api.send("POST", kResponses, to_text(result)).body)["error"]["param"],
            "input[0].output[0]");
  result["input"][0]["output"][0]["image_url"] = url;
  const Request choice = scripted.job(kResponses, result).task.choices.at(0);
  ASSERT_EQ(choice.images.size(), 1);
  const std::span before(choice.prompt.data(), choice.images[0].first_token);
  EXPECT_THAT(scripted.api.model.tokenizer().decode(before, false), says("None."));

  result["input"][0] = {{"role", "developer"}, {"content", Json(result["input"][0]["output"])}};
  EXPECT_EQ(scripted.job(kResponses, result).task.choices.at(0).images.size(), 1);
}

}  // namespace
}  // namespace moraine::testing
