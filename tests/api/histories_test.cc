// Whatever stays in a history is sent again in every turn, so none that a client can build may be refused.
#include <random>

#include "agent_api.h"

namespace moraine::testing {
namespace {

// Entries of one protocol's history. Each has the word that must reach the model, if any: templates may leave
// out reasoning, and text beside a call.
struct HistoryPieces {
  const char* path;
  const char* history;
  const char* request;
  std::vector<std::pair<const char*, const char*>> entries;
};

const std::vector<HistoryPieces>& history_pieces() {
  static const std::vector<HistoryPieces> all = {
      {kChat,
       "messages",
       R"({"tools": [{"type": "function", "function": {"name": "add"}}, {"type": "function", "function": {"name": "f",
             "parameters": {"type": "object", "properties": {"n": {"type": "integer", "enum": [1], "default": 1}}}}}]})",
       {{R"({"role": "system", "content": "alder"})", "alder"},
        {R"({"role": "developer", "content": [{"type": "text", "text": "birch"}]})", "birch"},
        {R"({"role": "user", "content": "cedar"})", "cedar"},
        {R"({"role": "user", "content": [{"type": "input_text", "text": "elm"}, "x"]})", "elm"},
        {R"({"role": "assistant", "content": "fir <|channel|>final<|message|>"})", "fir"},
        {R"({"role": "assistant", "content": [{"type": "refusal", "refusal": "hazel"}]})", "hazel"},
        {R"({"role": "assistant", "content": null, "refusal": "holly", "audio": {"id": "1"}})", "holly"},
        {R"({"role": "assistant", "tool_calls": [{"id": "1", "type": "function",
             "function": {"name": "add", "arguments": "{\"n\": \"larch"}}]})",
         "larch"},
        {R"({"role": "assistant", "tool_calls": [{"id": "1", "type": "custom", "custom": {"name": "f", "input": "lime"}},
             {"id": "2", "type": "function", "function": {"name": "add", "arguments": "[]"}}]})",
         "lime"},
        {R"({"role": "assistant", "function_call": {"name": "add", "arguments": "{\"n\": \"maple\"}"}})",
         "maple"},
        {R"({"role": "function", "name": "add", "content": "oak"})", "oak"},
        {R"({"role": "tool", "tool_call_id": "1", "content": "pine"})", "pine"},
        {R"({"role": "tool", "tool_call_id": "2", "content": [{"type": "image_url", "image_url": "data:,"}]})",
         "An image"}}},
      {kMessages,
       "messages",
       R"({"tools": [{"type": "bash_20250124", "name": "bash"}]})",
       {{R"({"role": "system", "content": "alder"})", "alder"},
        {R"({"role": "user", "content": "cedar"})", "cedar"},
        {R"({"role": "user", "content": [{"type": "document", "source": {"type": "base64", "data": "AA"}}]})",
         "A PDF"},
        {R"({"role": "assistant", "content": "x"})", ""},
        {R"({"role": "assistant", "content": [{"type": "thinking", "thinking": "x"}]})", ""},
        {R"({"role": "assistant", "content": [{"type": "tool_use", "id": "1", "name": "bash", "input": {"a": "larch"}}]})",
         "larch"},
        {R"({"role": "assistant", "content": [{"type": "server_tool_use", "id": "2", "name": "web_search", "input": {}},
             {"type": "web_search_tool_result", "tool_use_id": "2", "content": [{"type": "web_search_result", "title": "oak"}]},
             {"type": "text", "text": "x"}]})",
         "oak"},
        {R"({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": "pine"},
             {"type": "text", "text": "x"}]})",
         "pine"}}},
      {kResponses,
       "input",
       R"({"tools": [{"type": "local_shell"}]})",
       {{R"({"role": "developer", "content": "birch"})", "birch"},
        {R"({"role": "user", "content": "cedar"})", "cedar"},
        {R"({"role": "assistant", "content": "x"})", ""},
        {R"({"type": "reasoning", "summary": [{"type": "summary_text", "text": "x"}]})", ""},
        {R"({"type": "function_call", "call_id": "1", "name": "add", "arguments": "{\"larch"})", "larch"},
        {R"({"type": "function_call_output", "call_id": "1", "output": "pine"})", "pine"},
        {R"({"type": "function_call_output", "name": "add", "output": "oak"})", "oak"},
        {R"({"type": "web_search_call", "action": {"type": "search", "query": "rowan"}})", "rowan"},
        {R"({"type": "agent_message", "author": "a", "recipient": "b", "content": "yew"})", "yew"}}},
  };
  return all;
}

