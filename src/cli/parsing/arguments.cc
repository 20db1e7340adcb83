#include "cli/parsing/arguments.h"

#include <algorithm>
#include <climits>
#include <filesystem>
#include <ranges>
#include <set>
#include <sstream>
#include <utility>

#include "base/json.h"
#include "cli/parsing/flag_file.h"
#include "cli/parsing/spelling.h"

namespace moraine::cli {
namespace {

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

// An argument as the use of a known flag.
struct FlagUse {
  std::string name;
  FlagSyntax flag;
  std::string keys;                  // of a JSON flag, after its dot
  std::optional<std::string> value;  // after "="
  bool only_undoes = false;          // it is not declared, and `flag` is its opposite

  // The same for all uses that set one thing.
  std::string subject() const { return long_name(name.starts_with("--no-") ? opposite_of(name) : name); }
};

// Of one model, as far as they have been read. The line overrules its file, so what is `settled` is not set
// again.
struct PartialArguments : Arguments {
  std::set<std::string> settled;
};

class ArgumentReader {
 public:
  ArgumentReader(const CommandSyntax& syntax, const std::vector<std::string>& typed, Problems& problems)
      : syntax_(syntax), typed_(typed), problems_(problems) {}

  // The places of arguments count from the command, as in a shell.
  std::vector<PartialArguments> read() {
    PartialArguments line;
    bool are_flags_over = false;
    std::optional<size_t> after_positional;
    for (size_t at = 0; at < typed_.size();) {
      if (!are_flags_over && typed_[at] == "--") {
        are_flags_over = true;
        ++at;
      } else if (are_flags_over || is_plain(at)) {
        take_positional(at, after_positional == at, line);
        after_positional = ++at;
      } else if (const std::optional<FlagUse> use = recognize(typed_[at])) {
        line.settled.insert(use->subject());
        take_flag(*use, at, line.words);
      } else {
        problems_.add_misuse(
            describe_unknown_flag(typed_[at], fmt::format("argument {}", at + 2), known_names()));
        for (++at; is_plain(at);) ++at;
      }
    }
    if (line.positionals.size() >= syntax_.num_positionals) line.settled.insert("--model");
    std::vector<PartialArguments> readings = {line};
    problems_.attempt(syntax_.file_flag + ": ", [&] { readings = with_file(line); });
    return readings;
  }

 private:
  std::vector<std::string> known_names() const {
    std::vector<std::string> names = syntax_.flag_names;
    for (const auto& alias : syntax_.aliases) names.push_back(alias.first);
    return names;
  }

  std::string usual_spelling(std::string name) const {
    std::ranges::replace(name, '_', '-');
    const auto alias = syntax_.aliases.find(name);
    return alias == syntax_.aliases.end() ? name : alias->second;
  }

  std::optional<FlagUse> recognize(std::string word) const {
    if (syntax_.aliases.contains(word)) word = syntax_.aliases.at(word);
    const size_t equals = word.find('=');
    FlagUse use{.name = usual_spelling(word.substr(0, equals))};
    if (equals != word.npos) use.value = word.substr(equals + 1);
    if (const size_t dot = use.name.find('.'); dot != word.npos) {
      use.keys = use.name.substr(dot + 1);
      use.name = usual_spelling(use.name.substr(0, dot)) + kKeySuffix;
    }
    std::optional<FlagSyntax> flag = syntax_.find_flag(use.name);
    use.only_undoes = !flag && !use.value && use.name.starts_with("--");
    if (use.only_undoes) flag = syntax_.find_flag(opposite_of(use.name));
    if (!flag || (use.only_undoes && !flag->is_toggle)) return std::nullopt;
    use.flag = *flag;
    return use;
  }

  // Where an empty variable has left a flag without its value, the next flag does not stand in for that.
  bool is_value(size_t at) const {
    if (at == typed_.size()) return false;
    const std::string& word = typed_[at];
    const bool is_unknown_flag =
        word.starts_with("--") && looks_like_flag(word) && word.find_first_of(" \n") == word.npos;
    return !recognize(word) && !is_unknown_flag;
  }

  bool is_plain(size_t at) const {
    return at < typed_.size() && typed_[at] != "--" && !looks_like_flag(typed_[at]);
  }

  static void add_toggle(const FlagUse& use, FlagWords& words) {
    std::erase(words, std::vector{opposite_of(use.name)});
    if (!use.only_undoes) words.push_back({use.value ? use.name + "=" + *use.value : use.name});
  }

  static void add_value(const FlagUse& use, const std::string& value, FlagWords& words) {
    words.push_back({use.name, use.name.ends_with(kKeySuffix) ? nested_json(use.keys, value) : value});
  }

  // Adds the flag at `at` to `words` once for each of its values, and moves past those.
  void take_flag(const FlagUse& use, size_t& at, FlagWords& words) {
    const std::string& typed = typed_[at++];
    if (use.flag.is_toggle) return add_toggle(use, words);
    if (!use.value && !is_value(at)) return problems_.add_misuse(typed + " needs a value");
    add_value(use, use.value ? *use.value : typed_[at++], words);
    while (use.flag.is_list && is_plain(at)) add_value(use, typed_[at++], words);
  }

