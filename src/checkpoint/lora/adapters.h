#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/thread_pool.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/lora/adapter.h"
#include "checkpoint/lora/module.h"
#include "checkpoint/recipes/recipe.h"
#include "checkpoint/smoothing_factors.h"

namespace moraine::lora {

// The adapters of one model, while its graph is built. Every Error names the adapter.
class Adapters {
 public:
  // If the model is to be exact, or a layer is fp32, its terms are fp32 too; otherwise bf16.
  Adapters(const Checkpoint& base, std::span<const LoraModule> modules, bool is_exact);

  // `recipe`, whose matrices then have the adapters' terms. This must outlive it.
  Recipe added_to(Recipe recipe);

  // Once the graph is built.
  void require_all_taken(bool runs_towers) const;
  bool adapts_experts() const { return adapts_experts_; }

 private:
  void add_terms(const Matrix& layer, bool for_lookups, const std::string& key, int first_output,
                 std::vector<LoraTerm>& terms);

  std::span<const LoraModule> modules_;
  bool is_exact_;
  SmoothingFactors smoothing_;
  std::vector<Adapter> adapters_;
  bool adapts_experts_ = false;
};

// Its config and its weights.
std::array<std::filesystem::path, 2> files_of(const Checkpoint& base, const LoraModule& module);

// Of those files.
std::string checksum_of(const Checkpoint& base, const LoraModule& module, ThreadPool& pool);

}  // namespace moraine::lora
