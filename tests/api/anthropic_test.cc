#include "agent_api.h"

namespace moraine::testing {
namespace {

Json message_from_events(const std::vector<Json>& events) {
  EXPECT_EQ(events.front().at("type"), "message_start");
  EXPECT_EQ(events.back().at("type"), "message_stop");
  Json message = events.front().at("message");
  Json open;
  for (const Json& event : events) {
    const std::string type = event.at("type");
    if (type.starts_with("content_block")) {
      EXPECT_EQ(event.at("index"), message["content"].size());
      EXPECT_EQ(open.is_null(), type == "content_block_start");
    }
    if (type == "content_block_start") {
      open = event.at("content_block");
      if (open["type"] == "tool_use") open["partial_json"] = "";
    } else if (type == "content_block_delta") {
      for (const auto& [key, text] : event.at("delta").items()) {
        if (key != "type") extend(open.at(key), text);
      }
    } else if (type == "content_block_stop") {
      if (open.contains("partial_json")) {
        const std::string input = open["partial_json"];
        open["input"] = Json::accept(input) ? json(input) : Json{{"INVALID_JSON", input}};
        open.erase("partial_json");
      }
      message["content"].push_back(std::exchange(open, nullptr));
    } else if (type == "message_delta") {
      message.update(event.at("delta"));
      message["usage"].update(event.at("usage"));
    }
  }
  return message;
}

class Anthropic : public AgentApi {
 protected:
  Anthropic()
      : AgentApi(kMessages, R"({"max_tokens": 4, "messages": [{"role": "user", "content": "Hi"}]})",
                 message_from_events) {}

  static constexpr const char* kTools = R"({"tools": [{"name": "add", "input_schema": {"type": "object"}}]})";
};

TEST_F(Anthropic, EveryKindOfBlockReachesTheTemplate) {
  EXPECT_EQ(prompt(R"({
    "system": [{"type": "text", "text": "A", "cache_control": {"type": "ephemeral"}}, {"type": "text", "text": "B"}],
    "tools": [{"name": "add", "description": "Adds.", "input_schema": {"type": "object"}}],
    "messages": [
      {"role": "user", "content": "C"},
      {"role": "user", "content": [{"type": "document", "title": "D", "source": {"type": "text", "data": "E"}}]},
      {"role": "assistant", "content": [
        {"type": "thinking", "thinking": "F", "signature": "x"}, {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "G"}, {"type": "tool_use", "id": "1", "name": "add", "input": {"n": 7}},
        {"type": "tool_use", "id": "2", "name": "add", "input": {}}]},
      {"role": "user", "content": [
        {"type": "text", "text": "H"}, {"type": "tool_result", "tool_use_id": "1", "content": "I"},
        {"type": "tool_result", "tool_use_id": "2", "is_error": true, "content": [{"type": "text", "text": "J"}]}]},
      {"role": "system", "content": "K"}]})"),
            R"({"name": "add", "description": "Adds.", "parameters": {"type": "object"}})"
            "[system:A\nB][user:C\n\nD\nE][assistant:(F)G1=add{\"n\": 7}2=add{}]"
            "[tool1:I][tool2:The tool failed.\nJ][user:H][system:K]>");
}

TEST_F(Anthropic, WhatItsOwnServersDidIsShownWithoutWhatIsEncrypted) {
  EXPECT_EQ(prompt(R"({"messages": [
    {"role": "assistant", "content": [
      {"type": "text", "text": "A"}, {"type": "server_tool_use", "id": "1", "name": "web_search", "input": {"q": 7}},
      {"type": "web_search_tool_result", "tool_use_id": "1",
       "content": [{"type": "web_search_result", "title": "B", "encrypted_content": "x"}]},
      {"type": "mcp_tool_use", "id": "2", "server_name": "crm", "name": "find", "input": {}},
      {"type": "mcp_tool_result", "tool_use_id": "2", "content": "C"}, {"type": "fallback"}, {"type": "text", "text": "D"}]},
    {"role": "user", "content": [{"type": "document", "title": "E", "source": {"type": "url", "url": "x"}},
                                 {"type": "of_next_year", "note": "F", "cache_control": {}}]}]})"),
            R"([assistant:A1=web_search{"q": 7}][tool1:{"type":"web_search_result","title":"B"}])"
            "[assistant:2=crm__find{}][tool2:C][assistant:D][user:E\n[A PDF file was here, which you cannot "
            "read.]\n"
            R"({"type":"of_next_year","note":"F"}]>)");
}