  void take_setting(const FlagUse& use, const FlagSetting& setting, const std::string& place,
                    FlagWords& words) {
    if (use.name == syntax_.file_flag) return problems_.add_misuse(place + " names another file of flags");
    if (!setting.value) {
      return problems_.add_misuse(fmt::format("{} gives {} no value", place, use.subject()));
    }
    if (use.flag.is_toggle) {
      const std::optional<bool> is_set = parse_truth(*setting.value);
      if (!is_set) {
        return problems_.add_misuse(fmt::format("{} must set {} to true or false", place, use.name));
      }
      return add_toggle(*is_set ? use : *recognize(opposite_of(use.name)), words);
    }
    for (const std::string& value : use.flag.is_list ? setting.items : std::vector{*setting.value}) {
      add_value(use, value, words);
    }
  }

  void take_settings(const std::vector<FlagSetting>& settings, const std::string& path, bool are_of_one_model,
                     PartialArguments& reading) {
    std::set<std::string> subjects = reading.settled;
    for (const FlagSetting& setting : settings | std::views::reverse) {  // of two, the later counts
      const std::string name = setting.name.starts_with('-') ? setting.name : "--" + setting.name;
      const std::string place = fmt::format("line {} of {}", setting.line, path);
      const std::optional<FlagUse> use = recognize(name);
      if (!setting.models.empty()) {
        if (!syntax_.takes_several_models) {
          problems_.add_misuse(place + " lists models, which only `moraine serve` takes");
        }
      } else if (!use || use->value) {
        problems_.add_misuse(
            fmt::format("{}: {}", place, describe_unknown_flag(name, "its key", known_names())));
      } else if (are_of_one_model && use->flag.is_shared) {
        problems_.add_misuse(
            fmt::format("{}: {} is for the whole server; move it to the top", place, use->subject()));
      } else if (!reading.settled.contains(use->subject()) &&
                 (!use->keys.empty() || reading.settled.insert(use->subject()).second)) {
        subjects.insert(use->subject());
        take_setting(*use, setting, place, reading.words);
      }
    }
    reading.settled = std::move(subjects);
  }

  // With the flags of the file that the line names, if any: one for each model that it lists, or else one.
  std::vector<PartialArguments> with_file(PartialArguments line) {
    const auto names_file = [this](const auto& use) { return use.front() == syntax_.file_flag; };
    if (std::ranges::count_if(line.words, names_file) > 1) throw UsageError("give only one file");
    const auto found = std::ranges::find_if(line.words, names_file);
    if (found == line.words.end()) return {line};
    const std::string path = found->back();
    line.settled.erase(syntax_.file_flag);
    const std::vector<FlagSetting> settings = read_flag_file(path);
    std::vector<PartialArguments> readings;
    for (const FlagSetting& setting : settings) {
      for (const auto& own : setting.models | std::views::take(syntax_.takes_several_models ? INT_MAX : 0)) {
        take_settings(own, path, /*are_of_one_model=*/true, readings.emplace_back(line));
      }
    }
    const bool has_other_model =
        line.settled.contains("--model") || std::ranges::count(settings, "model", &FlagSetting::name) > 0;
    if (!readings.empty() && has_other_model) throw UsageError("{} lists the models; give no other", path);
    if (readings.empty()) readings.push_back(line);
    for (PartialArguments& reading : readings) {
      take_settings(settings, path, /*are_of_one_model=*/false, reading);
    }
    return readings;
  }

  // A word that could be no model is more likely a value that has lost its flag, and perhaps a key.
  void take_positional(size_t at, bool follows_another, PartialArguments& line) {
    const std::string& word = typed_[at];
    const bool may_be_model = syntax_.takes_several_models && follows_another;
    if (std::error_code absent;
        line.positionals.size() < syntax_.num_positionals ||
        (may_be_model && (word.find('/') != word.npos || std::filesystem::exists(word, absent)))) {
      return line.positionals.push_back(word);
    }
    problems_.add_misuse(fmt::format("argument {} belongs to no flag{}", at + 2,
                                     may_be_model ? ", and is no folder, file or id of a model" : ""));
  }

  const CommandSyntax& syntax_;
  const std::vector<std::string>& typed_;
  Problems& problems_;
};

}  // namespace

std::vector<Arguments> read_arguments(const CommandSyntax& syntax, const std::vector<std::string>& typed,
                                      Problems& problems) {
  const std::vector<PartialArguments> readings = ArgumentReader(syntax, typed, problems).read();
  return {readings.begin(), readings.end()};
}

std::string long_name(const std::string& names) {
  const std::string name = names.substr(names.rfind(',') + 1);
  return name.substr(0, name.find(kKeySuffix));
}

}  // namespace moraine::cli
