#include "cli/command_line.h"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <span>
#include <stdexcept>

#include "base/json.h"
#include "base/log.h"
#include "cli/flag_values.h"
#include "cli/output.h"

namespace moraine::cli {

namespace {

// Ends the name of the hidden flag that gets the keys of a JSON flag.
constexpr const char* kKeySuffix = ".KEY";

// "b.c" and "1" give {"b": {"c": 1}}. A value that is not JSON is a string.
std::string nested_json(std::string keys, const std::string& value) {
  std::ranges::replace(keys, '-', '_');
  const size_t dot = keys.find('.');
  const std::string inner = dot != keys.npos      ? nested_json(keys.substr(dot + 1), value)
                            : Json::accept(value) ? value
                                                  : to_text(value);
  return fmt::format("{{{}: {}}}", to_text(keys.substr(0, dot)), inner);
}

}  // namespace

struct CommandLine::Parser {
  struct Flag {
    CLI::Option* option;
    std::string name;
    std::string section;
    bool has_effect = true;
  };

  CLI::App app;
  std::vector<std::string> arguments;
  std::string section = "Options";
  std::vector<Flag> flags;
  std::map<std::string, std::string> aliases;
  std::vector<std::function<void()>> checks;
  std::vector<std::string> ignored;

  static std::string long_name(const std::string& names) {
    const std::string name = names.substr(names.rfind(',') + 1);
    return name.substr(0, name.find(kKeySuffix));
  }

  // CLI11 would read vLLM's "-tp" as "-t -p", so such a name becomes an alias of the name after it.
  std::string without_alias(const std::string& names) {
    const size_t comma = names.find(',');
    if (names.starts_with("--") || comma <= 2) return names;
    return aliases[names.substr(0, comma)] = names.substr(comma + 1);
  }

  CLI::Option* add(const std::string& names, const std::string& value_name, const std::string& help,
                   Setter set) {
    const auto set_each = [flag = long_name(names), set = std::move(set)](const auto& values) {
      try {
        for (const std::string& value : values) set(value);
      } catch (const UsageError& error) {
        throw UsageError("{}: {}", flag, error.what());
      }
      return true;
    };
    return place(names, app.add_option(without_alias(names), CLI::callback_t(set_each), help))
        ->type_name(value_name);
  }

  CLI::Option* place(const std::string& names, CLI::Option* option) {
    flags.push_back({option, long_name(names), section});
    return option->group(option->get_description().empty() ? "" : section);
  }

  std::vector<Flag*> select(const Names& names) {
    std::vector<Flag*> selected;
    for (const std::string_view name : names) {
      const size_t before = selected.size();
      for (Flag& flag : flags) {
        if (name == flag.name || name == flag.section) selected.push_back(&flag);
      }
      if (selected.size() == before) throw std::logic_error(fmt::format("no flag or section is {}", name));
    }
    return selected;
  }

  std::string usual_spelling(std::string name) const {
    std::ranges::replace(name, '_', '-');
    const auto alias = aliases.find(name);
    return alias == aliases.end() ? name : alias->second;
  }

  const CLI::Option* find(const std::string& name) const {
    return name.starts_with('-') ? app.get_option_no_throw(name) : nullptr;
  }

