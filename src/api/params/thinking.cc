#include "api/params/thinking.h"

#include "base/json.h"

namespace moraine {
namespace {

// One thing that several fields may say.
template <typename T>
struct Agreed {
  void add(const Fields& holder, std::string_view key, std::optional<T> more) {
    if (!more) return;
    if (value && value != more) {
      holder.reject(key, fmt::format(R"(contradicts "{}"; send one of them)", field));
    }
    value = std::move(more);
    field = holder.path_of(key);
  }

  std::optional<T> value;
  std::string field;
};

bool is_no_effort(const Json& effort) { return effort == "none" || effort == "off" || effort == "no_think"; }

bool turns_off(std::string_view variable, const Json& value) {
  return (variable == "reasoning_effort" && is_no_effort(value)) ||
         (variable == "thinking_budget" && value == 0);
}

// What some variables of a template say, unless they disagree.
Agreed<bool> switch_in(const Fields& variables) {
  Agreed<bool> is_on;
  for (const std::string_view key : {"reasoning_effort", "thinking_budget"}) {
    if (variables.has(key) && turns_off(key, *variables.find(key))) is_on = {false, variables.path_of(key)};
  }
  for (const char* key : {"thinking", "enable_thinking"}) {
    if (!variables.has(key) || !variables.find(key)->is_boolean()) continue;
    if (is_on.value == !*variables.boolean(key)) return {};
    is_on = {variables.boolean(key), variables.path_of(key)};
  }
  return is_on;
}

class ThinkingReader {
 public:
  explicit ThinkingReader(const Fields& request) {
    for (const char* key : {"thinking", "reasoning", "think"}) read_any(request, key);
    is_on_.add(request, "enable_thinking", request.boolean("enable_thinking"));
    read_effort(request, "reasoning_effort");
    // Anthropic's effort is that of the whole answer, and turns nothing on.
    implies_on_ = effort_ != nullptr;
    if (const std::optional<Fields> config = request.object("output_config")) read_effort(*config, "effort");
    for (const char* key : {"thinking_token_budget", "thinking_budget_tokens", "thinking_budget",
                            "reasoning_budget_tokens", "reasoning_budget"}) {
      read_budget(request, key);
    }
    is_shown_.add(request, "include_reasoning", request.boolean("include_reasoning"));
    if (const std::optional<Fields> variables = request.object("chat_template_kwargs")) {
      if (Agreed<bool> own = switch_in(*variables); own.value) is_on_ = std::move(own);
    }
  }

  Thinking settle(const std::optional<Config>& defaults) && {
    if (!is_on_.value && budget_.value == 0) is_on_ = {false, budget_.field};
    if (!is_on_.value && implies_on_) is_on_.value = true;
    if (!is_on_.value && defaults) is_on_.value = switch_in(Fields(defaults->json())).value;
    if (is_on_.value == false) budget_ = {0, is_on_.field};
    return {is_on_.value, effort_, budget_.value, std::move(budget_.field),
            is_shown_.value == false ? is_shown_.field : ""};
  }

 private:
  // A switch, an effort, or an object.
  void read_any(const Fields& request, std::string_view key) {
    const Json* value = request.find(key);
    if (value == nullptr) return;
    if (value->is_boolean()) return is_on_.add(request, key, request.boolean(key));
    if (value->is_string()) return read_effort(request, key);

    const Fields options = request.required_object(key);
    if (key == "thinking") read_type(options);
    for (const char* name : {"enabled", "enable"}) is_on_.add(options, name, options.boolean(name));
    for (const char* name : {"effort", "reasoning_effort"}) read_effort(options, name);
    for (const char* name : {"budget_tokens", "max_tokens"}) read_budget(options, name);
    if (options.string("display") == "omitted") is_shown_.add(options, "display", false);
    if (options.boolean("exclude").value_or(false)) is_shown_.add(options, "exclude", false);
  }

  void read_type(const Fields& thinking) {
    const std::optional<std::string> type = thinking.string("type");
    if (!type) return;
    if (type != "enabled" && type != "adaptive" && type != "between_tools" && type != "disabled") {
      thinking.reject("type", R"("enabled", "adaptive", "between_tools" or "disabled")", *type);
    }
    is_on_.add(thinking, "type", type != "disabled");
  }

  void read_effort(const Fields& holder, std::string_view key) {
    const Json* effort = holder.find(key);
    if (effort == nullptr) return;
    if (!effort->is_string() && !effort->is_number()) holder.reject(key, "a string or a number", *effort);
    if (is_no_effort(*effort)) return is_on_.add(holder, key, false);
    efforts_.add(holder, key, to_text(*effort));
    effort_ = effort;
  }

  void read_budget(const Fields& holder, std::string_view key) {
    if (const std::optional<int> budget = holder.integer(key, -1); budget != -1) {
      budget_.add(holder, key, budget);
    }
  }

  Agreed<bool> is_on_;
  Agreed<std::string> efforts_;
  Agreed<int> budget_;
  Agreed<bool> is_shown_;
  const Json* effort_ = nullptr;
  bool implies_on_ = false;
};

}  // namespace

Thinking read_thinking(const ServedModel& model, const Fields& request) {
  return ThinkingReader(request).settle(model.options().default_chat_template_kwargs);
}

Json default_variables(const ServedModel& model, const Fields& request) {
  const Thinking thinking = read_thinking(model, request);
  const ShownFormats& formats = model.chat_template().formats(request.find("tools"));
  Json variables = thinking.is_on ? thinking_variables(*thinking.is_on) : Json::object();
  if (thinking.budget) variables["thinking_budget"] = *thinking.budget;
  if (thinking.effort != nullptr) {
    variables["reasoning_effort"] = *thinking.effort;
  } else if (thinking.is_on == false && !formats.no_effort.empty()) {
    variables["reasoning_effort"] = formats.no_effort;
  }
  if (const std::optional<Config>& defaults = model.options().default_chat_template_kwargs) {
    for (const auto& [key, value] : defaults->json().items()) {
      if (thinking.is_on != true || !turns_off(key, value)) variables.emplace(key, Json(value));
    }
  }
  return variables;
}

void reject_unread_reasoning(const Fields& request, std::string_view field) {
  request.reject(field,
                 "cannot be enforced, as no parser reads this model's reasoning; leave it out, or name one "
                 "with --reasoning-parser");
}

}  // namespace moraine
