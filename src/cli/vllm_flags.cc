#include "cli/vllm_flags.h"

#include <array>

#include "base/json.h"
#include "cli/flag_values.h"
#include "cli/json_keys.h"

namespace moraine::cli {
namespace {

// These ask for what is so anyway.
constexpr std::array kAcceptedToggles = {
    "--disable-cascade-attn",           "--disable-custom-all-reduce",
    "--disable-fastapi-docs",           "--disable-hybrid-kv-cache-manager",
    "--disable-log-requests",           "--disable-log-stats",
    "--disable-uvicorn-access-log",     "--enable-chunked-prefill",
    "--enable-ep-weight-filter",        "--enable-prompt-tokens-details",
    "--enable-tokenizer-info-endpoint", "--no-enable-eplb",
    "--no-enable-log-requests",         "--no-enforce-eager",
    "--no-trust-remote-code",
};

// These choose between ways to one result, bound what does not exist here, or only serve a flag that is
// refused.
constexpr std::array kIgnoredToggles = {
    "--enable-dbo",        "--enable-log-requests", "--no-disable-hybrid-kv-cache-manager",
    "--skip-mm-profiling", "--trust-remote-code",
};

constexpr std::array kIgnoredValues = {
    "--all2all-backend",
    "--api-server-count",
    "--attention-backend",
    "--cp-kv-cache-interleave-size",
    "--data-parallel-address",
    "--data-parallel-rpc-port",
    "--mamba-cache-mode",
    "--master-addr",
    "--master-port",
    "--max-log-len",
    "--max-parallel-loading-workers",
    "--max-seq-len-to-capture",
    "--mm-encoder-tp-mode",
    "--mm-processor-cache-gb",
    "--mm-processor-cache-type",
    "--prefix-caching-hash-algo",
    "--safetensors-load-strategy",
    "--stream-interval",
    "--swap-space",
    "--uvicorn-log-level",
};

constexpr std::array kIgnoredObjects = {"--eplb-config", "--model-loader-extra-config", "--profiler-config"};

struct MissingFeature {
  std::string_view names;
  const char* feature;
  const char* only_value = nullptr;  // the one value that works, beside "auto"
  const char* way_out = nullptr;     // where there is a better one than that value, or than leaving it out
};

constexpr const char* kNodeByNode = "vLLM's way of starting each node by hand";
constexpr const char* kUseMpirun =
    "leave it out, and start the same command on all nodes with mpirun or srun";
constexpr const char* kLargerSteps = "leave it out; a larger --max-num-batched-tokens cuts fewer";
constexpr const char* kEditACopy = "leave it out, and edit that file in a copy of the model's folder";

constexpr auto kMissingToggles = std::to_array<MissingFeature>({
    {"--enable-lora", "LoRA"},
    {"--enable-eplb", "moving experts between ranks"},
    {"--no-enable-chunked-prefill", "each prompt in one step", nullptr, kLargerSteps},
    {"--disable-chunked-mm-input", "each image in one step", nullptr, kLargerSteps},
    {"--enable-sleep-mode", "sleeping"},
    {"--enable-return-routed-experts", "each token's experts in replies"},
    {"--headless", kNodeByNode, nullptr, kUseMpirun},
});

constexpr auto kMissingValues = std::to_array<MissingFeature>({
    {"-pp,--pipeline-parallel-size", "pipeline parallelism", "1"},
    {"-dcp,--decode-context-parallel-size", "context parallelism", "1"},
    {"-pcp,--prefill-context-parallel-size", "context parallelism", "1"},
    {"--data-parallel-rank", kNodeByNode, "0", kUseMpirun},
    {"--data-parallel-start-rank", kNodeByNode, "0", kUseMpirun},
    {"--nnodes", kNodeByNode, "1", kUseMpirun},
    {"--node-rank", kNodeByNode, "0", kUseMpirun},
    {"--data-parallel-backend", "ranks that Ray places", "mp", kUseMpirun},
    {"--max-num-queued-tokens", "a queue that counts tokens", nullptr, "use --max-num-queued-reqs"},
    {"--kv-transfer-config", "transfer of the KV cache"},
    {"--lora-modules", "LoRA"},
    {"--hf-overrides", "overriding config.json", nullptr, kEditACopy},
    {"--rope-scaling", "overriding config.json", nullptr, kEditACopy},
    {"--override-generation-config", "overriding generation_config.json", nullptr, kEditACopy},
    {"--config", "flags from a YAML file", nullptr, "put them on the command line"},
    {"--config-format", "another config than config.json", "hf"},
    {"--mamba-ssm-cache-dtype", "a narrower recurrent state", "float32"},
    {"--weight-transfer-config", "replacing weights while serving"},
    {"--logits-processors", "a Python plug-in"},
    {"--reasoning-parser-plugin", "a Python plug-in"},
    {"--tool-parser-plugin", "a Python plug-in"},
    {"--tool-server", "tools that the server runs"},
    {"--tokenizer", "a tokenizer from another folder"},
    {"--chat-template-content-format", "a forced form of message content", "auto"},
    {"--logprobs-mode", "another kind of log-probability", "raw_logprobs"},
    {"--runner", "another task than generation", "generate"},
    {"--task", "another task than generation", "generate"},
    {"--ssl-certfile", "TLS"},
    {"--ssl-keyfile", "TLS"},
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

// Those that are harmless or not, by their values.
void add_flags_with_limits(CommandLine& line, const Layout& layout) {
  // CLI11 sets flags in the order of their declaration, so the layout is known by then.
  line.value("--data-parallel-size-local", "", "", [&line, &layout](const std::string& value) {
    if (value != "auto" && parse_integer(value, 0) != layout.data) {
      line.refuse("--data-parallel-size-local " + value, kNodeByNode, kUseMpirun);
    }
  });
  line.value("--distributed-executor-backend", "", "", [&line](const std::string& name) {
    if (name == "mp" || name == "uni" || name == "auto") return;
    line.refuse("--distributed-executor-backend " + name, "ranks that another program places", kUseMpirun);
  });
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
  line.value("--hf-token", "", "", [](const std::string& /*token*/) {
    throw UsageError("other users can read a command line; put the token in HF_TOKEN");
  });
}

}  // namespace

void add_vllm_flags(CommandLine& line, const Layout& layout) {
  const auto discard = [](const std::string& /*value*/) {};
  line.section("Ignored");
  for (const char* name : kIgnoredToggles) line.toggle(name, "", [] {});
  for (const char* name : kIgnoredValues) line.value(name, "", "", discard);
  for (const char* name : kIgnoredObjects) line.json(name, "", discard);
  line.without_effect({"Ignored"});

  line.section("vLLM");
  line.alias("--tensor-parallel", "--tensor-parallel-size");  // Python takes any start of a name
  for (const char* name : kAcceptedToggles) line.toggle(name, "", [] {});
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
  add_flags_with_limits(line, layout);
}

}  // namespace moraine::cli
