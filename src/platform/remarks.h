#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace moraine {

// What the rules have to tell an operator. They log nothing themselves: the engine logs these, and
// `moraine plan` prints them.
struct Remarks {
  std::vector<std::string> notes;     // adjustments
  std::vector<std::string> warnings;  // each with the nearest setting that works
};

// "1 token", "2 tokens"
inline std::string counted(int count, std::string_view noun) {
  return std::to_string(count).append(" ").append(noun).append(count == 1 ? "" : "s");
}

}  // namespace moraine
