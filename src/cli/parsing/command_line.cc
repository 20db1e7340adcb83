#include "cli/parsing/command_line.h"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <stdexcept>
#include <utility>

#include "base/log.h"
#include "cli/output.h"
#include "cli/parsing/flag_values.h"

namespace moraine::cli {

namespace {

// As CLI11 takes them, which cannot misread these.
std::vector<std::string> flatten(const Arguments& arguments) {
  std::vector<std::string> all;
  for (const auto& use : arguments.words) all.insert(all.end(), use.begin(), use.end());
  all.emplace_back("--");
  all.insert(all.end(), arguments.positionals.begin(), arguments.positionals.end());
  std::ranges::reverse(all);
  return all;
}

}  // namespace

struct CommandLine::Parser {
  struct Flag {
    CLI::Option* option;
    std::string name;
    std::string section;
    bool has_effect = true;
    bool is_list = false;
    bool is_shared = false;  // among several models
  };

  CLI::App app;
  std::vector<std::string> typed;
  std::optional<Arguments> arguments;  // if they are read before parse()
  CommandSyntax syntax{.find_flag = std::bind_front(&Parser::find_flag, this), .flag_names = {"--help"}};
  std::string section = "Options";
  std::vector<Flag> flags;
  std::vector<std::function<void()>> checks;
  std::vector<std::string> ignored;
  Problems problems;

  // CLI11 would read vLLM's "-tp" as "-t -p", so such a name becomes an alias of the name after it.
  std::string without_alias(const std::string& names) {
    const size_t comma = names.find(',');
    if (names.starts_with("--") || comma <= 2) return names;
    return syntax.aliases[names.substr(0, comma)] = names.substr(comma + 1);
  }

  CLI::Option* add(const std::string& names, const std::string& value_name, const std::string& help,
                   Setter set) {
    const auto set_each = [this, flag = long_name(names), set = std::move(set)](const auto& values) {
      for (const std::string& value : values) problems.attempt(flag + ": ", [&] { set(value); });
      return true;
    };
    return place(names, app.add_option(without_alias(names), CLI::callback_t(set_each), help))
        ->type_name(value_name);
  }

