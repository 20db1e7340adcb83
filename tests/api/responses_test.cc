#include "agent_api.h"

namespace moraine::testing {
namespace {

// Where the deltas of an item go.
Json& growing_text_of(Json& item) {
  if (item.contains("content")) return item["content"].at(0).at("text");
  return item.at(item.contains("input") ? "input" : "arguments");
}

// The last event has the whole response, so this checks that the others build the same.
Json response_from_events(const std::vector<Json>& events) {
  EXPECT_EQ(events.front().at("type"), "response.created");
  Json output = Json::array();
  Json open;
  for (size_t i = 0; i < events.size(); ++i) {
    const Json& event = events[i];
    const std::string type = event.at("type");
    EXPECT_EQ(event.at("sequence_number"), i);
    if (event.contains("response")) continue;
    EXPECT_EQ(event.at("output_index"), output.size());
    EXPECT_EQ(open.is_null(), type == "response.output_item.added");
    if (type == "response.output_item.added") {
      open = event.at("item");
      continue;
    }
    if (type == "response.output_item.done") {
      if (open.contains("status")) open["status"] = event.at("item").at("status");
      EXPECT_EQ(open, event.at("item"));
      output.push_back(std::exchange(open, nullptr));
      continue;
    }
    EXPECT_EQ(event.at("item_id"), open.at("id"));
    if (type == "response.content_part.added") {
      open.at("content").push_back(event.at("part"));
    } else if (type == "response.content_part.done") {
      EXPECT_EQ(open.at("content").at(event.at("content_index").get<int>()), event.at("part"));
    } else if (type.ends_with(".delta")) {
      extend(growing_text_of(open), event.at("delta"));
    } else {
      EXPECT_EQ(growing_text_of(open),
                event.value("text", event.value("input", event.value("arguments", ""))));
    }
  }
  const Json& response = events.back().at("response");
  EXPECT_EQ(events.back().at("type"), "response." + response.at("status").get<std::string>());
  EXPECT_EQ(response.at("output"), output);
  return response;
}

class Responses : public AgentApi {
 protected:
  Responses() : AgentApi(kResponses, R"({"max_output_tokens": 4, "input": "Hi"})", response_from_events) {}

  static constexpr const char* kTools = R"({"tools": [
    {"type": "function", "name": "add"},
    {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "regex", "definition": "a+"}},
    {"type": "namespace", "name": "crm", "description": "Sales.", "tools": [
      {"type": "function", "name": "find", "description": "Finds."}, {"type": "function", "name": "add"}]}]})";
};

TEST_F(Responses, EveryKindOfItemReachesTheTemplate) {
  EXPECT_EQ(prompt(R"({"instructions": "A", "reasoning": {"effort": "none"}, "input": [
    {"role": "developer", "content": "B"},
    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "C"}]},
    {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "D"}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "E"}]},
    {"type": "function_call", "call_id": "1", "namespace": "crm", "name": "find", "arguments": "{\"n\":7}"},
    {"type": "custom_tool_call", "call_id": "2", "name": "patch", "input": "F"},
    {"type": "function_call_output", "call_id": "1", "output": "G"},
    {"type": "custom_tool_call_output", "call_id": "2", "output": [{"type": "input_text", "text": "H"}]},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "I"}], "encrypted_content": "x"},
    {"type": "function_call", "call_id": "3", "name": "add", "arguments": "{n"},
    {"type": "function_call_output", "call_id": "3", "output": "J"}]})"),
            R"([system:A][developer:B][user:C][assistant:(D)E1=crm__find{"n": 7}2=patch{"input": "F"}])"
            R"([tool1:G][tool2:H][assistant:(I)3=add{"INVALID_JSON": "{n"}][tool3:J]>Falsenone)");
}