std::vector<std::filesystem::path> sample_templates() {
  std::vector<std::filesystem::path> files;
  for (const char* folder : {"samples/templates", "samples/current"}) {
    if (!exists(shared(folder))) continue;
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(shared(folder))) {
      if (file.extension() == ".jinja") files.push_back(file);
    }
  }
  std::ranges::sort(files);
  return files;
}

void expect_served(ScriptedApi& scripted, const HistoryPieces& pieces, std::mt19937& random) {
  Json request = with(json(pieces.request), R"({"max_tokens": 1})");
  std::vector<std::string> words;
  for (int count = 1 + random() % 5; count > 0; --count) {
    const auto& [entry, word] = pieces.entries[random() % pieces.entries.size()];
    request[pieces.history].push_back(json(entry));
    words.emplace_back(word);
  }
  SCOPED_TRACE(to_text(request[pieces.history]));
  std::string prompt;
  try {
    prompt = scripted.api.model.tokenizer().decode(scripted.job(pieces.path, request).task.choices[0].prompt,
                                                   false);
  } catch (const Error& error) {
    FAIL() << error.what();
  }
  for (const std::string& word : words) EXPECT_NE(prompt.find(word), std::string::npos) << word;
}

TEST(Histories, InAnyOrderAreServedWithEveryPublishedTemplate) {
  const std::vector<std::filesystem::path> files = sample_templates();
  if (files.empty()) GTEST_SKIP() << shared("samples") << " is absent";
  for (const std::filesystem::path& file : files) {
    SCOPED_TRACE(file.filename());
    ScriptedApi scripted({.chat_template = file}, fixture("models/qwen3"), 4096);
    std::mt19937 random(1);
    for (const HistoryPieces& pieces : history_pieces()) {
      for (int round = 0; round < 30; ++round) expect_served(scripted, pieces, random);
    }
  }
}

class ChatHistories : public AgentApi {
 protected:
  ChatHistories() : AgentApi(kChat, R"({"max_tokens": 1})", nullptr) {}
};

TEST_F(ChatHistories, HalfOfAnEmojiIsAReplacementCharacter) {
  const auto text_of = [&](std::string_view escaped) {
    const Reply reply = api.send("POST", "/tokenize", fmt::format(R"({{"prompt": "{}"}})", escaped));
    return api.post("/detokenize", json(reply.body))["prompt"];
  };
  EXPECT_EQ(text_of(R"(cut \ud83d)"), "cut \uFFFD");
  EXPECT_EQ(text_of(R"(\uDE00\ud83d\ud83d\ude00\ud83d\n)"), "\uFFFD\uFFFD😀\uFFFD\n");
  EXPECT_EQ(text_of(R"(\\ud83d\\\ud83d)"), "\\ud83d\\\uFFFD");
  EXPECT_EQ(prompt(R"({"messages": [{"role": "assistant", "tool_calls": [
                {"id": "1", "function": {"name": "f", "arguments": "{\"a\": \"\\ud83d\"}"}}]}]})"),
            "[assistant:1=f{\"a\": \"\uFFFD\"}]>");
}

TEST_F(ChatHistories, WhatCannotBeReadIsRefusedOnlyWhileItIsNew) {
  for (const char* part :
       {R"({"type": "image_url", "image_url": "data:,"})", R"({"type": "file", "file": {}})"}) {
    Json body = json(fmt::format(R"({{"messages": [{{"role": "user", "content": [{}]}}]}})", part));
    EXPECT_EQ(error(to_text(body))["param"], "messages");
    body["messages"].push_back({{"role", "user"}, {"content", "Hi"}});
    EXPECT_THAT(prompt(to_text(body)), ::testing::EndsWith(" was here, which you cannot read.]][user:Hi]>"));
  }
}

}  // namespace
}  // namespace moraine::testing
