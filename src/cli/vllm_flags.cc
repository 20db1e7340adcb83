#include "cli/vllm_flags.h"

#include <array>

namespace moraine::cli {
namespace {

constexpr std::array kIgnoredToggles = {
    "--disable-cascade-attn",
    "--disable-custom-all-reduce",
    "--disable-fastapi-docs",
    "--disable-log-requests",
    "--disable-log-stats",
    "--disable-uvicorn-access-log",
    "--enable-chunked-prefill",
    "--enable-log-requests",
    "--enable-prompt-tokens-details",
    "--enable-tokenizer-info-endpoint",
    "--no-enable-chunked-prefill",
    "--no-enable-log-requests",
    "--no-enforce-eager",
    "--no-trust-remote-code",
    "--trust-remote-code",
};

constexpr std::array kIgnoredValues = {
    "--all2all-backend",
    "--api-server-count",
    "--attention-backend",
    "--compilation-config.cudagraph-mode",
    "--cpu-offload-gb",
    "--cuda-graph-sizes",
    "--data-parallel-address",
    "--data-parallel-backend",
    "--data-parallel-rpc-port",
    "--distributed-executor-backend",
    "--download-dir",
    "--guided-decoding-backend",
    "--long-prefill-token-threshold",
    "--max-cudagraph-capture-size",
    "--max-log-len",
    "--max-num-queued-tokens",
    "--max-parallel-loading-workers",
    "--max-seq-len-to-capture",
    "--mm-encoder-tp-mode",
    "--mm-processor-cache-gb",
    "--mm-processor-cache-type",
    "--model-loader-extra-config",
    "--optimization-level",
    "--prefix-caching-hash-algo",
    "--safetensors-load-strategy",
    "--scheduling-policy",
    "--stream-interval",
    "--structured-outputs-config",
    "--swap-space",
    "--uvicorn-log-level",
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

constexpr auto kMissingToggles = std::to_array<MissingFeature>({
    {"--enable-lora", "LoRA"},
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
    {"--hf-overrides", "overriding config.json"},
    {"--rope-scaling", "overriding config.json"},
    {"--override-generation-config", "overriding generation_config.json"},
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
  for (const char* name : kIgnoredToggles) line.toggle(name, "", [&line, name] { line.ignore(name); });
  for (const char* name : kIgnoredValues) {
    line.value(name, "", "", [&line, name](const std::string& /*value*/) { line.ignore(name); });
  }
  line.alias("-cc.cudagraph-mode", "--compilation-config.cudagraph-mode");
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
