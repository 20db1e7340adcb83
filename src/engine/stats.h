#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "comm/traffic.h"
#include "device/host_expert_counts.h"
#include "platform/dispatch_method.h"

namespace moraine {

// What the ranks have done since start-up. Passes of a draft head are no steps.
struct ExecutorStats {
  int64_t num_steps = 0;
  int64_t num_eager_steps = 0;
  std::map<int, int64_t> num_replays;                                 // by captured size
  std::array<int64_t, kDispatchMethodNames.size()> num_dispatches{};  // steps of a MoE model, by method
  Traffic dispatch_traffic;
  int64_t num_encoded_images = 0;
  int64_t num_expert_rebalances = 0;
  HostExpertCounts host_experts;
  std::map<int, std::vector<int64_t>> expert_tokens;  // by layer and expert
  std::map<std::string, double> op_seconds;           // of rank 0, with DeviceOptions::profile
};

struct SpeculationStats {
  int64_t num_drafts = 0;
  int64_t num_draft_tokens = 0;
  std::vector<int64_t> num_accepted;  // by place in the draft; empty without speculation
};

struct SchedulerStats {
  int num_running = 0;
  int num_waiting = 0;
  int num_used_blocks = 0;  // as CacheManager::occupancy() counts; not those kept only for reuse

  // Totals since start-up.
  int64_t num_prefix_queries = 0;   // in tokens
  int64_t num_prefix_hits = 0;      // in tokens
  int64_t num_restored_tokens = 0;  // of those hits, thanks to the disk
  int64_t num_preemptions = 0;
  int64_t num_step_tokens = 0;
  SpeculationStats speculation;

  void operator+=(const SchedulerStats& other) {
    num_running += other.num_running;
    num_waiting += other.num_waiting;
    num_used_blocks += other.num_used_blocks;
    num_prefix_queries += other.num_prefix_queries;
    num_prefix_hits += other.num_prefix_hits;
    num_restored_tokens += other.num_restored_tokens;
    num_preemptions += other.num_preemptions;
    num_step_tokens += other.num_step_tokens;
    speculation.num_drafts += other.speculation.num_drafts;
    speculation.num_draft_tokens += other.speculation.num_draft_tokens;
    speculation.num_accepted.resize(other.speculation.num_accepted.size());
    for (size_t place = 0; const int64_t count : other.speculation.num_accepted) {
      speculation.num_accepted[place++] += count;
    }
  }
};

// Of all replicas together.
struct EngineStats : ExecutorStats, SchedulerStats {
  std::chrono::nanoseconds thread_time{};  // that the engine's thread has run; it grows within a step too
};

}  // namespace moraine
