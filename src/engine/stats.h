#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "comm/traffic.h"
#include "platform/dispatch_method.h"

namespace moraine {

// What the ranks have done since start-up. Passes of a draft head are no steps.
struct CrewStats {
  int64_t num_eager_steps = 0;
  std::map<int, int64_t> num_replays;                                 // by captured size
  std::array<int64_t, kDispatchMethodNames.size()> num_dispatches{};  // steps of a MoE model, by method
  Traffic dispatch_traffic;
  int64_t num_encoded_pictures = 0;
  std::map<int, std::vector<int64_t>> expert_tokens;  // by layer and expert
  std::map<std::string, double> op_seconds;           // of the front, with EngineOptions::profile
};

struct SpeculationStats {
  int64_t num_drafts = 0;
  int64_t num_draft_tokens = 0;
  std::vector<int64_t> num_accepted;  // by place in the draft; empty without speculation
};

// Of all data-parallel groups together.
struct EngineStats : CrewStats {
  int num_running = 0;
  int num_waiting = 0;
  int num_used_blocks = 0;  // held by requests; blocks kept only for reuse do not count

  // Totals since start-up.
  int64_t num_prefix_queries = 0;  // in tokens
  int64_t num_prefix_hits = 0;     // in tokens
  int64_t num_preemptions = 0;
  int64_t num_steps = 0;
  int64_t num_step_tokens = 0;
  SpeculationStats speculation;
  std::chrono::nanoseconds thread_time{};  // that the engine's thread has run; it grows within a step too
};

}  // namespace moraine
