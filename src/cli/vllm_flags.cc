#include "cli/vllm_flags.h"

#include <array>

#include "cli/flag_values.h"

namespace moraine::cli {
namespace {

constexpr std::array kIgnoredToggles = {
    "--disable-cascade-attn",
    "--disable-chunked-mm-input",
    "--disable-custom-all-reduce",
    "--disable-fastapi-docs",
    "--disable-hybrid-kv-cache-manager",
    "--disable-log-requests",
    "--disable-log-stats",
    "--disable-uvicorn-access-log",
    "--enable-chunked-prefill",
    "--enable-dbo",
    "--enable-ep-weight-filter",
    "--enable-eplb",
    "--enable-log-requests",
    "--enable-prompt-tokens-details",
    "--enable-tokenizer-info-endpoint",
    "--no-disable-hybrid-kv-cache-manager",
    "--no-enable-chunked-prefill",
    "--no-enable-log-requests",
    "--no-enforce-eager",
    "--no-trust-remote-code",
    "--skip-mm-profiling",
    "--trust-remote-code",
};

constexpr std::array kIgnoredValues = {
    "--all2all-backend",
    "--api-server-count",
    "--attention-backend",
    "--cp-kv-cache-interleave-size",
    "--cpu-offload-gb",
    "--cuda-graph-sizes",
    "--data-parallel-address",
    "--data-parallel-backend",
    "--data-parallel-rpc-port",
    "--distributed-executor-backend",
    "--guided-decoding-backend",
    "--long-prefill-token-threshold",
    "--mamba-cache-mode",
    "--master-addr",
    "--master-port",
    "--max-cudagraph-capture-size",
    "--max-log-len",
    "--max-num-queued-tokens",
    "--max-parallel-loading-workers",
    "--max-seq-len-to-capture",
    "--mm-encoder-tp-mode",
    "--mm-processor-cache-gb",
    "--mm-processor-cache-type",
    "--optimization-level",
    "--prefix-caching-hash-algo",
    "--safetensors-load-strategy",
    "--scheduling-policy",
    "--stream-interval",
    "--swap-space",
    "--uvicorn-log-level",
};

constexpr std::array kIgnoredObjects = {
    "--attention-config",          "--eplb-config", "--model-loader-extra-config", "--profiler-config",
    "--structured-outputs-config",
};

struct MissingFeature {
  std::string_view names;
  const char* feature;
  const char* only_value = nullptr;  // the one value that works, beside "auto"
  const char* way_out = nullptr;     // where there is a better one than that value, or than leaving it out
};

constexpr const char* kNodeByNode = "vLLM's way of starting each node by hand";
constexpr const char* kUseMpirun =
    "leave it out, and start the same command on all nodes with mpirun or srun";
constexpr const char* kEditACopy = "leave it out, and edit that file in a copy of the model's folder";

constexpr auto kMissingToggles = std::to_array<MissingFeature>({
    {"--enable-lora", "LoRA"},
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
    {"--tokenizer-mode", "another tokenizer than tokenizer.json", "hf"},
    {"--chat-template-content-format", "a forced form of message content", "auto"},
    {"--logprobs-mode", "another kind of log-probability", "raw_logprobs"},
    {"--runner", "another task than generation", "generate"},
    {"--task", "another task than generation", "generate"},
    {"--ssl-certfile", "TLS"},
    {"--ssl-keyfile", "TLS"},
});

[[noreturn]] void refuse(const MissingFeature& missing, std::string_view value) {
  const std::string_view flag = missing.names.substr(missing.names.find("--"));
  std::string way_out = "leave it out";
  if (missing.only_value != nullptr) way_out = fmt::format("use {} {}", flag, missing.only_value);
  if (missing.way_out != nullptr) way_out = missing.way_out;
  throw Error("{}{}{} asks for {}, which is not supported; {}", flag, value.empty() ? "" : " ", value,
              missing.feature, way_out);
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
  line.toggle("--compiler-level", "", [&line] { line.ignore("-O"); });
  for (const char* level : {"-O0", "-O1", "-O2", "-O3"}) line.alias(level, "--compiler-level");
  for (const MissingFeature& missing : kMissingToggles) {
    line.toggle(std::string(missing.names), "", [&missing] { refuse(missing, ""); });
  }
  for (const MissingFeature& missing : kMissingValues) {
    line.value(std::string(missing.names), "", "", [&missing](const std::string& value) {
      if (missing.only_value == nullptr || (value != missing.only_value && value != "auto")) {
        refuse(missing, value);
      }
    });
  }
  // CLI11 sets flags in the order of their declaration, so the layout is known by then.
  line.value("--data-parallel-size-local", "", "", [&layout](const std::string& value) {
    if (value != "auto" && parse_integer(value, 0) != layout.data) {
      refuse({"--data-parallel-size-local", kNodeByNode, nullptr, kUseMpirun}, value);
    }
  });
}

}  // namespace moraine::cli