TEST_F(Responses, CallsOfOtherToolsAreThoseOfFunctions) {
  EXPECT_EQ(
      prompt(R"({"input": [
    {"type": "web_search_call", "id": "1", "status": "completed", "action": {"query": "A"}, "results": [{"title": "B"}]},
    {"type": "local_shell_call", "id": "x", "call_id": "2", "action": {"command": ["C"]}},
    {"type": "local_shell_call_output", "id": "2", "output": "D"},
    {"type": "shell_call", "call_id": "3", "action": {"commands": ["E"]}},
    {"type": "shell_call_output", "call_id": "3", "output": [{"stdout": "F"}]},
    {"type": "apply_patch_call", "call_id": "4", "operation": {"path": "G"}},
    {"type": "apply_patch_call_output", "call_id": "4", "status": "failed"},
    {"type": "image_generation_call", "id": "5", "status": "completed", "result": "AAAA"},
    {"type": "current_time_reminder", "id": "x", "current_time": "H"}, {"type": "other"}]})"),
      R"([assistant:1=web_search{"action": {"query": "A"}}][tool1:{"status":"completed","results":[{"title":"B"}]}])"
      R"([assistant:2=local_shell{"action": {"command": ["C"]}}][tool2:D])"
      R"([assistant:3=shell{"action": {"commands": ["E"]}}][tool3:{"stdout":"F"}])"
      R"([assistant:4=apply_patch{"operation": {"path": "G"}}][tool4:The tool failed.][assistant:5=image_generation{}])"
      R"([tool5:{"status":"completed","result":"[An image was here, which you cannot read.]"}])"
      R"([developer:current_time_reminder: {"current_time":"H"}]>)");
}

TEST_F(Responses, AFileOfTextIsReadAndAnEarlierImageIsANoteToATextModel) {
  EXPECT_EQ(
      prompt(R"({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]},
    {"role": "user", "content": [{"type": "input_file", "filename": "a.txt", "file_data": "data:text/plain;base64,SGk="},
                                 {"type": "input_file", "filename": "b.pdf", "file_data": "data:;base64,JVBERg=="}]}]})"),
      "[user:[An image was here, which you cannot read.]\n\na.txt\nHi\n[The file b.pdf was here, which you "
      "cannot read.]]>");
  EXPECT_EQ(
      prompt(
          R"({"input": [{"role": "user", "content": [{"type": "input_file", "file_data": "77u/SGk="}]}]})"),
      "[user:Hi]>");  // bare, and with a byte-order mark
}

TEST_F(Responses, TheHistoryChangesTheToolsAndTheEffort) {
  Json body = json(R"({"tools": [{"type": "function", "name": "a"}, {"type": "web_search"}], "input": [
    {"type": "additional_tools", "role": "developer", "tools": [{"type": "function", "name": "web_search"},
                                                                {"type": "function", "name": "a", "description": "New."}]},
    {"type": "tool_search_call", "call_id": "1", "execution": "client", "arguments": {"query": "c"}},
    {"type": "tool_search_output", "call_id": "1",
     "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "c"}]}]}]})");
  const std::string history =
      R"([assistant:1=tool_search{"query": "c"}][tool1:These tools can now be called: n__c]>)";
  EXPECT_EQ(prompt(to_text(body)),
            R"({"name": "a", "description": "New."}{"name": "web_search"}{"name": "n__c"})" + history);
  body["input"].push_back(json(R"({"type": "configuration_update", "reasoning": {"effort": "low"},
    "tools": {"remove": [{"type": "namespace", "name": "n"}, {"type": "function", "name": "a"}]}})"));
  EXPECT_EQ(prompt(to_text(body)), R"({"name": "web_search"})" + history + "Truelow");
  body["input"].push_back(json(R"({"type": "configuration_update", "tools": {"replace": [
    {"reference": {"type": "function", "namespace": "n", "name": "c"}}, {"definition": {"type": "function", "name": "d"}}]}})"));
  EXPECT_EQ(prompt(to_text(body)), R"({"name": "n__c"}{"name": "d"})" + history + "Truelow");
}

TEST_F(Responses, ItsToolsThatTheClientRunsAreCalledInTheirOwnItems) {
  const auto items_of = [&](std::string_view tool, std::string_view call, FinishReason finish) {
    std::vector<Token> script = scripted.tokens({fmt::format("<tool_call>{}", call)});
    if (finish == FinishReason::stop) script.push_back(kEndOfTurn);
    return answer_to_script(fmt::format(R"({{"tools": [{}]}})", tool), script, finish)["output"];
  };
  EXPECT_EQ(
      items_of(R"({"type": "shell"})", R"({"name": "shell", "arguments": {"action": {"commands": ["ls"]}}})",
               FinishReason::stop),
      unordered(R"([{"type": "shell_call", "status": "completed", "action": {"commands": ["ls"]}}])"));
  EXPECT_EQ(
      items_of(R"({"type": "shell"})", R"({"name": "shell", "arguments": {"act)", FinishReason::length),
      unordered(
          R"([{"type": "function_call", "status": "incomplete", "name": "shell", "arguments": "{\"act"}])"));
  EXPECT_EQ(
      items_of(R"({"type": "tool_search", "execution": "client"})",
               R"({"name": "tool_search", "arguments": {"query": "a"}})", FinishReason::stop),
      unordered(
          R"([{"type": "tool_search_call", "status": "completed", "execution": "client", "arguments": {"query": "a"}}])"));
  EXPECT_NE(task(R"({"tools": [{"type": "apply_patch"}], "tool_choice": {"type": "apply_patch"}})")
                .choices[0]
                .constraint,
            nullptr);
  EXPECT_THAT(
      complaint(
          R"({"tools": [{"type": "shell", "environment": {"type": "container_auto"}}], "tool_choice": {"type": "shell"}})"),
      says("shell", "is not run"));
}

