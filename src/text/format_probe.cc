#include "text/format_probe.h"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.h"
#include "base/json.h"
#include "text/output/harmony.h"
#include "text/output_parser.h"

namespace moraine {
namespace {

// Words that no template prints of its own accord.
constexpr std::string_view kQuestion = "quoll31";
constexpr std::string_view kThought = "potoroo58";
constexpr std::string_view kAnswer = "bettong76";
constexpr std::string_view kArgument = "wallaroo24";
constexpr std::string_view kFunction = "find_possum";

constexpr size_t kMaxTagBytes = 64;

// Those of OpenAI, Anthropic and Codex.
constexpr auto kEfforts = std::to_array<std::string_view>(
    {"minimal", "low", "medium", "high", "xhigh", "max", "ultra", "persistent"});

bool holds(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

// These two are empty if there is no such word.
std::string_view before_word(std::string_view text, std::string_view word) {
  return holds(text, word) ? trim_end(text.substr(0, text.find(word))) : "";
}

std::string_view after_word(std::string_view text, std::string_view word) {
  return holds(text, word) ? trim_start(text.substr(text.find(word) + word.size())) : "";
}

template <typename Format>
const Format* first_of(const std::vector<Format>& formats, const auto& fits) {
  const auto found = std::ranges::find_if(formats, fits);
  return found == formats.end() ? nullptr : &*found;
}

bool is_tag(std::string_view text) {
  return text.size() > 2 && text.size() <= kMaxTagBytes && text.rfind('<') == 0 &&
         text.find('>') == text.size() - 1;
}

std::shared_ptr<const ReasoningFormat> reasoning_between(std::string_view open, std::string_view close) {
  struct Owner {
    std::string open;
    std::string close;
    ReasoningFormat format;
  };
  const auto owner = std::make_shared<Owner>(Owner{std::string(open), std::string(close)});
  owner->format = {.open = owner->open, .close = owner->close};
  return {owner, &owner->format};
}

class FormatProber {
 public:
  FormatProber(const VariableRenderer& render, const ChatDialect& dialect, std::string_view source)
      : render_(render), dialect_(dialect), source_(source) {}

  ShownFormats probe() && {
    probe_switches();
    probe_efforts();
    probe_reasoning();
    probe_call_format();
    return std::move(shown_);
  }

 private:
  static Json turn(std::string_view role, std::string_view text) {
    return {{"role", role}, {"content", text}};
  }

  // The prompt for a question and these messages after it, or nothing if the template refuses them.
  std::string render(Json::array_t messages, const Json& variables = {}, const Json& tools = {}) const {
    messages.insert(messages.begin(), turn("user", kQuestion));
    try {
      return render_(translate_messages(messages, dialect_), tools, variables);
    } catch (const Error&) {
      return "";
    }
  }

  // The same, from the end of the question on.
  std::string render_answer(const Json::array_t& messages, const Json& variables = {},
                            const Json& tools = {}) const {
    return std::string(after_word(render(messages, variables, tools), kQuestion));
  }

  std::string render_with_tools(const Json::array_t& messages, const Json& variables = {}) const {
    const std::string text = render_answer(messages, variables, tools_);
    return text.empty() ? render_answer(messages, variables) : text;
  }

  int num_calls() const { return dialect_.takes_parallel_calls ? 2 : 1; }

  // Kimi's templates write the id in the place of the name.
  Json::array_t exchange() const {
    Json::array_t messages(1, Json{{"role", "assistant"}});
    for (int i = 0; i < num_calls(); ++i) {
      const std::string id = fmt::format("functions.{}:{}", kFunction, i);
      messages[0]["tool_calls"].push_back(
          {{"id", id}, {"type", "function"}, {"function", {{"name", kFunction}, {"arguments", arguments_}}}});
      messages.push_back(
          {{"role", "tool"}, {"tool_call_id", id}, {"name", kFunction}, {"content", "Found."}});
    }
    return messages;
  }

  void probe_switches() {
    shown_.has_thinking_switch =
        render({}, thinking_variables(true)) != render({}, thinking_variables(false));
    for (const char* effort : {"no_think", "none"}) {
      Json variables = thinking_variables(false);
      variables["reasoning_effort"] = effort;
      if (!render({}, variables).empty()) shown_.no_effort = effort;
    }
  }

  void probe_efforts() {
    for (const std::string_view effort : kEfforts) {
      Json variables = thinking_variables(true);
      variables["reasoning_effort"] = effort;
      if (!render({}, variables).empty()) shown_.efforts.push_back(effort);
    }
  }

  bool reads_effort() const {
    return render({}, {{"reasoning_effort", "low"}}) != render({}, {{"reasoning_effort", "high"}});
  }

  // Some templates keep reasoning only before a call.
  std::string render_reasoning() const {
    for (Json::array_t messages : {Json::array_t(1, turn("assistant", kAnswer)), exchange()}) {
      messages[0]["reasoning"] = kThought;
      std::string text = render_with_tools(messages, thinking_variables(true));
      if (holds(text, kThought)) return text;
    }
    return "";
  }

  void probe_reasoning() {
    const std::string text = render_reasoning();
    const std::string opening = render_answer({}, thinking_variables(true));
    const ReasoningFormat*& format = shown_.output.reasoning;
    if (opening.ends_with(harmony::kAssistant) && holds(source_, harmony::kChannel)) {
      format = first_of(reasoning_formats(), [](const ReasoningFormat& one) { return one.is_harmony; });
      shown_.efforts = {"low", "medium", "high"};  // all that it knows; its template prints any word
      shown_.no_effort = shown_.efforts.front();
      return;
    }
    format = first_of(reasoning_formats(), [&](const ReasoningFormat& one) {
      return after_word(text, kThought).starts_with(one.close) || trim_end(opening).ends_with(one.open);
    });
    if (format == nullptr) format = (shown_.own_reasoning = own_markers(text)).get();
    if (format == nullptr) {
      format = first_of(reasoning_formats(),
                        [&](const ReasoningFormat& one) { return holds(source_, one.close); });
    }
    shown_.has_unread_reasoning =
        format == nullptr && (!text.empty() || shown_.has_thinking_switch || reads_effort());
  }

  // The tag before the reasoning, and the only one between that and the answer.
  std::shared_ptr<const ReasoningFormat> own_markers(std::string_view text) const {
    std::string_view open = before_word(text, kThought);
    open.remove_prefix(std::min(open.rfind('<'), open.size()));
    const std::string_view close = before_word(after_word(text, kThought), kAnswer);
    if (!is_tag(open) || !is_tag(close) || open == close) return nullptr;
    // A tag that also stands alone before an answer opens the turn, and not its reasoning.
    const std::string plain = render_answer(Json::array_t(1, turn("assistant", kAnswer)));
    return before_word(plain, kAnswer).ends_with(open) ? nullptr : reasoning_between(open, close);
  }

  void probe_call_format() {
    const std::string text = render_with_tools(exchange());
    const bool shows_calls = holds(text, kArgument);
    const size_t begin = start_of_calls(text);
    // A parser forgives slips, so it reads some spellings that are not the one which it forces.
    const auto first_with_clues_in = [&](std::string_view where) {
      return first_of(tool_formats(), [&](const ToolFormat& format) {
        return std::ranges::all_of(format.clues, [&](std::string_view clue) { return holds(where, clue); }) &&
               (!shows_calls || reads_back(format, text, begin));
      });
    };
    if (shows_calls) shown_.output.tools = first_with_clues_in(std::string_view(text).substr(begin));
    if (shown_.output.tools == nullptr) shown_.output.tools = first_with_clues_in(source_);
    shown_.has_unread_calls = shown_.output.tools == nullptr && (shows_calls || !dialect_.drops_tools);
  }

  // Where the turn parts from one that has only text, which may be inside a tag.
  size_t start_of_calls(std::string_view text) const {
    const std::string plain = render_with_tools(Json::array_t(1, turn("assistant", kAnswer)));
    const std::string_view shared(text.begin(), std::ranges::mismatch(text, plain).in1);
    if (shown_.output.is_harmony()) return std::min(shared.rfind(harmony::kStart), shared.size());
    if (shared.size() >= before_word(plain, kAnswer).size()) return shared.size();
    const size_t bracket = shared.find_last_of("<>[]");
    return bracket != std::string_view::npos && holds("<[", shared.substr(bracket, 1)) ? bracket
                                                                                       : shared.size();
  }

  // Whether the turn is the calls, with nothing before or between them.
  bool reads_back(const ToolFormat& format, std::string_view text, size_t begin) const {
    const ReasoningFormat* reasoning = shown_.output.reasoning;
    OutputParser parser(
        {{&format, reasoning}, output_start(reasoning, text.substr(0, begin), ""), DeclaredTools(tools_)});
    MessageParts parts = parser.push(text.substr(begin));
    for (MessagePart& part : parser.finish(false)) append_part(parts, std::move(part));
    const auto is_the_call = [&](const MessagePart& part) {
      return part.name == kFunction && is_json_object(part.text) &&
             parse_json(part.text, "a probe") == arguments_;
    };
    return std::ssize(parts) >= num_calls() &&
           std::all_of(parts.begin(), parts.begin() + num_calls(), is_the_call);
  }

  const VariableRenderer& render_;
  const ChatDialect& dialect_;
  std::string_view source_;
  const Json arguments_ = {{"count", 7}, {"place", kArgument}};
  const Json tools_ = parse_json(
      fmt::format(
          R"([{{"type": "function", "function": {{"name": "{}", "description": "Finds it.", "parameters":
          {{"type": "object", "required": ["count", "place"], "properties": {{
            "count": {{"type": "integer", "description": "How many."}},
            "place": {{"type": "string", "description": "Where."}}}}}}}}}}])",
          kFunction),
      "a probe");
  ShownFormats shown_;
};

}  // namespace

std::string_view ShownFormats::nearest_effort(std::string_view effort) const {
  const auto rank = [](std::string_view level) {
    return std::ranges::find(kEfforts, level) - kEfforts.begin();
  };
  if (efforts.empty() || rank(effort) == std::ssize(kEfforts)) return effort;
  return std::ranges::min(std::views::reverse(efforts), {},
                          [&](std::string_view level) { return std::abs(rank(level) - rank(effort)); });
}

// Qwen's and GLM's templates read the first, and DeepSeek's and Granite's the second.
Json thinking_variables(bool thinks) {
  Json variables = {{"enable_thinking", thinks}, {"thinking", thinks}};
  if (!thinks) variables["thinking_budget"] = 0;  // Seed's
  return variables;
}

ShownFormats probe_formats(const VariableRenderer& render, const ChatDialect& dialect,
                           std::string_view source) {
  return FormatProber(render, dialect, source).probe();
}

}  // namespace moraine
