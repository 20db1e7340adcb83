#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/parsing/problems.h"

// From a command's arguments and its file of flags, in any of vLLM's spellings, to one plain form. CLI11
// would take "-hf" for "-h -f", and the value of a misspelt flag for the model, so it sees only that form.
namespace moraine::cli {

// Ends the name of the hidden flag that gets the keys of a JSON flag.
inline constexpr const char* kKeySuffix = ".KEY";

struct FlagSyntax {
  bool is_toggle = false;
  bool is_list = false;
  bool is_shared = false;  // among several models
};

struct CommandSyntax {
  std::function<std::optional<FlagSyntax>(const std::string& name)> find_flag;
  std::vector<std::string> flag_names;  // to suggest for a misspelt one
  std::map<std::string, std::string> aliases;
  std::string file_flag;  // empty for none
  size_t num_positionals = 0;
  bool takes_several_models = false;
};

// Each entry is a flag and one value, or a toggle.
using FlagWords = std::vector<std::vector<std::string>>;

struct Arguments {
  FlagWords words;
  std::vector<std::string> positionals;
};

// One for each model that the file lists, or else just one.
std::vector<Arguments> read_arguments(const CommandSyntax& syntax, const std::vector<std::string>& typed,
                                      Problems& problems);

// The last of a list such as "-tp,--tensor-parallel-size", without kKeySuffix.
std::string long_name(const std::string& names);

}  // namespace moraine::cli
