#pragma once

#include <string>
#include <vector>

#include "engine/limits.h"
#include "server/router/sharing.h"

namespace moraine {

// What the router knows of one among several models without loading it.
struct RoutedModel {
  std::vector<std::string> names;  // that requests may use; logs and metrics have the first
  std::string source;              // the folder or id
  ModelCapabilities capabilities;
  Footprint footprint;
  int num_threads = 0;  // 0 if they cannot give way to another model's, as with several ranks

  std::vector<std::vector<std::string>> flags;  // for its process

  const std::string& name() const { return names.front(); }
};

}  // namespace moraine
