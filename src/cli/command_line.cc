#include "cli/command_line.h"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <map>

#include "base/log.h"
#include "cli/output.h"

namespace moraine::cli {

int64_t parse_integer(std::string_view text, int64_t min, int64_t max) {
  constexpr std::string_view kSuffixes = "kmgt";
  std::string_view digits = text;
  long double scale = 1;  // long, to hold every integer of 64 bits
  if (const size_t power = text.empty() ? kSuffixes.npos : kSuffixes.find(std::tolower(text.back()));
      power != kSuffixes.npos) {
    scale = std::pow(std::isupper(text.back()) != 0 ? 1024.0L : 1000.0L, power + 1);
    digits.remove_suffix(1);
  }
  long double number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number, std::chars_format::fixed);
  const bool is_whole = scale > 1 || number == std::floor(number);
  number = std::round(number * scale);
  const bool in_range = number >= min && number <= max;  // which NaN is not
  if (error != std::errc() || end != digits.end() || !is_whole || !in_range) {
    throw UsageError("expected an integer from {} to {}, not \"{}\"", min, max, text);
  }
  return static_cast<int64_t>(number);
}

double parse_number(std::string_view text, double min) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || !std::isfinite(number) || number < min) {
    throw UsageError("expected a number of at least {}, not \"{}\"", min, text);
  }
  return number;
}

struct CommandLine::Parser {
  CLI::App app;
  std::vector<std::string> arguments;
  std::string section = "Options";
  std::map<std::string, std::string> aliases;
  std::vector<std::function<void()>> checks;
  std::vector<std::string> ignored;

  // CLI11 would read vLLM's "-tp" as "-t -p", so such a name becomes an alias of the name after it.
  std::string without_alias(const std::string& names) {
    const size_t comma = names.find(',');
    if (names.starts_with("--") || comma <= 2) return names;
    return aliases[names.substr(0, comma)] = names.substr(comma + 1);
  }

  CLI::Option* add(const std::string& names, const std::string& value_name, const std::string& help,
                   Setter set) {
    const auto set_each = [flag = names.substr(names.rfind(',') + 1),
                           set = std::move(set)](const auto& values) {
      try {
        for (const std::string& value : values) set(value);
      } catch (const UsageError& error) {
        throw UsageError("{}: {}", flag, error.what());
      }
      return true;
    };
    return place(app.add_option(without_alias(names), CLI::callback_t(set_each), help))
        ->type_name(value_name);
  }

  CLI::Option* place(CLI::Option* option) const {
    return option->group(option->get_description().empty() ? "" : section);
  }

  // Appends the argument as CLI11 should see it. Anything but a known flag stays as it is: it may be a value.
  void respell(const std::string& argument, std::vector<std::string>& respelled) const {
    const size_t equals = argument.find('=');
    std::string name = argument.substr(0, equals);
    std::ranges::replace(name, '_', '-');
    if (const auto alias = aliases.find(name); alias != aliases.end()) name = alias->second;

    const CLI::Option* option = name.starts_with('-') ? app.get_option_no_throw(name) : nullptr;
    if (option == nullptr) {
      respelled.push_back(argument);
    } else if (equals == std::string::npos) {
      respelled.push_back(name);
    } else if (option->get_expected_max() == 0) {
      respelled.push_back(name + argument.substr(equals));
    } else {
      respelled.push_back(name);
      respelled.push_back(argument.substr(equals + 1));
    }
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
  parser_->place(parser_->app.add_flag_callback(parser_->without_alias(names), std::move(set), help));
}

void CommandLine::value(const std::string& names, const std::string& value_name, const std::string& help,
                        Setter set) {
  parser_->add(names, value_name, help, std::move(set))->take_last();
}

void CommandLine::values(const std::string& names, const std::string& value_name, const std::string& help,
                         Setter add) {
  parser_->add(names, value_name, help, std::move(add))->expected(1, -1)->allow_extra_args()->take_all();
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

void CommandLine::ignore(std::string what) { parser_->ignored.push_back(std::move(what)); }

void CommandLine::parse() {
  std::vector<std::string> arguments;
  for (const std::string& argument : parser_->arguments) parser_->respell(argument, arguments);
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
  if (!parser_->ignored.empty()) {
    log_warning("Ignored, having no effect here: {}", fmt::join(parser_->ignored, ", "));
  }
}

}  // namespace moraine::cli
