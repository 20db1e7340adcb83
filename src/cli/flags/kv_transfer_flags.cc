#include "cli/flags/kv_transfer_flags.h"

#include <algorithm>
#include <array>

#include <fmt/format.h>

#include "base/json.h"
#include "checkpoint/config.h"
#include "cli/parsing/flag_values.h"
#include "transfer/allowed_hosts.h"

namespace moraine::cli {
namespace {

// With the role kv_both, these keep a cache outside memory, and send it to no other server.
constexpr auto kOffloaders = std::to_array<std::string_view>(
    {"AscendStoreConnector", "FlexKVConnectorV1", "HF3FSKVConnector", "LMCacheAscendConnector",
     "LMCacheConnectorV1", "LMCacheMPConnector", "MooncakeConnectorStoreV1", "MooncakeStoreConnector",
     "OffloadingConnector", "SimpleCPUOffloadConnector", "UCMConnector"});

// They choose and tune a transport, and here there is one.
constexpr auto kTransportKeys = std::to_array<std::string_view>(
    {"enable_permute_local_kv", "engine_id", "kv_buffer_device", "kv_buffer_size", "kv_connector",
     "kv_connector_extra_config", "kv_connector_module_path", "kv_parallel_size", "kv_rank"});

std::string read_choice(const Config& config, const std::string& key,
                        std::initializer_list<std::string_view> names) {
  const auto name = config.get<std::string>(key);
  if (std::ranges::count(names, name) == 0) {
    config.reject(key, fmt::format("must be one of {}", fmt::join(names, ", ")));
  }
  return name;
}

// vllm-ascend's examples write it as a string.
int read_port(const Config& config, const std::string& key) {
  constexpr int kHighestPort = 65535;
  const Json& value = config.json().at(key);
  return parse_integer(value.is_string() ? value.get<std::string>() : to_text(value), 0, kHighestPort);
}

void read_transfer_key(const Config& config, const std::string& key, CommandLine& line,
                       transfer::Options& options) {
  if (key == "kv_role") {
    const std::string role = read_choice(config, key, {"kv_producer", "kv_consumer", "kv_both"});
    options.produces = role != "kv_consumer";
    options.consumes = role != "kv_producer";
  } else if (key == "kv_ip") {
    options.host = config.get<std::string>(key);
    if (options.host.empty() || options.host == "0.0.0.0" || options.host == "::") {
      config.reject(key, "must be the address under which consumers reach this machine");
    }
  } else if (key == "kv_port") {
    options.port = read_port(config, key);
  } else if (key == "allowed_producers") {
    options.allowed_producers = config.get<std::vector<std::string>>(key);
    std::ranges::for_each(options.allowed_producers, transfer::check_allowed_host);
  } else if (key == "kv_load_failure_policy") {
    options.recomputes = read_choice(config, key, {"recompute", "fail"}) == "recompute";
  } else if (std::ranges::count(kTransportKeys, key) > 0) {
    line.ignore("--kv-transfer-config." + key);
  } else {
    config.reject(key,
                  "is not known; give kv_role, kv_ip, kv_port, allowed_producers or kv_load_failure_policy");
  }
}

void read_transfer_config(const Config& config, CommandLine& line, transfer::Options& options) {
  if (config.get<std::string>("kv_role", "kv_both") == "kv_both" &&
      std::ranges::count(kOffloaders, config.get<std::string>("kv_connector", "")) > 0) {
    return line.ignore("--kv-transfer-config (--prefix-cache-dir keeps a cache outside memory)");
  }
  for (const std::string& key : config.keys()) {
    if (config.has(key)) read_transfer_key(config, key, line, options);
  }
  if (!options.is_on() && !config.keys().empty()) config.reject("kv_role", "is missing");
}

}  // namespace

void add_kv_transfer_flags(CommandLine& line, transfer::Options& options) {
  line.json(
      "--kv-transfer-config", R"(Prefill and decode apart, such as {"kv_role": "kv_producer"})",
      json_reader([&line, &options](const Config& config) { read_transfer_config(config, line, options); }));
}

}  // namespace moraine::cli