TEST_F(Responses, ACompactionItemHoldsASummaryThatCanBeSentBack) {
  const char* asking = R"({"input": [{"role": "user", "content": "Hi"}, {"type": "compaction_trigger"}]})";
  EXPECT_THAT(prompt(asking), says("Hi\n\nSummarise this conversation"));
  const Json output = json(answer(asking, {"A greeting."})["output"].dump());
  EXPECT_EQ(output.at(0)["type"], "compaction");
  EXPECT_EQ(prompt(to_text({{"input", output}})),
            "[user:A summary of the conversation so far:\nA greeting.]>");
  EXPECT_THAT(prompt(R"({"input": [{"type": "compaction", "encrypted_content": "gAAA"}]})"),
              says("An encrypted summary was here"));
}

TEST_F(Responses, WarmingTheCacheGivesNoOutput) {
  const Json body = with(request, R"({"prompt_cache_options": {"prewarm": true}})");
  for (const Json& response :
       {api.post(kResponses, body), response_from_events(typed_events_of(api.events(kResponses, body)))}) {
    EXPECT_EQ(response["status"], "completed");
    EXPECT_EQ(response["output"], Json::array());
  }
}

TEST_F(Responses, OnlyAnUnfinishedMessageIsContinued) {
  EXPECT_EQ(prompt(R"({"input": [{"role": "assistant", "content": "It"}]})"), "[assistant:It]>");
  EXPECT_EQ(prompt(R"({"input": [{"role": "assistant", "content": "It", "status": "incomplete"}]})"),
            "[assistant:It");
}

TEST_F(Responses, CustomAndNamespacedToolsAreFunctionsToTheModel) {
  EXPECT_EQ(
      prompt(kTools),
      R"({"name": "add"}{"name": "patch", "parameters": {"type": "object", "properties": {"input": )"
      R"({"type": "string", "description": "Follows this regex grammar:\na+"}}, "required": ["input"]}})"
      R"({"name": "crm__find", "description": "Sales.\n\nFinds."}{"name": "crm__add"}[user:Hi]>)");
  const auto response =
      answer(kTools, {R"(<tool_call>{"name": "patch", "arguments": {"input": "a\nb"}}</tool_call>)",
                      R"(<tool_call>{"name": "crm__add", "arguments": {}}</tool_call>)"});
  EXPECT_EQ(response["output"], unordered(R"([
    {"type": "custom_tool_call", "name": "patch", "input": "a\nb", "status": "completed"},
    {"type": "function_call", "namespace": "crm", "name": "add", "arguments": "{}", "status": "completed"}])"));
}