TEST_F(Anthropic, ASummaryStandsForWhatCameBeforeIt) {
  EXPECT_EQ(prompt(R"({"system": "A", "messages": [{"role": "user", "content": "B"},
    {"role": "assistant", "content": [{"type": "compaction", "content": "C"}, {"type": "text", "text": "D"}]},
    {"role": "user", "content": "E"}, {"role": "system", "content": "F", "clear_at": "next_user_message"},
    {"role": "assistant", "content": [{"type": "compaction", "content": null}, {"type": "text", "text": "G"}]},
    {"role": "user", "content": "H"}, {"role": "system", "content": "I", "clear_at": "next_user_message"},
    {"role": "system", "output_config": {"effort": "low"}}]})"),
            "[system:A][user:A summary of the conversation so "
            "far:\nC][assistant:D][user:E][assistant:G][user:H][system:I]>low");
}

TEST_F(Anthropic, TheHistoryAddsAndRemovesTools) {
  EXPECT_EQ(
      prompt(
          R"({"tools": [{"name": "tide", "input_schema": {}, "defer_loading": true}, {"name": "old", "input_schema": {}}],
    "messages": [{"role": "user", "content": "Hi"}, {"role": "system", "content": [
      {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "tide"}},
      {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "old"}},
      {"type": "tool_addition", "tool": {"type": "mcp_toolset_reference", "server_name": "crm"}},
      {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": {"name": "new", "input_schema": {}}}}]}]})"),
      R"({"name": "tide", "parameters": {}}{"name": "new", "parameters": {}}[user:Hi][system:)"
      "The tool tide is now available.\nThe tool old is no longer available.\nThe tool new is now "
      "available.]>");
}

TEST_F(Anthropic, ItsToolsThatTheClientRunsCanBeCalled) {
  EXPECT_THAT(prompt(R"({"tools": [{"type": "bash_20250124", "name": "bash"}]})"),
              says(R"({"name": "bash")", R"("command": {"type": "string"}, "restart": {"type": "boolean"})"));

  Json tools = json(R"({"tools": [{"type": "computer_toolset_20260801"}]})");
  for (const char* member :
       {"left_click", "right_click", "middle_click", "double_click", "triple_click", "scroll",
        "left_click_drag", "left_mouse_down", "left_mouse_up", "mouse_move", "hold_key", "zoom", "key"}) {
    tools["tools"][0]["configs"][member]["enabled"] = false;
  }
  EXPECT_THAT(prompt(to_text(tools)),
              ::testing::AllOf(says("computer__type"), ::testing::Not(says("click"))));
  EXPECT_EQ(
      answer(to_text(tools),
             {R"(<tool_call>{"name": "computer__type", "arguments": {"text": "a"}}</tool_call>)"})["content"],
      unordered(
          R"([{"type": "tool_use", "toolset_name": "computer", "name": "type", "input": {"text": "a"}}])"));
}

TEST_F(Anthropic, ForcingAServerToolSaysThatItIsNotRun) {
  const Json tools = json(R"({"tools": [{"type": "web_search_20250305", "name": "web_search"}]})");
  for (const char* choice : {R"({"tool_choice": {"type": "tool", "name": "web_search"}})",
                             R"({"tool_choice": {"type": "any"}})"}) {
    EXPECT_THAT(complaint(to_text(with(tools, choice))), says("tool_choice", "web_search", "is not run"));
  }
}

TEST_F(Anthropic, NoTokensWarmTheCache) {
  const Json body = with(request, to_text({{"system", std::string(100, '7')}, {"max_tokens", 0}}));
  const Json message = api.post(kMessages, body);
  EXPECT_EQ(message["content"], Json::array());
  EXPECT_EQ(message["stop_reason"], "max_tokens");
  EXPECT_EQ(message["usage"]["output_tokens"], 0);
  const Json streamed = message_from_events(typed_events_of(api.events(kMessages, body)));
  EXPECT_EQ(streamed["content"], Json::array());
  EXPECT_GE(streamed["usage"]["cache_read_input_tokens"], 96);
}

TEST_F(Anthropic, AFinalAssistantMessageIsContinued) {
  const auto ending_with = [&](std::string_view text) {
    return prompt(fmt::format(
        R"({{"messages": [{{"role": "user", "content": "Hi"}}, {{"role": "assistant", "content": "{}"}}]}})",
        text));
  };
  EXPECT_EQ(ending_with("It is"), "[user:Hi][assistant:It is");
  EXPECT_EQ(ending_with(""), "[user:Hi]>");
}

TEST_F(Anthropic, ThinkingAndEffortGoToTheTemplate) {
  EXPECT_EQ(prompt(R"({"thinking": {"type": "enabled", "budget_tokens": 31999}})"), "[user:Hi]>True");
  EXPECT_EQ(prompt(R"({"thinking": {"type": "disabled"}, "output_config": {"effort": "low"}})"),
            "[user:Hi]>Falselow");
  EXPECT_EQ(
      answer(R"({"thinking": {"type": "adaptive", "display": "omitted"}})", {"<think>a</think>b"})["content"],
      unordered(R"([{"type": "text", "text": "b"}])"));
}

TEST_F(Anthropic, TheBillingHeaderDoesNotSpoilTheCache) {
  const auto usage_with = [&](const std::string& value) {
    Json body = request;
    body["system"] = {{{"type", "text"}, {"text", "x-anthropic-billing-header: cch=" + value}},
                      {{"type", "text"}, {"text", std::string(500, '7')}}};
    return api.post(kMessages, body)["usage"];
  };
  const Json cold = usage_with("a1");
  const Json warm = usage_with("b2");
  EXPECT_EQ(cold["cache_read_input_tokens"], 0);
  EXPECT_GE(warm["cache_read_input_tokens"], 500);
  EXPECT_EQ(warm["input_tokens"].get<int>() + warm["cache_read_input_tokens"].get<int>(),
            cold["input_tokens"]);
  EXPECT_EQ(prompt(R"({"system": "x-anthropic-billing-header: cch=1;\n\nBe brief."})"),
            "[system:Be brief.][user:Hi]>");
}

TEST_F(Anthropic, MaxTokensIsCutToTheContextWhichThePromptMustFit) {
  const Request choice = task(R"({"max_tokens": 64000})").choices.at(0);
  EXPECT_EQ(choice.prompt.size() + choice.max_tokens, kContext);
  EXPECT_EQ(task("{}").choices.at(0).max_tokens, 4);

  Json body = request;
  body["system"] = std::string(kContext, '7');
  EXPECT_THAT(complaint(to_text(body)), says("prompt is too long", "1024"));
  EXPECT_GT(api.post("/v1/messages/count_tokens", body)["input_tokens"], kContext);
}

TEST_F(Anthropic, CountsThePromptThatWouldBeAnswered) {
  const Json body = with(with(request, kTools), R"({"max_tokens": null, "system": "Be brief."})");
  EXPECT_EQ(
      api.post("/v1/messages/count_tokens", body),
      Json({{"input_tokens", task(to_text(with(body, R"({"max_tokens": 1})"))).choices[0].prompt.size()}}));
}

TEST_F(Anthropic, ContextEditsAreMadeOrRefusedWhenDue) {
  const auto editing = [](std::string_view edit) {
    return fmt::format(R"({{"context_management": {{"edits": [{}]}}, "messages": [
      {{"role": "assistant", "content": [{{"type": "thinking", "thinking": "A"}}]}}, {{"role": "user", "content": "B"}},
      {{"role": "assistant", "content": [{{"type": "thinking", "thinking": "C"}}]}}, {{"role": "user", "content": "D"}}]}})",
                       edit);
  };
  const char* whole = "[assistant:(A)][user:B][assistant:(C)][user:D]>";
  EXPECT_EQ(prompt(editing(R"({"type": "clear_thinking_20251015", "keep": "all"})")), whole);
  EXPECT_EQ(prompt(editing(R"({"type": "clear_thinking_20251015"})")),
            "[assistant:][user:B][assistant:(C)][user:D]>");
  EXPECT_EQ(prompt(editing(R"({"type": "clear_tool_uses_20250919"})")), whole);
  EXPECT_EQ(
      complaint(editing(R"({"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 5}})"))
          .find(R"("context_management.edits[0]" is due)"),
      0);
}

