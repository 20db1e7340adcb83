#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/parsing/arguments.h"
#include "cli/parsing/problems.h"

namespace moraine::cli {

// Thrown by CommandLine::parse() once it has answered --help.
struct HelpShown {};

// The flags of one command: declare them, then parse(). What a flag sets must live until then.
// This keeps CLI11, which is slow to compile, in one file.
//
// `names` is a list such as "-tp,--tensor-parallel-size". A flag without `help` is not shown by --help.
class CommandLine {
 public:
  using Setter = std::function<void(const std::string&)>;  // may throw a UsageError about the value
  using Names = std::vector<std::string_view>;  // long names of flags, and titles of whole sections
  using Values = std::map<std::string, std::string>;

  using Words = FlagWords;

  struct Division {
    Words shared;
    std::vector<Words> models;
  };

  CommandLine(const std::string& command, const std::string& summary, std::vector<std::string> arguments);
  explicit CommandLine(const Words& words);  // a part of a Division
  ~CommandLine();

  // The heading in --help of the flags that follow.
  void section(std::string title);

  // Another spelling of a flag, or of a flag with its value, which --help does not show.
  void alias(std::string name, std::string flag);

  bool declares(const std::string& name) const;

  // Of --x and --no-x the last counts. One of the two that is not declared only takes the other back.
  void toggle(const std::string& names, const std::string& help, std::function<void()> set);
  void value(const std::string& names, const std::string& value_name, const std::string& help, Setter set);
  void values(const std::string& names, const std::string& value_name, const std::string& help, Setter add);
  // As in vLLM, `--a.b.c 1` is `--a '{"b": {"c": 1}}'`. Each such key is a further call of `set`.
  void json(const std::string& names, const std::string& help, const Setter& set);
  // Its value is a file of further flags, as in cli/parsing/flag_file.h. One that the line has too is left
  // out whole.
  void flag_file(const std::string& name, const std::string& help);
  void positional(const std::string& name, const std::string& help, std::string& target);

  void add(const std::string& names, const std::string& help, bool& target);
  void add(const std::string& names, const std::string& help, std::filesystem::path& target);
  void add(const std::string& names, const std::string& value_name, const std::string& help,
           std::string& target);
  void add(const std::string& names, const std::string& help, int& target, int min = 1);
  void add(const std::string& names, const std::string& help, std::optional<int>& target, int min = 1);

  // Runs once every flag is set, for rules that span several.
  void check(std::function<void()> check);

  // Notes something that was given and has no effect. parse() names them all in one warning.
  void ignore(std::string what);

  // Notes that something asks for a `feature` which is missing. parse() then fails.
  void refuse(std::string_view what, std::string_view feature, std::string_view way_out = "leave it out");

  // Of the flags that commands share, those that this one has no use for. They are still taken, but --help
  // leaves them out and parse() warns of them.
  void without_effect(const Names& names, const Names& except = {});

  // For a command that takes several models, as arguments in a row or under "models" in its file. Each gets
  // all flags but the `shared` ones, which no model may have for itself. With fewer than two it is empty, and
  // the command goes on to parse().
  Division divide_by_model(const Names& shared);

  // Throws one error for all that is wrong. A word that belongs to no known flag is not repeated in it.
  void parse();
  std::vector<std::string> parse_without_warning();  // returns what is ignored

  // Those of `names` that the line has, with their values as typed.
  Values given(const Names& names) const;

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
};

void warn_of_ignored(const std::vector<std::string>& ignored);

}  // namespace moraine::cli
