#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "checkpoint/lora/adapter_config.h"
#include "checkpoint/lora/factor.h"
#include "checkpoint/lora/module_names.h"

namespace moraine::lora {

// A layer's weights gain b times a.
struct Factors {
  Factor a;
  Factor b;
};

// A folder as peft saves it. Whatever does not fit the base, or is not supported, is an Error.
class Adapter {
 public:
  // Reads headers only. In an interleaved stack of experts, gate and up rows take turns.
  Adapter(const std::filesystem::path& folder, bool has_interleaved_stacks);

  // For the layer with this key, if the adapter changes it.
  std::optional<Factors> take(const std::string& key, const Matrix& layer);

  // peft saves embeddings whole beside their factors, and would load them in place of the base's.
  void check_copy(const std::string& key, const Matrix& layer, bool compares_values);

  // Those in a tower may be left if the model runs none.
  void require_all_taken(bool runs_towers) const;

 private:
  struct Module {
    std::string name;  // in transformers
    std::optional<Tensor> a;
    std::optional<Tensor> b;
    bool is_embedding = false;
    int num_experts = 1;
    std::set<int> taken;  // of those
  };

  Factors take_whole(Module& module, const Matrix& layer) const;
  std::optional<Factors> take_from_stack(Module& module, const StackedLayer& place,
                                         const Matrix& layer) const;

  AdapterConfig config_;
  bool has_interleaved_stacks_;
  std::multimap<std::string, Module> modules_;  // by key; a stack has one for each of its parameters
  std::map<std::string, Tensor> copies_;        // by key, until they are checked
};

}  // namespace moraine::lora