TEST_F(Responses, ACustomToolsGrammarIsEnforced) {
  const auto asking = [&](const char* syntax, const char* definition) {
    Json body =
        with(request,
             R"({"max_output_tokens": 200, "seed": 1, "tool_choice": {"type": "custom", "name": "say"}})");
    const Json format = {{"type", "grammar"}, {"syntax", syntax}, {"definition", definition}};
    body["tools"][0] = {{"type", "custom"}, {"name", "say"}, {"format", format}};
    return body;
  };
  const auto input_of = [&](const Json& body) { return api.post(kResponses, body)["output"][0].at("input"); };
  EXPECT_THAT(input_of(asking("regex", "^(yes|no)$")), ::testing::AnyOf("yes", "no"));
  EXPECT_THAT(
      input_of(asking("lark", "start: \"a\" LF DIGIT~2\n%import common (LF, DIGIT)")).get<std::string>(),
      ::testing::MatchesRegex("a\n[0-9]{2}"));
  EXPECT_THAT(input_of(asking("lark", R"x(start: "(" start ")" | "a")x")).get<std::string>(),
              ::testing::MatchesRegex(R"x(\(*a\)*)x"));
  for (const Json& body : {asking("lark", "start: absent"), asking("regex", "a)|(b")}) {
    EXPECT_EQ(error(to_text(body))["param"], "tools[0].format.definition");
  }

  const auto may_call_with = [&](std::string_view input) {
    std::shared_ptr<const Constraint> constraint = task(kTools).choices[0].constraint;
    for (const Token token : scripted.tokens(
             {fmt::format(R"(So: <tool_call>{{"name": "patch", "arguments": {{"input": "{}"}}}})", input)})) {
      if (constraint) constraint = constraint->after(token);
    }
    return constraint != nullptr;
  };
  EXPECT_TRUE(may_call_with("aa"));
  EXPECT_FALSE(may_call_with("ab"));
}

TEST_F(Responses, ContextAndVerbosityShapeThePrompt) {
  EXPECT_EQ(prompt(R"({"text": {"verbosity": "low"}})"), "[system:Keep your answers brief.][user:Hi]>");
  EXPECT_EQ(prompt(R"({"reasoning": {"context": "current_turn"}, "input": [
    {"type": "reasoning", "summary": "A"}, {"role": "assistant", "content": "B"}, {"role": "user", "content": "C"},
    {"type": "reasoning", "summary": "D"}]})"),
            "[assistant:B][user:C][assistant:(D)]>");
  EXPECT_EQ(prompt(R"({"context_management": [{"type": "compaction", "compact_threshold": 1000}]})"),
            "[user:Hi]>");
  EXPECT_EQ(error(R"({"context_management": [{"type": "compaction", "compact_threshold": 2}]})")["param"],
            "context_management[0]");
}

TEST_F(Responses, AllowedToolsAreTheOnlyOnesShown) {
  const Json more = with(json(kTools), R"({"tool_choice": {"type": "allowed_tools", "mode": "auto",
                                           "tools": [{"type": "function", "name": "add"}]}})");
  EXPECT_EQ(prompt(to_text(more)), R"({"name": "add"}[user:Hi]>)");
}

TEST_F(Responses, SchemasAndForcedCallsAreEnforced) {
  const Json roomy = with(request, R"({"max_output_tokens": 200})");
  const char* format =
      R"({"text": {"format": {"type": "json_schema", "name": "n", "schema": {"const": 7}}}})";
  const Json message = api.post(kResponses, with(roomy, format))["output"][0];
  EXPECT_EQ(json(message["content"][0]["text"].get<std::string>()), 7);

  const char* choice = R"({"tool_choice": {"type": "function", "namespace": "crm", "name": "find"}})";
  const Json call = api.post(kResponses, with(with(roomy, kTools), choice))["output"][0];
  EXPECT_EQ(call.at("namespace"), "crm");
  EXPECT_EQ(call.at("name"), "find");
}

TEST_F(Responses, HostedToolsAreSkippedWithAWarning) {
  const char* tools = R"({"tools": [{"type": "function", "name": "add"}, {"type": "web_search"},
    {"type": "namespace", "name": "idle", "tools": []}, {"type": "image_generation"}]})";
  EXPECT_THAT(log_of(tools),
              says("warning", "web_search", R"("idle" of type "namespace")", "image_generation"));
  EXPECT_EQ(prompt(tools), R"({"name": "add"}[user:Hi]>)");
  EXPECT_EQ(api.post(kResponses, with(request, tools))["tools"],
            json(R"([{"type": "function", "name": "add"}])"));
}

TEST_F(Responses, ItemsComeInTheOrderWritten) {
  const auto response = answer(kTools, {"<think>Sum.</think>", "So:", kAddSeven});
  EXPECT_EQ(response["output"], unordered(R"([
    {"type": "reasoning", "status": "completed", "summary": [], "content": [{"type": "reasoning_text", "text": "Sum."}]},
    {"type": "message", "status": "completed", "role": "assistant",
     "content": [{"type": "output_text", "text": "So:", "annotations": [], "logprobs": []}]},
    {"type": "function_call", "status": "completed", "name": "add", "arguments": "{\"n\": 7}"}])"));
  EXPECT_EQ(response["status"], "completed");
  EXPECT_EQ(response["usage"]["output_tokens_details"]["reasoning_tokens"],
            scripted.tokens({"<think>Sum.</think>"}).size());
}

