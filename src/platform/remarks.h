#pragma once

#include <string>
#include <vector>

namespace moraine {

// What the rules have to tell an operator. They log nothing themselves: the engine logs these, and
// `moraine plan` prints them.
struct Remarks {
  std::vector<std::string> notes;     // adjustments
  std::vector<std::string> warnings;  // each with the nearest setting that works
};

}  // namespace moraine
