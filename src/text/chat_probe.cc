// Finds out what a chat template does with each form of message.
#include <optional>

#include "base/error.h"
#include "base/json.h"
#include "text/chat_dialect.h"

namespace moraine {
namespace {

// Words that no template prints of its own accord.
constexpr const char* kWord = "quokka17";
constexpr const char* kOtherWord = "numbat42";
constexpr const char* kPartWord = "dunnart63";
constexpr const char* kPrivateWord = "bilby99";
constexpr const char* kToolName = "find_wombat";

using Messages = std::vector<Json>;
using Prompt = std::optional<std::string>;  // nothing if the template refused

bool shows(const Prompt& prompt, std::string_view word) {
  return prompt && prompt->find(word) != std::string::npos;
}

bool drops(const Prompt& prompt, std::string_view word) { return prompt && !shows(prompt, word); }

int count_nones(const Prompt& prompt) {
  const std::string text = prompt.value_or("");
  int count = 0;
  for (size_t at = text.find("None"); at != std::string::npos; at = text.find("None", at + 1)) ++count;
  return count;
}

Json parse_probe(std::string_view text) { return parse_json(text, "a probe"); }

Json probe_tools() {
  return parse_probe(fmt::format(
      R"([{{"type": "function", "function": {{"name": "{}", "description": "Finds it.", "parameters":
          {{"type": "object", "properties": {{"place": {{"type": "string", "description": "Where."}}}},
            "required": ["place"]}}}}}}])",
      kToolName));
}

// Each probe speaks the dialect as far as it is known, so their order matters.
class Prober {
 public:
  Prober(ProbeRenderer render, ChatDialect dialect)
      : render_(std::move(render)), dialect_(std::move(dialect)) {}

  ChatDialect probe() && {
    for (const char* role : {"user", "assistant", "system", "developer"}) probe_content(role);
    probe_instructions();
    probe_tool_list();
    probe_calls();
    probe_content("tool");
    probe_exchanges();
    probe_reasoning_beside_text();
    probe_results();
    probe_turns();
    return std::move(dialect_);
  }

  bool drops_role(const std::string& role) const { return drops(render_around(say(role, kWord)), kWord); }

