#pragma once

#include <optional>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "targets.h"

namespace moraine::fuzz {

// Changes one value of a JSON text. Changing bytes would mostly break the syntax, and reach nothing behind
// it.
class JsonMutator {
 public:
  using ChangeBytes = std::string (*)(std::string);

  // The values and keys that it puts in are those of the seeds, and some that lie at the edges of ranges.
  JsonMutator(const Seeds& seeds, ChangeBytes change_bytes);

  // Nothing if the input is no JSON object.
  std::optional<std::string> mutate(std::string_view input, std::mt19937& random) const;

 private:
  void collect(const Json& value);
  void change(Json& value, std::mt19937& random) const;

  ChangeBytes change_bytes_;
  Json edges_;
  std::vector<std::pair<std::string, Json>> members_;
};

}  // namespace moraine::fuzz
