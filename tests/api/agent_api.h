#pragma once

#include <gmock/gmock.h>

#include "scripted_api.h"

namespace moraine::testing {

// Shows think tags, and prints all that it is given, with calls in a short form that no parser reads.
inline constexpr std::string_view kTellingTemplate =
    "{# </think> #}{% for t in tools or [] %}{{ t.function|tojson }}{% endfor %}"
    "{% for m in messages %}[{{ m.role }}{{ m.tool_call_id }}:"
    "{% if m.reasoning %}({{ m.reasoning }}){% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %}{{ c.id }}={{ c.function.name }}{{ c.function.arguments|tojson }}{% endfor "
    "%}]"
    "{% endfor %}{% if add_generation_prompt %}>{{ enable_thinking }}{{ reasoning_effort }}{% endif %}";

inline ServingOptions telling_options(const TempDir& folder) {
  return {.chat_template = folder.write("telling.jinja", kTellingTemplate),
          .tool_call_parser = tool_format_named("hermes")};
}

inline constexpr const char* kAddSeven = R"(<tool_call>{"name": "add", "arguments": {"n": 7}}</tool_call>)";

// Throws unless each event is well-formed and named after its type.
inline std::vector<Json> typed_events_of(std::string_view text) {
  std::vector<Json> events;
  while (!text.empty()) {
    const size_t start = text.find('{');
    const Json& event = events.emplace_back(json(text.substr(start, text.find("\n\n") - start)));
    const std::string expected =
        fmt::format("event: {}\ndata: {}\n\n", event.at("type").get<std::string>(), to_text(event));
    if (!text.starts_with(expected)) throw Error("bad events: {}", text);
    text.remove_prefix(expected.size());
  }
  return events;
}

inline void extend(Json& text, const Json& more) { text = text.get<std::string>() + more.get<std::string>(); }

// Unordered, and without what is new in each reply.
inline nlohmann::json without_ids(nlohmann::json reply) {
  if (reply.is_object()) {
    for (const char* key : {"id", "call_id", "created_at"}) reply.erase(key);
  }
  if (reply.is_structured()) {
    for (nlohmann::json& member : reply) member = without_ids(member);
  }
  return reply;
}

// One of the translated protocols, on a tiny model with that template.
class AgentApi : public ::testing::Test {
 protected:
  static constexpr int kContext = 1024;

  // `add_up` makes a reply of events, as the protocol's clients do.
  AgentApi(const char* path, std::string_view usual_request, Json (*add_up)(const std::vector<Json>&))
      : request(json(usual_request)), path_(path), add_up_(add_up) {}

  // `more` replaces fields of the usual request.
  Task task(std::string_view more) { return scripted.job(path_, with(request, more)).task; }
  std::string prompt(std::string_view more) {
    return api.model.tokenizer().decode(task(more).choices.at(0).prompt, false);
  }

  Json error(std::string_view more) {
    const Reply reply = api.send("POST", path_, to_text(with(request, more)));
    EXPECT_EQ(reply.status, 400) << more;
    return json(reply.body)["error"];
  }
  std::string complaint(std::string_view more) { return error(more)["message"]; }

  // The reply, after checking that no cutting into steps, and no streaming, changes it.
  nlohmann::json answer(std::string_view more, const std::vector<std::string>& pieces,
                        FinishReason finish = FinishReason::stop) {
    std::vector<Token> script = scripted.tokens(pieces);
    if (finish == FinishReason::stop) script.push_back(kEndOfTurn);
    return answer_to_script(more, script, finish);
  }

  nlohmann::json answer_to_script(std::string_view more, const std::vector<Token>& script,
                                  FinishReason finish) {
    nlohmann::json first;
    for (const size_t step_size : {size_t{1}, size_t{5}, script.size()}) {
      const auto [body, events] = scripted.write(path_, with(request, more), script, finish, step_size);
      if (step_size == 1) first = without_ids(body);
      EXPECT_EQ(without_ids(body), first) << step_size << " tokens a step";
      EXPECT_EQ(without_ids(add_up_(typed_events_of(events))), first) << step_size << " tokens a step";
    }
    return first;
  }

  // What is logged while a request is answered.
  std::string log_of(std::string_view more) {
    ::testing::internal::CaptureStderr();
    const Reply reply = api.send("POST", path_, to_text(with(request, more)));
    const std::string log = ::testing::internal::GetCapturedStderr();
    EXPECT_EQ(reply.status, 200) << reply.body;
    return log;
  }

  const Json request;
  const TempDir folder;
  ScriptedApi scripted{telling_options(folder), fixture("models/qwen3"), kContext};
  TinyApi& api = scripted.api;

 private:
  const char* path_;
  Json (*add_up_)(const std::vector<Json>&);
};

inline nlohmann::json unordered(std::string_view text) { return json(text); }

}  // namespace moraine::testing