  CLI::Option* place(const std::string& names, CLI::Option* option) {
    flags.push_back({option, long_name(names), section});
    syntax.flag_names.push_back(flags.back().name);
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

  std::optional<FlagSyntax> find_flag(const std::string& name) const {
    const CLI::Option* option = name.starts_with('-') ? app.get_option_no_throw(name) : nullptr;
    if (option == nullptr) return std::nullopt;
    const auto flag = std::ranges::find(flags, option, &Flag::option);
    if (flag == flags.end()) return FlagSyntax{.is_toggle = true};  // --help
    return FlagSyntax{option->get_expected_max() == 0, flag->is_list, flag->is_shared};
  }

  Division divide(const std::vector<Arguments>& readings) const {
    Division division;
    for (const Arguments& reading : readings) {
      Words own;
      division.shared.clear();
      for (const std::vector<std::string>& use : reading.words) {
        const std::optional<FlagSyntax> flag = find_flag(use.front().substr(0, use.front().find('=')));
        (flag && flag->is_shared ? division.shared : own).push_back(use);
      }
      if (reading.positionals.empty()) division.models.push_back(own);
      for (const std::string& model : reading.positionals) {
        division.models.emplace_back(own).push_back({"--model", model});
      }
    }
    return division;
  }
};

CommandLine::CommandLine(const std::string& command, const std::string& summary,
                         std::vector<std::string> arguments)
    : parser_(std::make_unique<Parser>()) {
  parser_->app.name("moraine " + command)->description(summary)->get_formatter()->column_width(40);
  parser_->typed = std::move(arguments);
}

CommandLine::CommandLine(const Words& words) : CommandLine("", "", {}) {
  parser_->arguments = Arguments{words};
}

CommandLine::~CommandLine() = default;

void CommandLine::section(std::string title) { parser_->section = std::move(title); }

void CommandLine::alias(std::string name, std::string flag) {
  parser_->syntax.aliases[std::move(name)] = std::move(flag);
}

bool CommandLine::declares(const std::string& name) const { return parser_->find_flag(name).has_value(); }

void CommandLine::toggle(const std::string& names, const std::string& help, std::function<void()> set) {
  parser_->place(names, parser_->app.add_flag_callback(parser_->without_alias(names), std::move(set), help));
}

void CommandLine::value(const std::string& names, const std::string& value_name, const std::string& help,
                        Setter set) {
  parser_->add(names, value_name, help, std::move(set))->take_last();
}

void CommandLine::values(const std::string& names, const std::string& value_name, const std::string& help,
                         Setter add) {
  parser_->add(names, value_name + " ...", help, std::move(add))->take_all();
  parser_->flags.back().is_list = true;
}

void CommandLine::json(const std::string& names, const std::string& help, const Setter& set) {
  value(names, "JSON", help, set);
  parser_->add(long_name(names) + kKeySuffix, "", "", set)->take_all();
}

void CommandLine::flag_file(const std::string& name, const std::string& help) {
  value(name, "FILE", help, [](const std::string& /*path*/) {});
  parser_->syntax.file_flag = name;
}

void CommandLine::positional(const std::string& name, const std::string& help, std::string& target) {
  const CLI::callback_t set = [&target](const CLI::results_t& values) {
    target = values.front();
    return true;
  };
  parser_->app.add_option(name, set, help);
  ++parser_->syntax.num_positionals;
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

void CommandLine::refuse(std::string_view what, std::string_view feature, std::string_view way_out) {
  parser_->problems.add_failure(
      fmt::format("{} asks for {}, which is not supported; {}", what, feature, way_out));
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

CommandLine::Division CommandLine::divide_by_model(const Names& shared) {
  parser_->syntax.takes_several_models = true;
  for (Parser::Flag* flag : parser_->select(shared)) flag->is_shared = true;
  std::vector<Arguments> readings = read_arguments(parser_->syntax, parser_->typed, parser_->problems);
  Arguments& first = readings.front();
  const auto has = [&first](std::string_view name) {
    return std::ranges::any_of(first.words, [name](const auto& use) { return use.front() == name; });
  };
  if ((readings.size() == 1 && first.positionals.size() <= 1) || has("--help") || has("-h")) {
    first.positionals.resize(std::min<size_t>(first.positionals.size(), 1));
    parser_->arguments = first;
    return {};
  }
  if (!first.positionals.empty() && has("--model")) {
    parser_->problems.add_misuse("--model: the models are already given, by arguments without a flag");
  }
  parser_->problems.throw_if_any();
  return parser_->divide(readings);
}

void CommandLine::parse() { warn_of_ignored(parse_without_warning()); }

std::vector<std::string> CommandLine::parse_without_warning() {
  if (!parser_->arguments) {
    parser_->arguments = read_arguments(parser_->syntax, parser_->typed, parser_->problems).front();
  }
  try {
    parser_->app.parse(flatten(*parser_->arguments));
  } catch (const CLI::CallForHelp&) {
    print(parser_->app.help());
    throw HelpShown();
  } catch (const CLI::ParseError& error) {
    parser_->problems.add_misuse(error.what());
    parser_->problems.throw_if_any();
  }
  for (const auto& check : parser_->checks) parser_->problems.attempt("", check);
  parser_->problems.throw_if_any();
  for (const Parser::Flag& flag : parser_->flags) {
    if (!flag.has_effect && !flag.option->empty()) ignore(flag.name);
  }
  return parser_->ignored;
}

void warn_of_ignored(const std::vector<std::string>& ignored) {
  if (!ignored.empty()) log_warning("Ignored, having no effect here: {}", fmt::join(ignored, ", "));
}

}  // namespace moraine::cli
