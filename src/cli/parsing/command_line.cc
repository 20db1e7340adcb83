#include "cli/parsing/command_line.h"

#include <fmt/format.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <climits>
#include <ranges>
#include <set>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "base/json.h"
#include "base/log.h"
#include "cli/output.h"
#include "cli/parsing/flag_file.h"
#include "cli/parsing/flag_values.h"
#include "cli/parsing/spelling.h"

namespace moraine::cli {

namespace {

// Ends the name of the hidden flag that gets the keys of a JSON flag.
constexpr const char* kKeySuffix = ".KEY";

std::string json_list(const std::string& words) {
  Json list = Json::array();
  std::istringstream stream(words);
  for (std::string word; std::getline(stream, word, ',');) list.push_back(word);
  return to_text(list);
}

// "b.c" and "1" give {"b": {"c": 1}}. A value that is not JSON is a string, or after "b.c+" a list of them.
std::string nested_json(std::string keys, const std::string& value) {
  if (keys.ends_with('+')) return nested_json(keys.substr(0, keys.size() - 1), json_list(value));
  std::ranges::replace(keys, '-', '_');
  const size_t dot = keys.find('.');
  const std::string inner = dot != keys.npos      ? nested_json(keys.substr(dot + 1), value)
                            : Json::accept(value) ? value
                                                  : to_text(value);
  return fmt::format("{{{}: {}}}", to_text(keys.substr(0, dot)), inner);
}

std::string opposite_of(const std::string& name) {
  return name.starts_with("--no-") ? "--" + name.substr(5) : "--no-" + name.substr(2);
}

bool is_toggle(const CLI::Option* option) { return option != nullptr && option->get_expected_max() == 0; }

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
  std::vector<std::string> arguments;
  std::string section = "Options";
  std::vector<Flag> flags;
  std::map<std::string, std::string> aliases;
  std::vector<std::function<void()>> checks;
  std::vector<std::string> ignored;
  size_t num_positionals = 0;
  std::string file_flag;
  bool takes_several_models = false;
  std::optional<std::vector<std::string>> respelled;
  std::vector<std::string> problems;
  bool is_misused = false;  // as against asking only for what is missing

  void complain(std::string problem) {
    if (std::ranges::count(problems, problem) == 0) problems.push_back(std::move(problem));
    is_misused = true;
  }

