#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace moraine::cli {

// A command line that makes no sense. Its exit status is 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

// Thrown by CommandLine::parse() once it has answered --help.
struct HelpShown {};

// Reads an integer as vLLM does: "32k" is 32,000, "32K" is 32,768, "1.5m" is 1,500,000; likewise g and t.
int64_t parse_integer(std::string_view text, int64_t min, int64_t max = std::numeric_limits<int>::max());

double parse_number(std::string_view text, double min);

// The flags of one command: declare them, then parse(). What a flag sets must live until then.
// This keeps CLI11, which is slow to compile, in one file.
//
// `names` is a list such as "-tp,--tensor-parallel-size". A flag without `help` is not shown by --help.
class CommandLine {
 public:
  using Setter = std::function<void(const std::string&)>;  // may throw a UsageError about the value

  CommandLine(const std::string& command, const std::string& summary, std::vector<std::string> arguments);
  ~CommandLine();

  // The heading in --help of the flags that follow.
  void section(std::string title);

  // Another spelling of a flag, which --help does not show.
  void alias(std::string name, std::string flag);

  void toggle(const std::string& names, const std::string& help, std::function<void()> set);
  void value(const std::string& names, const std::string& value_name, const std::string& help, Setter set);
  void values(const std::string& names, const std::string& value_name, const std::string& help, Setter add);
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

  void parse();

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace moraine::cli