  // Takes the next argument, and gives it as CLI11 should see it. Anything but a known flag stays as it is:
  // it may be a value.
  std::vector<std::string> respell(std::span<const std::string>& rest) const {
    const auto take = [&rest] { return std::exchange(rest, rest.subspan(1)).front(); };
    const std::string argument = take();
    const size_t equals = argument.find('=');
    const bool has_value = equals != argument.npos;
    const std::string name = usual_spelling(argument.substr(0, equals));

    if (const CLI::Option* option = find(name)) {
      if (!has_value) return {name};
      if (option->get_expected_max() == 0) return {name + argument.substr(equals)};
      return {name, argument.substr(equals + 1)};
    }
    const size_t dot = name.find('.');
    const std::string key_flag = usual_spelling(name.substr(0, dot)) + kKeySuffix;
    if (dot == name.npos || find(key_flag) == nullptr) return {argument};
    if (!has_value && rest.empty()) throw UsageError("{} needs a value", argument);
    return {key_flag, nested_json(name.substr(dot + 1), has_value ? argument.substr(equals + 1) : take())};
  }
};

CommandLine::CommandLine(const std::string& command, const std::string& summary,
                         std::vector<std::string> arguments)
    : parser_(std::make_unique<Parser>()) {
  parser_->app.name("moraine " + command)->description(summary)->get_formatter()->column_width(40);
  parser_->arguments = std::move(arguments);
}

CommandLine::~CommandLine() = default;

void CommandLine::section(std::string title) { parser_->section = std::move(title); }

void CommandLine::alias(std::string name, std::string flag) {
  parser_->aliases[std::move(name)] = std::move(flag);
}

void CommandLine::toggle(const std::string& names, const std::string& help, std::function<void()> set) {
  parser_->place(names, parser_->app.add_flag_callback(parser_->without_alias(names), std::move(set), help));
}

void CommandLine::value(const std::string& names, const std::string& value_name, const std::string& help,
                        Setter set) {
  parser_->add(names, value_name, help, std::move(set))->take_last();
}

void CommandLine::values(const std::string& names, const std::string& value_name, const std::string& help,
                         Setter add) {
  parser_->add(names, value_name, help, std::move(add))->expected(1, -1)->allow_extra_args()->take_all();
}

void CommandLine::json(const std::string& names, const std::string& help, const Setter& set) {
  value(names, "JSON", help, set);
  parser_->add(Parser::long_name(names) + kKeySuffix, "", "", set)->take_all();
}

void CommandLine::positional(const std::string& name, const std::string& help, std::string& target) {
  const CLI::callback_t set = [&target](const CLI::results_t& values) {
    target = values.front();
    return true;
  };
  parser_->app.add_option(name, set, help);
}

void CommandLine::add(const std::string& names, const std::string& help, bool& target) {
  toggle(names, help, [&target] { target = true; });
}

void CommandLine::add(const std::string& names, const std::string& help, std::filesystem::path& target) {
  value(names, "FILE", help, [&target](const std::string& text) { target = text; });
}

void CommandLine::add(const std::string& names, const std::string& value_name, const std::string& help,
                      std::string& target) {
  value(names, value_name, target.empty() ? help : fmt::format("{} ({})", help, target),
        [&target](const std::string& text) { target = text; });
}

void CommandLine::add(const std::string& names, const std::string& help, int& target, int min) {
  value(names, "N", fmt::format("{} ({})", help, target),
        [&target, min](const std::string& text) { target = parse_integer(text, min); });
}

void CommandLine::add(const std::string& names, const std::string& help, std::optional<int>& target,
                      int min) {
  value(names, "N", help, [&target, min](const std::string& text) { target = parse_integer(text, min); });
}

void CommandLine::check(std::function<void()> check) { parser_->checks.push_back(std::move(check)); }

void CommandLine::ignore(std::string what) {
  if (std::ranges::count(parser_->ignored, what) == 0) parser_->ignored.push_back(std::move(what));
}

void CommandLine::without_effect(const Names& names, const Names& except) {
  for (Parser::Flag* flag : parser_->select(names)) {
    if (std::ranges::count(except, flag->name) > 0) continue;
    flag->has_effect = false;
    flag->option->group("");
  }
}

CommandLine::Values CommandLine::given(const Names& names) const {
  Values values;
  for (const Parser::Flag* flag : parser_->select(names)) {
    for (const std::string& word : flag->option->results()) {
      values[flag->name] += (values[flag->name].empty() ? "" : " ") + word;
    }
  }
  return values;
}

void CommandLine::parse() {
  std::vector<std::string> arguments;
  for (std::span<const std::string> rest = parser_->arguments; !rest.empty();) {
    std::ranges::move(parser_->respell(rest), std::back_inserter(arguments));
  }
  std::ranges::reverse(arguments);  // as CLI11 wants them
  try {
    parser_->app.parse(std::move(arguments));
  } catch (const CLI::CallForHelp&) {
    print(parser_->app.help());
    throw HelpShown();
  } catch (const CLI::ExtrasError&) {
    throw UsageError("unknown flag or argument: {}", fmt::join(parser_->app.remaining(), " "));
  } catch (const CLI::ParseError& error) {
    throw UsageError("{}", error.what());
  }
  for (const auto& check : parser_->checks) check();
  for (const Parser::Flag& flag : parser_->flags) {
    if (!flag.has_effect && !flag.option->empty()) ignore(flag.name);
  }
  if (!parser_->ignored.empty()) {
    log_warning("Ignored, having no effect here: {}", fmt::join(parser_->ignored, ", "));
  }
}

}  // namespace moraine::cli