TEST_F(Responses, AnOutputCutAnywhereIsIncomplete) {
  const std::vector<Token> script = scripted.tokens({"<think>é</think>a", kAddSeven});
  for (auto end = script.begin() + 1; end <= script.end(); ++end) {
    const auto response = answer_to_script(kTools, {script.begin(), end}, FinishReason::length);
    EXPECT_EQ(response["status"], "incomplete");
    EXPECT_EQ(response["incomplete_details"]["reason"], "max_output_tokens");
    EXPECT_EQ(response["output"].back()["status"], "incomplete");
  }
}

TEST_F(Responses, TheRealModelAnswersAsInAChatStreamedOrNot) {
  const char* sampling = R"({"temperature": 1.7, "seed": 5, "ignore_eos": true})";
  const Json body = with(request, sampling);
  const Json response = api.post(kResponses, body);
  const Json completion = api.chat(with(with(scripted.chat, sampling), R"({"max_tokens": 4})"));
  EXPECT_EQ(response["output"][0]["content"][0]["text"], completion["choices"][0]["message"]["content"]);
  EXPECT_EQ(response["usage"]["total_tokens"], completion["usage"]["total_tokens"]);
  EXPECT_EQ(response["temperature"], 1.7);
  EXPECT_EQ(api.post("/v1/responses/input_tokens", body)["input_tokens"], response["usage"]["input_tokens"]);
  EXPECT_EQ(without_ids(response_from_events(typed_events_of(api.events(kResponses, body)))),
            without_ids(response));
}

TEST_F(Responses, ErrorsNameTheClientsField) {
  const std::vector<std::pair<const char*, const char*>> cases = {
      {R"({"previous_response_id": "resp_1"})", "previous_response_id"},
      {R"({"conversation": "conv_1"})", "conversation"},
      {R"({"background": true})", "background"},
      {R"({"include": ["message.output_text.logprobs"]})", "include"},
      {R"({"top_logprobs": 2})", "top_logprobs"},
      {R"({"max_output_tokens": 0})", "max_output_tokens"},
      {R"({"input": null})", "input"},
      {R"({"input": []})", "input"},
      {R"({"input": 7})", "input"},
      {R"({"input": [{"type": 7}]})", "input[0].type"},
      {R"({"input": [{"type": "function_call_output", "call_id": "1"}]})", "input[0].output"},
      {R"({"input": [{"role": "user", "content": [{"type": "input_text"}]}]})", "input[0].content[0].text"},
      {R"({"input": [{"role": "user", "content": [{"type": "input_image", "image_url": "data:,"}]}]})",
       "input"},
      {R"({"tools": [{"type": "function"}]})", "tools[0].name"},
      {R"({"tools": [{"type": "function", "name": "f"}, {"type": "custom", "name": "f"}]})", "tools[1].name"},
      {R"({"tool_choice": {"type": "web_search"}})", "tool_choice.type"},
      {R"({"text": {"format": {"type": "json_schema"}}})", "text.format.schema"},
      {R"({"text": {"format": {"type": "json_schema", "schema": {"type": "snow"}}}})", "text.format.schema"},
      {R"({"tools": [{"type": "web_search"},
                     {"type": "function", "name": "f", "strict": true, "parameters": {"type": "snow"}}]})",
       "tools[1]"},
  };
  for (const auto& [more, field] : cases) {
    const Json failure = error(more);
    EXPECT_EQ(failure["param"], field) << more;
    EXPECT_THAT(failure["message"].get<std::string>(), ::testing::StartsWith(fmt::format("\"{}\" ", field)));
  }
}

TEST_F(Responses, KeepAlivesAndFailuresAreEventsOfTheResponse) {
  const Job job = scripted.job(kResponses, request);
  std::string text = job.writer->keep_alive();
  text += job.writer->keep_alive();
  text += job.writer->failure_events({.status = 500, .message = "lost"});
  const std::vector<Json> events = typed_events_of(text);
  ASSERT_EQ(events.size(), 4);
  EXPECT_EQ(events[2]["type"], "response.in_progress");
  EXPECT_EQ(response_from_events(events)["error"], json(R"({"code": "server_error", "message": "lost"})"));
}

}  // namespace
}  // namespace moraine::testing
