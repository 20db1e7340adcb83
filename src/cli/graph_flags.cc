#include "cli/graph_flags.h"

#include <algorithm>

#include "cli/flag_values.h"

namespace moraine::cli {
namespace {

using SizesSetter = std::function<void(const std::vector<int>&)>;

// Takes the list at the end of `path` for graph sizes. The other keys tune what does not exist here.
void read_graph_sizes(CommandLine& line, const Config& config, const std::string& name,
                      std::span<const std::string_view> path, const SizesSetter& add) {
  for (const std::string& key : config.keys()) {
    const std::string full_name = fmt::format("{}.{}", name, key);
    if (key != path.front() || !config.has(key)) {
      line.ignore(full_name);
    } else if (path.size() > 1) {
      read_graph_sizes(line, config.get<Config>(key), full_name, path.subspan(1), add);
    } else {
      add(config.get<std::vector<int>>(key));
    }
  }
}

}  // namespace

void add_graph_flags(CommandLine& line, EngineOptions& options) {
  const SizesSetter add_tokens = [&options](const std::vector<int>& sizes) {
    std::ranges::copy(sizes, std::back_inserter(options.capture_sizes));
  };
  const SizesSetter add_requests = [&options](const std::vector<int>& sizes) {
    if (!options.graph_batch_sizes) options.graph_batch_sizes.emplace();
    std::ranges::copy(sizes, std::back_inserter(*options.graph_batch_sizes));
  };
  const auto listed = [](const SizesSetter& add) {
    return [add](const std::string& list) {
      if (list.empty()) throw UsageError("the list is empty; for no graphs use --enforce-eager");
      add(parse_integers(list, 1));
    };
  };
  const auto sizes_at = [&line](const char* flag, std::vector<std::string_view> path,
                                const SizesSetter& add) {
    return json_reader([&line, flag, path = std::move(path), add](const Config& config) {
      read_graph_sizes(line, config, flag, path, add);
    });
  };
  const auto read_compilation = sizes_at("--compilation-config", {"cudagraph_capture_sizes"}, add_tokens);

  line.section("Graphs");
  line.add("--enforce-eager", "Capture no graphs", options.enforce_eager);
  line.values("--cudagraph-capture-sizes", "N,N", "Graph sizes, in tokens", listed(add_tokens));
  line.values("--graph-batch-sizes", "N,N", "Graph sizes, in requests", listed(add_requests));
  line.json("-cc,--compilation-config", "Or -cc: read for cudagraph_capture_sizes",
            [&line, read_compilation](const std::string& text) {
              const bool is_level = text.size() == 1 && text >= "0" && text <= "3";
              is_level ? line.ignore("--compilation-config " + text) : read_compilation(text);
            });
  line.alias("-O", "--compilation-config");
  line.json("--additional-config", "Read for torchair_graph_config.graph_batch_sizes",
            sizes_at("--additional-config", {"torchair_graph_config", "graph_batch_sizes"}, add_requests));
  line.add("--max-graphs", "Most graph sizes (what the platform's streams allow)", options.max_graphs);
  line.value("--hccl-op-expansion-mode", "MODE", "default or aiv, for Ascend's stream budget",
             [&options](const std::string& name) {
               const bool is_aiv = name == "AIV" || one_of(name, {"default", "aiv"}) == "aiv";
               options.hccl_op_expansion_mode = is_aiv ? HcclExpansionMode::aiv : HcclExpansionMode::standard;
             });
}

}  // namespace moraine::cli