TEST_F(Anthropic, AToolsExamplesAreShownAndOneForProgramsIsNot) {
  EXPECT_EQ(
      prompt(R"({"tools": [{"name": "a", "description": "Adds.", "input_schema": {}, "input_examples": [{}]},
                                 {"name": "b", "input_schema": {}, "allowed_callers": ["code_execution_20250825"]}]})"),
      R"({"name": "a", "description": "Adds.\nExample input: {}", "parameters": {}}[user:Hi]>)");
}

TEST_F(Anthropic, ServerToolsAreSkippedWithAWarning) {
  const char* tools = R"({"tools": [{"type": "web_search_20250305", "name": "web\nsearch"},
                                    {"type": "custom", "name": "add", "input_schema": {}}]})";
  EXPECT_THAT(log_of(tools), says("warning", R"("web\nsearch" of type "web_search_20250305")"));
  EXPECT_EQ(prompt(tools), R"({"name": "add", "parameters": {}}[user:Hi]>)");
}

TEST_F(Anthropic, BlocksComeInTheOrderWritten) {
  const auto message = answer(kTools, {"<think>Sum.</think>", "So:", kAddSeven, kAddSeven});
  EXPECT_EQ(message["content"], unordered(R"([
    {"type": "thinking", "thinking": "Sum.", "signature": "unsigned"}, {"type": "text", "text": "So:"},
    {"type": "tool_use", "name": "add", "input": {"n": 7}}, {"type": "tool_use", "name": "add", "input": {"n": 7}}])"));
  EXPECT_EQ(message["stop_reason"], "tool_use");
}