  // Notes what `step` throws, so that the other flags are looked at too.
  void attempt(const std::string& subject, const std::function<void()>& step) {
    try {
      step();
    } catch (const UsageError& error) {
      complain(subject + error.what());
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  }

  void throw_problems() const {
    if (problems.empty()) return;
    std::string text = problems.front();
    if (problems.size() > 1) {
      text = fmt::format("the command line has {} problems:", problems.size());
      for (size_t i = 0; i < problems.size(); ++i) text += fmt::format(" ({}) {}", i + 1, problems[i]);
    }
    if (is_misused) throw UsageError("{}", text);
    throw Error("{}", text);
  }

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
    const auto set_each = [this, flag = long_name(names), set = std::move(set)](const auto& values) {
      for (const std::string& value : values) attempt(flag + ": ", [&] { set(value); });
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

  // An argument as the use of a known flag.
  struct Use {
    std::string name;
    const CLI::Option* option = nullptr;
    std::string keys;                  // of a JSON flag, after its dot
    std::optional<std::string> value;  // after "="
    bool only_undoes = false;          // it is not declared, and `option` is its opposite

    // The same for all uses that set one thing.
    std::string subject() const { return long_name(name.starts_with("--no-") ? opposite_of(name) : name); }
  };

  // The flags for one model. One with a subject that is `settled` already has been overruled.
  struct Reading {
    Words words;
    std::set<std::string> settled;
    std::vector<std::string> positionals;
  };

  std::optional<Use> recognize(std::string word) const {
    if (aliases.contains(word)) word = aliases.at(word);
    const size_t equals = word.find('=');
    Use use{.name = usual_spelling(word.substr(0, equals))};
    if (equals != word.npos) use.value = word.substr(equals + 1);
    if (const size_t dot = use.name.find('.'); dot != word.npos) {
      use.keys = use.name.substr(dot + 1);
      use.name = usual_spelling(use.name.substr(0, dot)) + kKeySuffix;
    }
    use.option = find(use.name);
    if (use.option == nullptr && !use.value && use.name.starts_with("--")) {
      const CLI::Option* opposite = find(opposite_of(use.name));
      use.only_undoes = is_toggle(opposite);
      if (use.only_undoes) use.option = opposite;
    }
    return use.option == nullptr ? std::nullopt : std::optional(use);
  }

  // Where an empty variable has left a flag without its value, the next flag does not stand in for that.
  bool is_value(size_t at) const {
    if (at == arguments.size()) return false;
    const std::string& word = arguments[at];
    const bool is_unknown_flag =
        word.starts_with("--") && looks_like_flag(word) && word.find_first_of(" \n") == word.npos;
    return !recognize(word) && !is_unknown_flag;
  }

  bool is_plain(size_t at) const {
    return at < arguments.size() && arguments[at] != "--" && !looks_like_flag(arguments[at]);
  }

  bool is_list(const Use& use) const { return std::ranges::find(flags, use.option, &Flag::option)->is_list; }

  bool is_shared(const CLI::Option* option) const {
    return std::ranges::any_of(
        flags, [option](const Flag& flag) { return flag.option == option && flag.is_shared; });
  }

  static void add_toggle(const Use& use, Words& words) {
    std::erase(words, std::vector{opposite_of(use.name)});
    if (!use.only_undoes) words.push_back({use.value ? use.name + "=" + *use.value : use.name});
  }

  static void add_value(const Use& use, const std::string& value, Words& words) {
    words.push_back({use.name, use.name.ends_with(kKeySuffix) ? nested_json(use.keys, value) : value});
  }

  // Adds the flag at `at` to `words` once for each of its values, and moves past those.
  void take_flag(const Use& use, size_t& at, Words& words) {
    const std::string& typed = arguments[at++];
    if (is_toggle(use.option)) return add_toggle(use, words);
    if (!use.value && !is_value(at)) return complain(typed + " needs a value");
    add_value(use, use.value ? *use.value : arguments[at++], words);
    while (is_list(use) && is_plain(at)) add_value(use, arguments[at++], words);
  }

  void take_setting(const Use& use, const FlagSetting& setting, const std::string& place, Words& words) {
    if (use.name == file_flag) return complain(place + " names another file of flags");
    if (!setting.value) return complain(fmt::format("{} gives {} no value", place, use.subject()));
    if (is_toggle(use.option)) {
      const std::optional<bool> is_set = parse_truth(*setting.value);
      if (!is_set) return complain(fmt::format("{} must set {} to true or false", place, use.name));
      return add_toggle(*is_set ? use : *recognize(opposite_of(use.name)), words);
    }
    for (const std::string& value : is_list(use) ? setting.items : std::vector{*setting.value}) {
      add_value(use, value, words);
    }
  }

  void take_settings(const std::vector<FlagSetting>& settings, const std::string& path, bool are_of_one_model,
                     Reading& reading) {
    std::set<std::string> subjects = reading.settled;
    for (const FlagSetting& setting : settings | std::views::reverse) {  // of two, the later counts
      const std::string name = setting.name.starts_with('-') ? setting.name : "--" + setting.name;
      const std::string place = fmt::format("line {} of {}", setting.line, path);
      const std::optional<Use> use = recognize(name);
      if (!setting.models.empty()) {
        if (!takes_several_models) complain(place + " lists models, which only `moraine serve` takes");
      } else if (!use || use->value) {
        complain(fmt::format("{}: {}", place, describe_unknown_flag(name, "its key", flag_names())));
      } else if (are_of_one_model && is_shared(use->option)) {
        complain(fmt::format("{}: {} is for the whole server; move it to the top", place, use->subject()));
      } else if (!reading.settled.contains(use->subject()) &&
                 (!use->keys.empty() || reading.settled.insert(use->subject()).second)) {
        subjects.insert(use->subject());
        take_setting(*use, setting, place, reading.words);
      }
    }
    reading.settled = std::move(subjects);
  }

  // With the flags of the file that the line names, if any: one for each model that it lists, or else one.
  std::vector<Reading> with_file(Reading line) {
    const auto names_file = [this](const auto& use) { return use.front() == file_flag; };
    if (std::ranges::count_if(line.words, names_file) > 1) throw UsageError("give only one file");
    const auto found = std::ranges::find_if(line.words, names_file);
    if (found == line.words.end()) return {line};
    const std::string path = found->back();
    line.settled.erase(file_flag);
    const std::vector<FlagSetting> settings = read_flag_file(path);
    std::vector<Reading> readings;
    for (const FlagSetting& setting : settings) {
      for (const auto& own : setting.models | std::views::take(takes_several_models ? INT_MAX : 0)) {
        take_settings(own, path, /*are_of_one_model=*/true, readings.emplace_back(line));
      }
    }
    const bool has_other_model =
        line.settled.contains("--model") || std::ranges::count(settings, "model", &FlagSetting::name) > 0;
    if (!readings.empty() && has_other_model) throw UsageError("{} lists the models; give no other", path);
    if (readings.empty()) readings.push_back(line);
    for (Reading& reading : readings) take_settings(settings, path, /*are_of_one_model=*/false, reading);
    return readings;
  }

  std::vector<std::string> flag_names() const {
    std::vector<std::string> names = {"--help"};
    for (const Flag& flag : flags) names.push_back(flag.name);
    for (const auto& alias : aliases) names.push_back(alias.first);
    return names;
  }

  // A word that could be no model is more likely a value that has lost its flag, and perhaps a key.
  void take_positional(size_t at, bool follows_another, Reading& line) {
    const std::string& word = arguments[at];
    const bool may_be_model = takes_several_models && follows_another;
    if (std::error_code absent;
        line.positionals.size() < num_positionals ||
        (may_be_model && (word.find('/') != word.npos || std::filesystem::exists(word, absent)))) {
      return line.positionals.push_back(word);
    }
    complain(fmt::format("argument {} belongs to no flag{}", at + 2,
                         may_be_model ? ", and is no folder, file or id of a model" : ""));
  }

  // CLI11 would take "-hf" for "-h -f", and the value of a misspelt flag for the model. The places of
  // arguments count from the command, as in a shell.
  std::vector<Reading> read() {
    Reading line;
    bool are_flags_over = false;
    std::optional<size_t> after_positional;
    for (size_t at = 0; at < arguments.size();) {
      if (!are_flags_over && arguments[at] == "--") {
        are_flags_over = true;
        ++at;
      } else if (are_flags_over || is_plain(at)) {
        take_positional(at, after_positional == at, line);
        after_positional = ++at;
      } else if (const std::optional<Use> use = recognize(arguments[at])) {
        line.settled.insert(use->subject());
        take_flag(*use, at, line.words);
      } else {
        complain(describe_unknown_flag(arguments[at], fmt::format("argument {}", at + 2), flag_names()));
        for (++at; is_plain(at);) ++at;
      }
    }
    if (line.positionals.size() >= num_positionals) line.settled.insert("--model");
    std::vector<Reading> readings = {line};
    attempt(file_flag + ": ", [&] { readings = with_file(line); });
    return readings;
  }

  // In a form that CLI11 cannot misread.
  static std::vector<std::string> respell(const Reading& reading) {
    std::vector<std::string> all;
    for (const auto& use : reading.words) all.insert(all.end(), use.begin(), use.end());
    all.emplace_back("--");
    all.insert(all.end(), reading.positionals.begin(), reading.positionals.end());
    return all;
  }

  Division divide(const std::vector<Reading>& readings) const {
    Division division;
    for (const Reading& reading : readings) {
      Words own;
      division.shared.clear();
      for (const std::vector<std::string>& use : reading.words) {
        (is_shared(find(use.front().substr(0, use.front().find('=')))) ? division.shared : own)
            .push_back(use);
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
  parser_->arguments = std::move(arguments);
}

CommandLine::CommandLine(const Words& words) : CommandLine("", "", {}) {
  parser_->respelled = Parser::respell({words});
}

CommandLine::~CommandLine() = default;

void CommandLine::section(std::string title) { parser_->section = std::move(title); }

void CommandLine::alias(std::string name, std::string flag) {
  parser_->aliases[std::move(name)] = std::move(flag);
}

bool CommandLine::declares(const std::string& name) const { return parser_->find(name) != nullptr; }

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
  parser_->add(Parser::long_name(names) + kKeySuffix, "", "", set)->take_all();
}

void CommandLine::flag_file(const std::string& name, const std::string& help) {
  value(name, "FILE", help, [](const std::string& /*path*/) {});
  parser_->file_flag = name;
}

void CommandLine::positional(const std::string& name, const std::string& help, std::string& target) {
  const CLI::callback_t set = [&target](const CLI::results_t& values) {
    target = values.front();
    return true;
  };
  parser_->app.add_option(name, set, help);
  ++parser_->num_positionals;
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
  parser_->problems.push_back(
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
  parser_->takes_several_models = true;
  for (Parser::Flag* flag : parser_->select(shared)) flag->is_shared = true;
  std::vector<Parser::Reading> readings = parser_->read();
  Parser::Reading& first = readings.front();
  const auto has = [&first](std::string_view name) {
    return std::ranges::any_of(first.words, [name](const auto& use) { return use.front() == name; });
  };
  if ((readings.size() == 1 && first.positionals.size() <= 1) || has("--help") || has("-h")) {
    first.positionals.resize(std::min<size_t>(first.positionals.size(), 1));
    parser_->respelled = Parser::respell(first);
    return {};
  }
  if (!first.positionals.empty() && has("--model")) {
    parser_->complain("--model: the models are already given, by arguments without a flag");
  }
  parser_->throw_problems();
  return parser_->divide(readings);
}

void CommandLine::parse() { warn_of_ignored(parse_without_warning()); }

std::vector<std::string> CommandLine::parse_without_warning() {
  std::vector<std::string> arguments =
      parser_->respelled ? *parser_->respelled : Parser::respell(parser_->read().front());
  std::ranges::reverse(arguments);  // as CLI11 wants them
  try {
    parser_->app.parse(std::move(arguments));
  } catch (const CLI::CallForHelp&) {
    print(parser_->app.help());
    throw HelpShown();
  } catch (const CLI::ParseError& error) {
    parser_->complain(error.what());
    parser_->throw_problems();
  }
  for (const auto& check : parser_->checks) parser_->attempt("", check);
  parser_->throw_problems();
  for (const Parser::Flag& flag : parser_->flags) {
    if (!flag.has_effect && !flag.option->empty()) ignore(flag.name);
  }
  return parser_->ignored;
}

void warn_of_ignored(const std::vector<std::string>& ignored) {
  if (!ignored.empty()) log_warning("Ignored, having no effect here: {}", fmt::join(ignored, ", "));
}

}  // namespace moraine::cli
