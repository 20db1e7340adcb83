#pragma once

#include <gtest/gtest.h>

#include "base/json.h"
#include "engine/execution/worker_loop.h"
#include "support/generate.h"
#include "support/paths.h"
#include "support/thread_ranks.h"

// The fixtures that hold what transformers, or a simulation in PyTorch, gave.
namespace moraine::testing {

inline std::vector<std::string> fixtures_in(const std::string& folder) {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(fixture(folder))) {
    names.push_back(folder + "/" + entry.path().filename().string());
  }
  std::ranges::sort(names);
  return names;
}

inline std::string fixture_name(const ::testing::TestParamInfo<std::string>& info) {
  std::string name = info.param.substr(info.param.find('/') + 1);
  std::ranges::replace_if(name, [](char c) { return c == '-' || c == '.'; }, '_');
  return name;
}

// With a thread for each further rank of the layout.
inline Engine engine_on_threads(const Checkpoint& checkpoint, const EngineOptions& options) {
  const int num_ranks = options.parallel.world_size();
  return {checkpoint, options, num_ranks > 1 ? thread_world(num_ranks, run_workers) : nullptr};
}

}  // namespace moraine::testing
