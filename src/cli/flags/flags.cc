#include "cli/flags/flags.h"

#include <fmt/format.h>

#include <algorithm>

#include "checkpoint/overrides.h"
#include "cli/flags/eplb_flags.h"
#include "cli/flags/graph_flags.h"
#include "cli/flags/host_expert_flags.h"
#include "cli/flags/kv_transfer_flags.h"
#include "cli/flags/lora_flags.h"
#include "cli/flags/media_flags.h"
#include "cli/flags/node_flags.h"
#include "cli/flags/pooling_flags.h"
#include "cli/flags/speculation_flags.h"
#include "cli/flags/vllm_flags.h"
#include "device/table/devices.h"

namespace moraine::cli {
namespace {

std::string dtype_named(const std::string& name) {
  if (name == "half" || name == "fp16") return "float16";
  if (name == "float" || name == "fp32") return "float32";
  return name == "bf16" ? "bfloat16" : name;
}

std::string parse_dtype(const std::string& name) {
  return one_of(dtype_named(name), {"auto", "bfloat16", "float16", "float32"});
}

// vLLM's types of 8 bits all name the one that there is.
std::string parse_cache_dtype(const std::string& name) {
  constexpr std::array<std::string_view, 7> kEightBits = {
      "int8", "fp8", "fp8_e4m3", "fp8_e5m2", "fp8_ds_mla", "int8_per_token_head", "fp8_per_token_head"};
  return std::ranges::count(kEightBits, name) > 0
             ? "int8"
             : one_of(dtype_named(name), {"auto", "bfloat16", "float16", "float32", "int16", "int8", "fp8"});
}

std::optional<DispatchMethod> parse_dispatcher(const std::string& name) {
  if (name == "auto") return std::nullopt;
  const auto* found = std::ranges::find(kDispatchMethodNames, name);
  if (found == kDispatchMethodNames.end()) {
    throw UsageError("expected one of auto, {}, not \"{}\"", fmt::join(kDispatchMethodNames, ", "), name);
  }
  return static_cast<DispatchMethod>(found - kDispatchMethodNames.begin());
}

// Without the hardware, the usual one does for a plan, and anything else fails when it opens the device.
std::string_view own_platform(const DeviceType& device) try {
  return device.detect_platform != nullptr ? name_of(device.detect_platform()) : device.platform;
} catch (const Error&) {
  return device.platform;
}

void add_parallel_flags(CommandLine& line, EngineOptions& options) {
  line.section("Ranks");
  Layout& layout = options.parallel.layout;
  line.add("-tp,--tensor-parallel-size", "Or -tp: ranks that run one batch together", layout.tensor);
  line.add("-dp,--data-parallel-size", "Or -dp: replicas of those, each with its own requests", layout.data);
  line.add("-pp,--pipeline-parallel-size", "Or -pp: stages of layers, each on ranks of its own",
           options.parallel.num_stages);
  line.add("-ep,--enable-expert-parallel", "Or -ep: shard whole experts over all ranks",
           layout.expert_parallel);
  line.toggle("--no-enable-expert-parallel", "", [&layout] { layout.expert_parallel = false; });
  add_eplb_flags(line, options.parallel.eplb);
  const auto is_given = std::make_shared<bool>(false);
  line.value("--platform", "NAME", "Whose rules apply: cpu, cuda, a2, a3, a5 or 310p (the device's)",
             [&options, is_given](const std::string& name) {
               if (name == "auto") return;
               options.parallel.platform = name;
               *is_given = true;
             });
  line.check([&options, is_given] {
    if (!*is_given) options.parallel.platform = own_platform(find_device(options.device.name));
  });
  line.value(
      "--moe-dispatcher", "NAME", "auto, allgather, all2allv, mc2 or mc2-hierarchical",
      [&options](const std::string& name) { options.parallel.moe_dispatcher = parse_dispatcher(name); });
  line.add("--mc2-capacity", "Most tokens of a replica that MC2 takes (a full decode step)",
           options.parallel.mc2_capacity);
  line.add("--ranks-per-node", "Ranks that count as one node (as detected)", options.parallel.ranks_per_node);
  line.add("--rank-timeout", "Seconds of silence after which a rank is lost",
           options.parallel.rank_timeout_s);
}

std::string describe_devices() {
  std::vector<std::string> names;
  for (const DeviceType* type : device_types()) {
    names.push_back(fmt::format("{}{}", type->name, type->caveat.empty() ? "" : ", which is experimental"));
  }
  return fmt::format("{} ({})", fmt::join(names, ", or "), DeviceOptions().name);
}

void add_device_flags(CommandLine& line, EngineOptions& options) {
  line.value("--device", "NAME", describe_devices(), [&options](const std::string& name) {
    if (name != "auto") options.device.name = find_device(name).name;
  });
  line.value(
      "--gpu-memory-utilization", "SHARE", "Of each GPU's or NPU's memory, for weights and cache (0.9)",
      [&options](const std::string& text) { options.device.memory_utilization = parse_number(text, 0); });
  // A check, as a command may choose the device once all flags are known.
  line.check([&line, &options] {
    if (line.given({"--gpu-memory-utilization"}).empty() || find_device(options.device.name).has_own_memory) {
      return;
    }
    line.ignore("--gpu-memory-utilization");
    options.device.memory_utilization = DeviceOptions().memory_utilization;
  });
  // On the CPU, the thread that would schedule is busy with the step.
  line.toggle("--async-scheduling", "", [&line, &options] {
    if (!find_device(options.device.name).is_asynchronous) line.ignore("--async-scheduling");
  });
  line.toggle("--no-async-scheduling", "On a GPU, schedule a step only after the one before",
              [&options] { options.scheduler.async_scheduling = false; });
}

// They change no bit, and so are not among the "Weights", which a batch must be resumed with.
void add_memory_flags(CommandLine& line, WeightOptions& options) {
  line.value("--weight-memory-bytes", "BYTES",
             "Most memory of its own for a rank's weights; the rest stay in a file (what is free)",
             [&options](const std::string& text) {
               options.memory_bytes = parse_integer(text, 0, std::numeric_limits<int64_t>::max());
             });
  line.value("--weight-cache-dir", "FOLDER", "Keep packed weights here, and map them at the next start",
             [&options](const std::string& folder) {
               if (folder.empty()) throw UsageError("expected a folder");
               options.cache_dir = std::filesystem::absolute(folder);
             });
}

void add_weight_flags(CommandLine& line, EngineOptions& options) {
  line.section("Weights");
  line.value("--dtype", "TYPE", "auto, bfloat16, float16 or float32",
             [&options](const std::string& name) { options.model.dtype = parse_dtype(name); });
  line.add("--quantization", "NAME", "Quantise while loading, such as w8a8-dynamic",
           options.model.quantization);
  line.value("--load-format", "NAME", "dummy makes up the weights, for benchmarks",
             [&line, &options](const std::string& name) {
               // Other readers of the same files.
               if (name == "fastsafetensors" || name == "runai_streamer" || name == "instanttensor") {
                 return line.ignore("--load-format");
               }
               options.model.dummy_weights =
                   one_of(name, {"auto", "safetensors", "hf", "gguf", "dummy"}) == "dummy";
             });
}

void add_capacity_flags(CommandLine& line, EngineOptions& options) {
  line.section("Batch and cache");
  line.value("--max-model-len", "N", "Tokens of prompt and output together (what the model and memory allow)",
             [&options](const std::string& text) {
               if (text != "auto" && text != "-1") options.model.max_model_len = parse_integer(text, 1);
             });
  line.add("--max-num-seqs", "Requests in one step", options.scheduler.max_num_seqs);
  line.add("--max-num-batched-tokens", "Tokens in one step", options.scheduler.max_num_batched_tokens);
  line.add("--long-prefill-token-threshold", "Tokens of one prompt in a step; 0 sets no limit",
           options.scheduler.long_prefill_token_threshold, 0);
  line.value("--scheduling-policy", "NAME", "fcfs, or priority to heed the requests' own (fcfs)",
             [&options](const std::string& name) {
               options.scheduler.heeds_priority = one_of(name, {"fcfs", "priority"}) == "priority";
             });
  line.add("--block-size", "Tokens in a block of the KV cache", options.cache.block_size);
  line.value("--kv-cache-memory-bytes", "BYTES", "Size of the KV cache, such as 4G",
             [&options](const std::string& text) {
               options.cache.kv_cache_memory_bytes =
                   parse_integer(text, 1, std::numeric_limits<int64_t>::max());
             });
  line.add("--num-gpu-blocks-override", "Size of the KV cache, in blocks", options.cache.num_blocks);
  line.value("--kv-cache-dtype", "TYPE",
             "As --dtype, for the KV cache; or int16, or int8 (also called fp8), which halves it",
             [&options](const std::string& name) { options.cache.kv_cache_dtype = parse_cache_dtype(name); });
  line.add("--enable-prefix-caching", "", options.cache.enable_prefix_caching);
  line.toggle("--no-enable-prefix-caching", "Compute every prompt afresh",
              [&options] { options.cache.enable_prefix_caching = false; });
  line.value("--prefix-cache-dir", "FOLDER", "Keep computed prompts here, through eviction and restarts",
             [&options](const std::string& folder) {
               if (folder.empty()) throw UsageError("expected a folder");
               options.cache.prefix_cache_dir = std::filesystem::absolute(folder);
             });
  line.value("--prefix-cache-disk-bytes", "BYTES", "Most that it may hold (32G, or half of the free space)",
             [&options](const std::string& text) {
               options.cache.prefix_cache_disk_bytes =
                   parse_integer(text, 1, std::numeric_limits<int64_t>::max());
             });
}

void add_generation_config_flags(CommandLine& line, ServingOptions& options) {
  line.value("--generation-config", "NAME",
             "Sampling defaults: auto for the model's, vllm for none, or a folder",
             [&options](const std::string& name) {
               if (name.empty()) throw UsageError("expected auto, vllm or a folder");
               options.use_generation_config = name != "vllm";
               if (name == "auto" || name == "vllm") return;
               options.generation_config = std::filesystem::path(name) / "generation_config.json";
             });
  line.json("--override-generation-config", R"(Defaults in place of those, such as {"temperature": 0.6})",
            merging_json_reader([&line, &options](const Config& config) {
              read_generation_defaults(config);  // to check the values
              for (const std::string& key : config.keys()) {
                if (std::ranges::count(kSamplingDefaultKeys, key) > 0) continue;
                line.ignore("--override-generation-config." + key);
              }
              options.override_generation_config = config;
            }));
}

}  // namespace

EngineFlags::EngineFlags(CommandLine& line) {
  line.section("Engine");
  add_device_flags(line, options);
  line.add("--threads", "Compute threads (the physical cores that the process may use)",
           options.device.threads);
  line.add("--instruction-set", "NAME", "The CPU kernels to use", options.device.instruction_set);
  line.add("--skip-tokenizer-init", "Load no tokenizer, and take token ids only", skip_tokenizer_init);
  line.value("--seed", "N", "Make what is random repeat from run to run", [this](const std::string& text) {
    seed = parse_integer(text, std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max());
  });
  add_memory_flags(line, options.weights);
  add_weight_flags(line, options);
  add_pooling_flags(line, options.model.pooling);
  add_capacity_flags(line, options);
  add_parallel_flags(line, options);
  add_node_flags(line, options.parallel, node);
  add_kv_transfer_flags(line, transfer);
  add_host_expert_flags(line, options.device);
  add_graph_flags(line, options);
  add_speculation_flags(line, options);
  add_lora_flags(line, options.model.lora_modules);
  add_media_flags(line, media);
  line.check([this] { options.model.language_model_only = media.language_model_only; });
  add_vllm_flags(line);
  line.check([this] { check_options(options); });
}

ServingFlags::ServingFlags(CommandLine& line) : model_(line), engine_(line) {
  line.section("Requests");
  line.values("--served-model-name", "NAME", "What requests call the model (MODEL)",
              [this](const std::string& name) { options_.names.push_back(name); });
  line.add("--chat-template", "A Jinja template in place of the model's", options_.chat_template);
  line.json(
      "--default-chat-template-kwargs", "Template variables that requests may override",
      merging_json_reader([this](const Config& config) { options_.default_chat_template_kwargs = config; }));
  line.value("--tool-call-parser", "NAME", "How the model writes tool calls (as its template shows)",
             [this](const std::string& name) { options_.tool_call_parser = tool_format_named(name); });
  line.value("--reasoning-parser", "NAME", "How the model marks its reasoning (as its template shows)",
             [this](const std::string& name) { options_.reasoning_parser = reasoning_format_named(name); });
  line.toggle("--enable-auto-tool-choice", "", [] {});  // always on
  add_generation_config_flags(line, options_);
  line.add("--max-logprobs", "Most alternatives that a request may ask for", options_.max_logprobs, 0);
  line.add("--return-tokens-as-token-ids", "Name tokens token_id:N in log-probabilities",
           options_.return_tokens_as_token_ids);
}

std::vector<std::string> ServingFlags::names() const {
  return options_.names.empty() ? std::vector{model_.name()} : options_.names;
}

CheckpointParts ServingFlags::parts() const {
  return {.tokenizer = !engine_.skip_tokenizer_init, .weights = !engine_.options.model.dummy_weights};
}

ServedModel ServingFlags::load(const Checkpoint& checkpoint) const {
  ServingOptions options = options_;
  options.skip_tokenizer_init = engine_.skip_tokenizer_init;
  options.seed = engine_.seed;
  options.media = engine_.media;
  options.transfer = engine_.transfer;
  return {checkpoint, engine_.options, std::move(options)};
}

}  // namespace moraine::cli