 private:
  Prompt render(const Messages& messages, const Json& tools = nullptr) const {
    try {
      return render_(messages, tools);
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  Json say(const std::string& role, const std::string& text = "Hello") const {
    Json message;
    message["role"] = role;
    set_content(message, text, dialect_);
    return message;
  }

  // The arguments hold kOtherWord. The id has nine characters, as Mistral's templates demand.
  Json call(bool string_arguments, CallContent content) const {
    Json message = say("assistant");
    if (content != CallContent::text) set_call_content(message, content, dialect_);
    message["tool_calls"] = parse_probe(R"([{"id": "call12345", "type": "function"}])");
    Json& function = message["tool_calls"][0]["function"];
    const std::string arguments = fmt::format(R"({{"place": "{}"}})", kOtherWord);
    function["name"] = kToolName;
    function["arguments"] = string_arguments ? Json(arguments) : parse_probe(arguments);
    return message;
  }

  Json usual_call() const { return call(!dialect_.takes_object_arguments, *dialect_.call_contents.begin()); }

  Prompt render_exchange(const Json& call, Json result, Messages messages = {}) const {
    result["tool_call_id"] = call["tool_calls"][0]["id"];
    result["name"] = kToolName;
    messages.insert(messages.end(), {say("user"), call, result});
    const Prompt with_tools = render(messages, probe_tools());
    return with_tools ? with_tools : render(messages);
  }

  // Puts a message where one of its role belongs.
  Prompt render_around(const Json& message) const {
    const auto& role = message["role"].get_ref<const std::string&>();
    if (role == "user") return render(Messages(1, message));
    if (role == "assistant") return render({say("user"), message, say("user")});
    if (role == "system" || role == "developer") return render({message, say("user")});
    return render_exchange(usual_call(), message);
  }

  bool takes_plain_talk() const { return shows(render_around(say("assistant", kWord)), kWord); }

  void probe_content(const std::string& role) {
    Json message = say(role);
    message["content"] = kWord;
    const bool takes_string = shows(render_around(message), kWord);
    // A template that prints the private field is dumping the list, not reading it.
    message["content"] = parse_probe(fmt::format(
        R"([{{"type": "text", "text": "{}", "private": "{}"}}, {{"type": "text", "text": "{}"}}])", kWord,
        kPrivateWord, kPartWord));
    const Prompt prompt = render_around(message);
    const bool reads_parts = shows(prompt, kWord) && !shows(prompt, kPrivateWord);
    dialect_.content_forms[role] = {.string = takes_string || !reads_parts,
                                    .parts = reads_parts && shows(prompt, kPartWord)};
  }

  void probe_instructions() {
    dialect_.takes_system = shows(render_around(say("system", kWord)), kWord) || !takes_plain_talk();
    dialect_.takes_developer = shows(render_around(say("developer", kWord)), kWord);
    dialect_.takes_late_system =
        shows(render({say("user"), say("assistant"), say("system", kWord), say("user")}), kWord);
    const Prompt both = render({say("system", kWord), say("system", kOtherWord), say("user")});
    dialect_.takes_several_systems = shows(both, kWord) && shows(both, kOtherWord);
  }

  void probe_tool_list() {
    dialect_.drops_tools = drops(render(Messages(1, say("user")), probe_tools()), kToolName) &&
                           !shows(render({say("system"), say("user")}, probe_tools()), kToolName);
    if (!render(Messages(1, say("user")), probe_tools())) return;
    const auto takes = [&](std::string_view patch) {
      Json tools = probe_tools();
      tools[0]["function"].merge_patch(parse_probe(patch));
      return render(Messages(1, say("user")), tools).has_value();
    };
    dialect_.takes_undescribed_tools = takes(R"({"description": null})");
    dialect_.takes_tools_without_properties =
        takes(R"({"parameters": null})") && takes(R"({"parameters": {"properties": null}})");
    dialect_.takes_any_default =
        takes(R"({"parameters": {"properties": {"place": {"enum": ["a"], "default": 1}}}})");
  }

  void probe_calls() {
    const int usual_nones = count_nones(render(Messages(1, say("user")), probe_tools()));
    const auto is_good = [&](const Prompt& prompt) {
      // Neither JSON encoded twice, nor Python's notation for a dict or for null.
      return shows(prompt, kOtherWord) && !shows(prompt, R"(\"place\":)") &&
             !shows(prompt, fmt::format("'place': '{}'", kOtherWord)) && count_nones(prompt) <= usual_nones;
    };
    std::set<CallContent> contents;
    bool takes_object = false;
    bool takes_string = false;
    bool ever_shown = false;
    bool ever_dropped = false;
    for (const CallContent content :
         {CallContent::empty, CallContent::null, CallContent::absent, CallContent::text}) {
      const Prompt of_object = render_exchange(call(false, content), say("tool"));
      const Prompt of_string = render_exchange(call(true, content), say("tool"));
      if (is_good(of_object) || is_good(of_string)) contents.insert(content);
      takes_object |= is_good(of_object);
      // Some paste a string where they would lay an object out in a notation of their own.
      takes_string |= is_good(of_string) && (!is_good(of_object) || of_string == of_object);
      ever_shown |= shows(of_object, kOtherWord) || shows(of_string, kOtherWord);
      ever_dropped |= drops(of_object, kOtherWord) || drops(of_string, kOtherWord);
    }
    dialect_.drops_tool_calls = ever_dropped && !ever_shown;
    if (contents.empty()) return;
    dialect_.call_contents = contents;
    dialect_.takes_object_arguments = takes_object;
    dialect_.takes_string_arguments = takes_string;
  }

  void probe_exchanges() {
    if (!render_exchange(usual_call(), say("tool"))) return;
    Json long_id = usual_call();
    long_id["tool_calls"][0]["id"] = "call_0123456789abcdef";
    dialect_.takes_any_call_id = render_exchange(long_id, say("tool")).has_value();

    Json two_calls = usual_call();
    two_calls["tool_calls"].push_back(Json(two_calls["tool_calls"][0]));
    two_calls["tool_calls"][1]["function"]["name"] = kWord;
    dialect_.takes_parallel_calls =
        dialect_.drops_tool_calls || shows(render_exchange(two_calls, say("tool")), kWord);

    const Json system = say("system", kWord);
    dialect_.drops_system_unless_user_is_last =
        shows(render_around(system), kWord) &&
        drops(render_exchange(usual_call(), say("tool"), Messages(1, system)), kWord);
  }

  void probe_reasoning_beside_text() {
    const auto render_reasoned = [&](Json message) {
      message["thinking"] = kWord;
      return render_exchange(message, say("tool"));
    };
    const Json with_text = call(!dialect_.takes_object_arguments, CallContent::text);
    dialect_.takes_reasoning_beside_text = !shows(render_reasoned(usual_call()), kWord) ||
                                           render_reasoned(with_text) ||
                                           !render_exchange(with_text, say("tool"));
  }

  void probe_results() {
    if (!takes_plain_talk()) return;
    Json result = say("tool", kWord);
    dialect_.takes_results = shows(render_around(result), kWord);
    result["tool_call_id"] = "call12345";
    dialect_.takes_lone_results = shows(render({say("user"), say("assistant"), result}), kWord);
    if (!dialect_.takes_results) {
      dialect_.drops_tool_calls = !shows(render({say("user"), usual_call(), say("user")}), kOtherWord);
    } else if (!dialect_.drops_tool_calls) {
      dialect_.takes_call_before_question =
          shows(render({usual_call(), result, say("user")}, probe_tools()), kOtherWord);
      result["tool_call_id"] = "call54321";
      dialect_.takes_results_of_other_calls = shows(render({say("user"), usual_call(), result}), kWord);
    }
  }

  void probe_turns() {
    if (!takes_plain_talk()) return;
    dialect_.takes_turns_in_any_order = render({say("user"), say("user")}).has_value();
    const Json system = say("system", kWord);
    dialect_.takes_no_question = shows(render(Messages(1, system), probe_tools()), kWord) ||
                                 !shows(render({system, say("user")}, probe_tools()), kWord);
    dialect_.takes_channel_headers =
        render_around(say("assistant", "<|channel|>final<|message|>")).has_value();
  }

  ProbeRenderer render_;
  ChatDialect dialect_;
};

}  // namespace

ChatDialect probe_dialect(const ProbeRenderer& render) {
  ChatDialect dialect = Prober(render, {}).probe();
  // A client may name any role, so those beyond the usual ones are probed when they come.
  const Prober prober(render, dialect);
  std::map<std::string, bool> known;
  for (const auto& [role, forms] : dialect.content_forms) known[role] = prober.drops_role(role);
  dialect.drops_role = [prober, known](const std::string& role) {
    const auto found = known.find(role);
    return found != known.end() ? found->second : prober.drops_role(role);
  };
  return dialect;
}

}  // namespace moraine
