#pragma once

#include <string>

#include "base/json.h"
#include "support/paths.h"

namespace moraine::testing {

// What transformers gave for a fixture. A GGUF file with the weights of another only names that one.
inline Json read_expected(const std::string& name) {
  const Json expected = read_json(fixture(name) / "expected.json");
  return expected.contains("same_as") ? read_expected(expected["same_as"]) : expected;
}

}  // namespace moraine::testing
