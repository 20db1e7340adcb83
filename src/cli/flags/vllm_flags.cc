#include "cli/flags/vllm_flags.h"

#include <algorithm>
#include <array>
#include <sstream>

#include "base/json.h"
#include "cli/parsing/flag_values.h"
#include "cli/parsing/json_keys.h"

namespace moraine::cli {
namespace {

// Names of flags, with spaces between them.
using FlagNames = const char*;

// These ask for what is so anyway.
constexpr FlagNames kAcceptedToggles =
    "--disable-cascade-attn --disable-custom-all-reduce --disable-fastapi-docs "
    "--disable-frontend-multiprocessing --disable-hybrid-kv-cache-manager --disable-log-requests "
    "--disable-log-stats --disable-uvicorn-access-log --enable-chunked-prefill --enable-ep-weight-filter "
    "--enable-prompt-tokens-details --enable-reasoning --enable-request-id-headers "
    "--enable-tokenizer-info-endpoint --no-enable-log-requests --numa-bind --use-v2-block-manager";

struct IgnoredFlags {
  FlagNames toggles = "";
  FlagNames values = "";
  FlagNames lists = "";
  FlagNames objects = "";
};

// By why they can change no answer.
constexpr auto kIgnoredFlags = std::to_array<IgnoredFlags>({
    // They choose between kernels, or between ways for ranks to talk.
    {.toggles = "--dcp-q-replicate --disable-nccl-for-dp-synchronization --enable-batch-sharded-sampling "
                "--enable-dbo --enable-flashinfer-autotune --enable-hc-sp --enable-shm-tensor-arena "
                "--kv-sharing-fast-prefill --monokernel --use-fp64-gumbel --enable-flash-late-interaction",
     .values = "--all2all-backend --attention-backend --cpu-distributed-timeout-seconds "
               "--dbo-decode-token-threshold --dbo-prefill-token-threshold --distributed-timeout-seconds "
               "--dp-sync-interval --expert-placement-strategy --gdn-prefill-backend --kda-decode-backend "
               "--kda-prefill-backend --linear-backend --mamba-backend --mamba-ssu-algorithm "
               "--max-seq-len-to-capture --model-impl --moe-backend --num-scheduler-steps --performance-mode "
               "--shm-tensor-arena-slot-mb --shm-tensor-arena-slots --sparse-indexer-topk-backend "
               "--ubatch-size",
     .objects = "--ir-op-priority --kernel-config --mamba-config --watchdog-config"},
    // They tune vLLM's caches and their admission. A recurrent state is never narrower than fp32 here.
    {.toggles = "--calculate-kv-scales --enable-extensible-kv-cache --enable-mamba-cache-stochastic-rounding "
                "--enable-mamba-shared-prefix-checkpoint --no-disable-hybrid-kv-cache-manager "
                "--scheduler-reserve-full-isl --swa-bounded-replay --use-replayssm",
     .values = "--mamba-block-size --mamba-cache-dtype --mamba-cache-mode --mamba-cache-philox-rounds "
               "--mamba-ssm-cache-dtype --max-long-partial-prefills --max-num-partial-prefills "
               "--preemption-mode --prefix-cache-retention-interval --prefix-caching-hash-algo "
               "--prefix-match-unit --replayssm-buffer-len --swap-space --watermark"},
    // They are about reading the same files, or about Python code that is never run.
    {.toggles = "--allow-deprecated-quantization --enable-cumem-allocator --fail-on-environ-validation "
                "--trust-remote-code --use-tqdm-on-load",
     .values = "--code-revision --max-parallel-loading-workers --pt-load-map-location "
               "--safetensors-load-strategy --safetensors-prefetch-block-size "
               "--safetensors-prefetch-num-threads",
     .lists = "--ignore-patterns",
     .objects = "--model-loader-extra-config"},
    // They say where and how images are prepared, or concern video.
    {.toggles = "--disable-mm-preprocessor-cache --interleave-mm-strings --mm-device-do-normalize "
                "--skip-mm-profiling",
     .values =
         "--mm-encoder-attn-backend --mm-encoder-tp-mode --mm-hasher-algorithm --mm-ipc-gpu-memory-gb "
         "--mm-processor-cache-gb --mm-processor-cache-type --mm-processor-device "
         "--mm-shm-cache-max-object-size-mb --mm-tensor-ipc --video-pruning-method --video-pruning-rate"},
    // They tune the Python front end. A template is tried out for the form of content that it takes.
    {.toggles = "--enable-offline-docs",
     .values = "--api-server-count --chat-template-content-format --fingerprint-mode --fingerprint-value "
               "--h11-max-header-count --h11-max-incomplete-event-size --renderer-num-workers --root-path "
               "--stream-interval --tokenizer-pool-size"},
    // They shape vLLM's logs, statistics and profiles. No prompt or output is ever logged here.
    {.toggles = "--aggregate-engine-logging --cudagraph-metrics --enable-layerwise-nvtx-tracing "
                "--enable-log-deltas --enable-log-outputs --enable-log-requests "
                "--enable-logging-iteration-details --enable-mfu-metrics --enable-mm-processor-stats "
                "--jit-monitor-verbose --kv-cache-metrics --log-error-stack --ray-workers-use-nsight",
     .values = "--jit-monitor-mode --kv-cache-metrics-sample --log-config-file --log-level --max-log-len "
               "--show-hidden-metrics-for-version --uvicorn-log-level",
     .objects = "--custom-histogram-buckets --logging-config --profiler-config"},
    // They size and shape vLLM's slots for adapters. Here all are loaded, each at its own rank.
    {.toggles = "--enable-mixed-moe-lora-format --enable-moe-shared-loras --enable-tower-connector-lora "
                "--fully-sharded-loras --specialize-active-lora",
     .values = "--lora-dtype --lora-extra-vocab-size --max-cpu-loras --max-lora-rank --max-loras"},
    // They spread the same work or cache in another way.
    {.values = "--decode-context-parallel-size --kv-offloading-size --prefill-context-parallel-size"},
    // Without it, its routes are a 404.
    {.toggles = "--enable-sleep-mode"},
    // They only serve a flag that is refused or ignored.
    {.toggles = "--enable-nccl-comm-suspend --sleep-mode-offload-cudagraph",
     .values = "--cp-kv-cache-interleave-size --data-parallel-supervisor-port --dcp-comm-backend "
               "--dcp-kv-cache-interleave-size --elastic-ep-max-dp-size --kv-offloading-backend "
               "--offload-backend --offload-num-in-group --offload-prefetch-step --sleep-mode-backend",
     .lists = "--collect-detailed-traces --cpu-offload-params --offload-params"},
});

// Python takes any start of a name, and these starts are in wide use. The rest are vLLM's own short forms.
constexpr auto kVllmAliases = std::to_array<std::pair<const char*, const char*>>({
    {"--tensor-parallel", "--tensor-parallel-size"},
    {"--kv-cache-memory", "--kv-cache-memory-bytes"},
    {"-ac", "--attention-config"},
    {"-dcp", "--decode-context-parallel-size"},
    {"-pcp", "--prefill-context-parallel-size"},
});

struct MissingFeature {
  std::string_view names;
  const char* feature;
  const char* only_value = nullptr;  // the one value that works, beside "auto"
  const char* way_out = nullptr;     // where there is a better one than that value, or than leaving it out
};

constexpr const char* kLargerSteps = "leave it out; a larger --max-num-batched-tokens cuts fewer";
constexpr const char* kPlugIn = "a Python plug-in";

constexpr auto kMissingToggles = std::to_array<MissingFeature>({
    {"--no-enable-chunked-prefill", "each prompt in one step", nullptr, kLargerSteps},
    {"--disable-chunked-mm-input", "each image in one step", nullptr, kLargerSteps},
    {"--enable-return-routed-experts", "each token's experts in replies"},
    {"--data-parallel-multi-port-external-lb", "a port for each replica"},
    {"--enable-elastic-ep", "adding ranks while serving"},
    {"--enable-fault-tolerance", "going on without a lost rank"},
    {"--disable-sliding-window", "a model without its sliding window"},
    {"--enable-prompt-embeds", "prompts as embeddings"},
    {"--enable-mm-embeds", "images as embeddings"},
    {"--mm-encoder-only", "a vision encoder by itself"},
    {"--tokens-only", "vLLM's route for bare tokens", nullptr, "use --skip-tokenizer-init"},
    {"--trust-request-chat-template", "templates in requests", nullptr, "use --chat-template"},
    {"--exclude-tools-when-tool-choice-none", "dropping tools from a prompt", nullptr, "send no tools"},
    {"--enable-force-include-usage", "usage in every stream", nullptr, "send stream_options.include_usage"},
    {"--enable-per-request-metrics", "times in replies", nullptr, "leave it out; the log has them"},
    {"--enable-server-load-tracking", "the route /load", nullptr, "leave it out, and read /metrics"},
    {"--return-sampling-mask", "sampling masks in replies"},
    {"--enable-ssl-refresh", "reading new certificates while serving", nullptr,
     "restart the server for them"},
});

constexpr auto kMissingValues = std::to_array<MissingFeature>({
    {"--max-num-queued-tokens", "a queue that counts tokens", nullptr, "use --max-num-queued-reqs"},
    {"--lora-target-modules", "only a part of each adapter"},
    {"--hf-config-path", "a config from another folder", nullptr, "use --hf-overrides"},
    {"--config-format", "another config than config.json", "hf"},
    {"--weight-transfer-config", "replacing weights while serving"},
    {"--io-processor-plugin", kPlugIn},
    {"--logits-processors", kPlugIn},
    {"--middleware", kPlugIn},
    {"--model-class-overrides", kPlugIn},
    {"--reasoning-parser-plugin", kPlugIn},
    {"--scheduler-cls", kPlugIn},
    {"--tool-parser-plugin", kPlugIn},
    {"--worker-cls", kPlugIn, "auto"},
    {"--worker-extension-cls", kPlugIn},
    {"--tool-server", "tools that the server runs"},
    {"--logprobs-mode", "another kind of log-probability", "raw_logprobs"},
    {"--response-role", "another role in replies", "assistant"},
    {"--quantization-config", "a recipe for each kind of layer", nullptr, "use --quantization"},
    {"--kv-cache-dtype-skip-layers", "a cache type for each layer"},
    {"--offload-group-size", "weights outside the device's memory", "0"},
    {"--kv-events-config", "publishing the cache's events"},
    {"--ec-transfer-config", "transfer of encoded images"},
    {"--max-num-scheduled-tokens", "a second limit on a step", nullptr, "use --max-num-batched-tokens"},
    {"--max-num-active-seqs", "a second limit on a step", nullptr, "use --max-num-seqs"},
    {"--device-ids", "a choice of devices", nullptr, "set CUDA_VISIBLE_DEVICES"},
    {"--watermark-config", "watermarked output"},
    {"--otlp-traces-endpoint", "OpenTelemetry traces"},
    {"--uds", "a Unix socket", nullptr, "use --host and --port"},
});

// A value is repeated only where it is one of a few: others may hold a password.
void refuse(CommandLine& line, const MissingFeature& missing, std::string_view value = {}) {
  const std::string flag(missing.names.substr(missing.names.find("--")));
  const bool has_choices = missing.only_value != nullptr;
  std::string way_out = has_choices ? fmt::format("use {} {}", flag, missing.only_value) : "leave it out";
  if (missing.way_out != nullptr) way_out = missing.way_out;
  line.refuse(has_choices ? fmt::format("{} {}", flag, value) : flag, missing.feature, way_out);
}

void read_structured_outputs_config(CommandLine& line, const Config& config) {
  for_each_key(config.json(), [&line](const std::string& path, const Json& value) {
    const std::string key = "--structured-outputs-config." + path;
    if (path == "backend" || path == "disable_fallback") {
      line.ignore(key);
    } else if (path == "reasoning_parser" && is_on(value)) {
      line.refuse(key, "a parser in this place", "use --reasoning-parser");
    } else if (is_on(value)) {
      line.refuse(key, "another form of structured output");
    }
  });
}

void read_attention_config(CommandLine& line, const Config& config) {
  for_each_key(config.json(), [&line](const std::string& path, const Json& value) {
    const std::string key = "--attention-config." + path;
    path == "use_non_causal" && is_on(value) ? line.refuse(key, "attention to later tokens")
                                             : line.ignore(key);
  });
}

// The model's format says how its reasoning is marked, and the usual marks ask for nothing else.
void read_reasoning_config(CommandLine& line, const Config& config) {
  for_each_key(config.json(), [&line](const std::string& path, const Json& value) {
    const std::string key = "--reasoning-config." + path;
    const bool is_usual =
        path == "reasoning_parser" || !is_on(value) || value == "<think>" || value == "</think>";
    is_usual ? line.ignore(key) : line.refuse(key, "other marks around reasoning");
  });
}

void read_media_io_kwargs(CommandLine& line, const Config& config) {
  for_each_key(config.json(), [&line](const std::string& path, const Json& /*value*/) {
    const std::string key = "--media-io-kwargs." + path;
    path.starts_with("image.") ? line.refuse(key, "another way to decode images") : line.ignore(key);
  });
}

// Those that are harmless or not, by their values.
void add_flags_with_limits(CommandLine& line) {
  line.value("--tokenizer-mode", "", "", [&line](const std::string& mode) {
    if (mode == "hf" || mode == "auto") return;
    // These choose a family's chat format, which the checkpoint does here.
    if (mode == "deepseek_v32" || mode == "deepseek_v4" || mode == "qwen4") {
      return line.ignore("--tokenizer-mode");
    }
    line.refuse("--tokenizer-mode " + mode, "another tokenizer than the checkpoint's",
                "use --tokenizer-mode hf");
  });
  line.value("--cpu-offload-gb", "", "", [&line](const std::string& size) {
    if (parse_number(size, 0) > 0) {
      line.refuse("--cpu-offload-gb " + size, "weights outside the device's memory");
    }
  });
  line.value("--guided-decoding-backend", "", "", [&line](const std::string& name) {
    if (name.find(':') == name.npos) return line.ignore("--guided-decoding-backend");
    line.refuse("--guided-decoding-backend " + name, "another form of structured output");
  });
  line.json("--structured-outputs-config", "",
            json_reader([&line](const Config& config) { read_structured_outputs_config(line, config); }));
  line.json("--attention-config", "",
            json_reader([&line](const Config& config) { read_attention_config(line, config); }));
  line.json("--reasoning-config", "",
            json_reader([&line](const Config& config) { read_reasoning_config(line, config); }));
  line.json("--media-io-kwargs", "",
            json_reader([&line](const Config& config) { read_media_io_kwargs(line, config); }));
  line.value("--hf-token", "", "", [](const std::string& /*token*/) {
    throw UsageError("other users can read a command line; put the token in HF_TOKEN");
  });
}

// Some mean something to one command, which has declared them by now.
std::vector<std::string> undeclared(const CommandLine& line, FlagNames names) {
  std::vector<std::string> left;
  std::istringstream words(names);
  for (std::string name; words >> name;) {
    if (!line.declares(name)) left.push_back(name);
  }
  return left;
}

void add_ignored_flags(CommandLine& line) {
  const auto discard = [](const std::string& /*value*/) {};
  line.section("Ignored");
  for (const IgnoredFlags& kind : kIgnoredFlags) {
    for (const std::string& name : undeclared(line, kind.toggles)) line.toggle(name, "", [] {});
    for (const std::string& name : undeclared(line, kind.values)) line.value(name, "", "", discard);
    for (const std::string& name : undeclared(line, kind.lists)) line.values(name, "", "", discard);
    for (const std::string& name : undeclared(line, kind.objects)) line.json(name, "", discard);
  }
  line.without_effect({"Ignored"});
}

}  // namespace

void add_vllm_flags(CommandLine& line) {
  add_ignored_flags(line);
  line.section("vLLM");
  for (const auto& [alias, flag] : kVllmAliases) line.alias(alias, flag);
  for (const std::string& name : undeclared(line, kAcceptedToggles)) line.toggle(name, "", [] {});
  for (const MissingFeature& missing : kMissingToggles) {
    line.toggle(std::string(missing.names), "", [&line, &missing] { refuse(line, missing); });
  }
  for (const MissingFeature& missing : kMissingValues) {
    line.value(std::string(missing.names), "", "", [&line, &missing](const std::string& value) {
      if (missing.only_value == nullptr || (value != missing.only_value && value != "auto")) {
        refuse(line, missing, value);
      }
    });
  }
  add_flags_with_limits(line);
}

}  // namespace moraine::cli