TEST_F(Anthropic, ToolChoiceSaysWhatIsParsed) {
  const auto blocks_with = [&](std::string_view choice) {
    return answer(to_text(with(json(kTools), choice)), {kAddSeven, kAddSeven})["content"];
  };
  EXPECT_EQ(blocks_with(R"({"tool_choice": {"type": "auto", "disable_parallel_tool_use": true}})").size(), 1);
  EXPECT_EQ(blocks_with(R"({"tool_choice": {"type": "none"}})")[0]["type"], "text");
}

TEST_F(Anthropic, SchemasAndForcedCallsAreEnforced) {
  const Json roomy = with(request, R"({"max_tokens": 200})");
  const char* format = R"({"output_config": {"format": {"type": "json_schema", "schema": {"const": 7}}}})";
  EXPECT_EQ(json(api.post(kMessages, with(roomy, format))["content"][0]["text"].get<std::string>()), 7);

  const Json message = api.post(kMessages, with(roomy, R"({"tool_choice": {"type": "tool", "name": "add"},
    "tools": [{"name": "other", "input_schema": {}},
              {"name": "add", "input_schema": {"type": "object", "additionalProperties": false}}]})"));
  EXPECT_EQ(without_ids(message["content"][0]),
            unordered(R"({"type": "tool_use", "name": "add", "input": {}})"));
}

TEST_F(Anthropic, SaysWhyItStopped) {
  const auto stopped =
      answer(R"({"stop_sequences": ["zzz", "fox ran"]})", {"red", " fo", "x ra", "n", " on"});
  EXPECT_EQ(stopped["content"][0]["text"], "red ");
  EXPECT_EQ(stopped["stop_reason"], "stop_sequence");
  EXPECT_EQ(stopped["stop_sequence"], "fox ran");

  const auto silent = answer("{}", {});
  EXPECT_EQ(silent["content"], unordered(R"([{"type": "text", "text": ""}])"));
  EXPECT_EQ(silent["stop_reason"], "end_turn");
  EXPECT_EQ(silent["stop_sequence"], nullptr);
  EXPECT_EQ(silent["usage"]["output_tokens"], 1);
}

