#include "cli/serve/several_models.h"

#include <algorithm>
#include <deque>
#include <map>
#include <set>

#include "base/file_writing.h"
#include "base/machine.h"
#include "cli/flags/flags.h"
#include "cli/flags/server_flags.h"
#include "cli/serve/model_demand.h"
#include "device/table/devices.h"
#include "engine/open_model.h"

namespace moraine::cli {
namespace {

// Says whose problem it is.
void for_each_model(size_t count, const std::function<void(size_t index)>& work) {
  for (size_t index = 0; index < count; ++index) {
    try {
      work(index);
    } catch (const UsageError& error) {
      throw UsageError("model {} of {}: {}", index + 1, count, error.what());
    } catch (const Error& error) {
      throw Error("model {} of {}: {}", index + 1, count, error.what());
    }
  }
}

// What a ServedModel reads or makes beside its weights.
void check_other_files(const ServingFlags& flags, const Checkpoint& checkpoint) {
  if (!flags.engine().skip_tokenizer_init) {
    const Tokenizer tokenizer(checkpoint.tokenizer_path());
    const ChatTemplate chat_template(checkpoint.tokenizer_path(), flags.chat_template());
  }
  if (!flags.generation_config().empty()) read_generation_defaults(Config::read(flags.generation_config()));
  const EngineOptions& options = flags.engine().options;
  for (const std::string& folder : {options.weights.cache_dir, options.cache.prefix_cache_dir}) {
    if (const std::error_code error = folder.empty() ? std::error_code() : make_private_folder(folder)) {
      throw Error("cannot make the folder {}: {}", folder, error.message());
    }
  }
}

// Ranks wait for one another, and an accelerator's host has little to compute.
int threads_that_give_way(const EngineOptions& options) {
  const bool is_alone_on_cpu =
      options.parallel.world_size() == 1 && !find_device(options.device.name).has_own_memory;
  return is_alone_on_cpu ? thread_count(options.device) : 0;
}

}  // namespace

void check_flags_of_models(const std::vector<CommandLine::Words>& flags, const ServerOptions& options) {
  std::vector<std::string> ignored;
  std::map<std::string, size_t> owners;
  std::set<int> kv_ports;
  for_each_model(flags.size(), [&](size_t index) {
    const RoutedFlags own(flags[index]);
    for (const std::string& flag : own.ignored) {
      if (std::ranges::count(ignored, flag) == 0) ignored.push_back(flag);
    }
    require_no_key(own.serving.model().name(), options);
    if (own.serving.engine().node) {
      throw UsageError(
          "several models cannot span nodes; drop --nnodes, --headless and --data-parallel-size-local");
    }
    const transfer::Options& transfer = own.serving.engine().transfer;
    if (transfer.produces && transfer.port != 0 && !kv_ports.insert(transfer.port).second) {
      throw UsageError(
          R"(another model has the kv_port {} too; give each its own, under "models" in a --config file)",
          transfer.port);
    }
    std::vector<std::string> names = own.serving.names();
    for (const LoraModule& adapter : own.serving.engine().options.model.lora_modules) {
      if (std::ranges::count(names, adapter.name) > 0) {
        throw UsageError(R"(--lora-modules: "{}" is a name of the model itself)", adapter.name);
      }
      names.push_back(adapter.name);
    }
    for (const std::string& name : names) {
      if (name.empty()) throw UsageError("--served-model-name: among several models, a name cannot be empty");
      if (const size_t owner = owners.emplace(name, index).first->second; owner != index) {
        throw UsageError(
            R"(model {} has the name "{}" too; give each its own served-model-name and lora-modules, under "models" in a )"
            "--config file",
            owner + 1, name);
      }
    }
  });
  warn_of_ignored(ignored);
}

SeveralModels survey_models(const std::vector<CommandLine::Words>& flags, const RouterOptions& options) {
  std::deque<RoutedFlags> parsed;
  std::vector<Model> models;
  std::vector<Demand> demands;
  SeveralModels several;
  for_each_model(flags.size(), [&](size_t index) {
    const ServingFlags& own = parsed.emplace_back(flags[index]).serving;
    const Checkpoint checkpoint = own.open();
    const EngineOptions& engine = own.engine().options;
    const Model& model = models.emplace_back(runnable_model(checkpoint, engine));
    check_other_files(own, checkpoint);
    demands.push_back(demand_of(model, engine));
    several.models.push_back(
        {.names = own.names(),
         .source = checkpoint.name,
         .capabilities = {.generates = model.generates(),
                          .pooling = model.pooling ? model.pooling : pooling_by_name(checkpoint, own.names()),
                          .lora_modules = engine.model.lora_modules},
         .num_threads = threads_that_give_way(engine),
         .flags = flags[index]});
  });

  several.budget = {available_memory_bytes(), options.max_loaded_models.value_or(INT_MAX)};
  const std::vector<Footprint> footprints = share_memory(several.budget, demands);
  for_each_model(flags.size(), [&](size_t index) {
    RoutedModel& routed = several.models[index];
    routed.footprint = footprints[index];
    routed.capabilities.max_model_len =
        planned_length(models[index], parsed[index].serving.engine().options, routed.footprint);
  });
  return several;
}

}  // namespace moraine::cli