TEST_F(Anthropic, AnOutputCutAnywhereEndsWithMaxTokens) {
  const std::vector<Token> script = scripted.tokens({"<think>é</think>a", kAddSeven});
  for (auto end = script.begin() + 1; end <= script.end(); ++end) {
    EXPECT_EQ(answer_to_script(kTools, {script.begin(), end}, FinishReason::length)["stop_reason"],
              "max_tokens");
  }
}

TEST_F(Anthropic, TheRealModelAnswersAsInAChatStreamedOrNot) {
  const Json body = with(request, R"({"max_tokens": 20, "temperature": 2, "top_k": 40, "seed": 5})");
  const Json message = api.post(kMessages, body);
  const Json completion = api.chat(body);
  EXPECT_EQ(message["content"][0]["text"], completion["choices"][0]["message"]["content"]);
  EXPECT_EQ(message["usage"]["output_tokens"], completion["usage"]["completion_tokens"]);
  EXPECT_EQ(without_ids(message_from_events(typed_events_of(api.events(kMessages, body)))),
            without_ids(message));
}

TEST_F(Anthropic, ErrorsNameTheClientsField) {
  const auto saying = [](std::string_view role, std::string_view block) {
    return fmt::format(R"({{"system": "A", "messages": [{{"role": "{}", "content": [{}]}}]}})", role, block);
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"max_tokens": null})", "max_tokens"},
      {R"({"max_tokens": -1})", "max_tokens"},
      {R"({"min_tokens": 5})", "min_tokens"},
      {R"({"messages": null})", "messages"},
      {R"({"messages": [], "system": "A"})", "messages"},
      {R"({"messages": [7]})", "messages[0]"},
      {R"({"messages": [{"role": "user"}]})", "messages[0].content"},
      {R"({"system": 7})", "system"},
      {R"({"stop_sequences": [""]})", "stop_sequences"},
      {R"({"temperature": -1})", "temperature"},
      {R"({"n": 2})", "n"},
      {R"({"tools": [{"name": "add"}]})", "tools[0].input_schema"},
      {R"({"tool_choice": "auto"})", "tool_choice"},
      {R"({"thinking": {"type": "on"}})", "thinking.type"},
      {R"({"thinking": {"type": "disabled"}, "chat_template_kwargs": 7})", "chat_template_kwargs"},
      {R"({"mcp_servers": [{}]})", "mcp_servers"},
      {R"({"output_config": {"format": {"type": "json_schema", "schema": {"type": "snow"}}}})",
       "output_config.format.schema"},
      {R"({"tools": [{"name": "f", "strict": true, "input_schema": {"type": "snow"}}]})", "tools[0]"},
      {saying("robot", ""), "messages[0].role"},
      {saying("user", R"({"type": "text"})"), "messages[0].content[0].text"},
      {saying("user", "{}"), "messages[0].content[0].type"},
      {saying("assistant", R"({"type": "tool_use", "id": "1", "name": "f", "input": 7})"),
       "messages[0].content[0].input"},
      {saying("user", R"({"type": "document"})"), "messages[0].content[0].source"},
  };
  for (const auto& [more, field] : cases) {
    EXPECT_THAT(complaint(more), ::testing::StartsWith("\"" + field + "\" ")) << more;
  }
}

TEST_F(Anthropic, ErrorsAndKeepAlivesHaveItsForm) {
  const Reply missing = api.send("POST", kMessages, to_text(with(request, R"({"model": "claude"})")));
  EXPECT_EQ(missing.status, 404);
  EXPECT_EQ(json(missing.body)["error"]["type"], "not_found_error");
  EXPECT_EQ(json(api.send("POST", "/v1/messages/count_tokens", "{").body)["type"], "error");
  EXPECT_EQ(json(error_reply({.status = 429, .message = "full"}, kMessages).body),
            json(R"({"type": "error", "error": {"type": "rate_limit_error", "message": "full"}})"));

  const Job job = scripted.job(kMessages, request);
  const std::string pinged = job.writer->keep_alive();
  EXPECT_EQ(
      Json(typed_events_of(pinged + job.writer->failure_events({.status = 500, .message = "lost"}))),
      json(R"([{"type": "ping"}, {"type": "error", "error": {"type": "api_error", "message": "lost"}}])"));
}

}  // namespace
}  // namespace moraine::testing
