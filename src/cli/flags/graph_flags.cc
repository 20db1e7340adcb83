#include "cli/flags/graph_flags.h"

#include <algorithm>
#include <memory>

#include "base/json.h"
#include "cli/flags/ascend_flags.h"
#include "cli/parsing/flag_values.h"
#include "cli/parsing/json_keys.h"

namespace moraine::cli {
namespace {

// What has its meaning only once all flags are known.
struct GraphWishes {
  std::vector<int> older_sizes;  // --cuda-graph-sizes
  std::optional<bool> wants_graphs;
  bool is_level_zero = false;  // which has no graphs unless they are asked for
};

void add_sizes(const std::string& list, std::vector<int>& sizes) {
  const std::vector<int> more = parse_integers(list, 1);
  if (more.empty()) throw UsageError("the list is empty; for no graphs use --enforce-eager");
  std::ranges::copy(more, std::back_inserter(sizes));
}

void read_level(CommandLine& line, const std::string& flag, const std::string& level, GraphWishes& wishes) {
  wishes.is_level_zero = one_of(level, {"0", "1", "2", "3"}) == "0";
  if (!wishes.is_level_zero) line.ignore(fmt::format("{} {}", flag, level));
}

// The other keys tune a compiler that does not exist here.
void read_compilation_config(CommandLine& line, const Config& config, EngineOptions& options,
                             GraphWishes& wishes) {
  for_each_key(config.json(), [&](const std::string& path, const Json& value) {
    if (path == "cudagraph_capture_sizes") {
      std::ranges::copy(config.get<std::vector<int>>(path), std::back_inserter(options.graphs.capture_sizes));
      if (value.empty()) wishes.wants_graphs = false;
    } else if (path == "max_cudagraph_capture_size") {
      options.graphs.max_capture_size = parse_integer(to_text(value), 0);
    } else if (path == "cudagraph_mode" || path == "use_cudagraph") {
      wishes.wants_graphs = is_on(value) && value != "NONE" && value != "none";
      if (*wishes.wants_graphs) line.ignore("--compilation-config." + path);
    } else {
      line.ignore("--compilation-config." + path);
    }
  });
}

void settle_graphs(const GraphWishes& wishes, EngineOptions& options) {
  if (!wishes.wants_graphs.value_or(!wishes.is_level_zero)) options.graphs.enforce_eager = true;
  std::vector<int>& sizes = options.graphs.capture_sizes;
  std::optional<int>& max_size = options.graphs.max_capture_size;
  if (wishes.older_sizes.size() == 1 && sizes.empty() && !max_size) {
    max_size = wishes.older_sizes.front();
  } else {
    std::ranges::copy(wishes.older_sizes, std::back_inserter(sizes));
  }
  if (max_size && !sizes.empty() && *max_size != std::ranges::max(sizes)) {
    throw UsageError(
        "--max-cudagraph-capture-size is {}, but the list of graph sizes ends at {}; give only one",
        *max_size, std::ranges::max(sizes));
  }
}

}  // namespace

void add_graph_flags(CommandLine& line, EngineOptions& options) {
  const auto wishes = std::make_shared<GraphWishes>();
  line.section("Graphs");
  line.add("--enforce-eager", "Capture no graphs", options.graphs.enforce_eager);
  line.values("--cudagraph-capture-sizes", "N,N", "Graph sizes, in tokens",
              [&options](const std::string& list) { add_sizes(list, options.graphs.capture_sizes); });
  line.add("--max-cudagraph-capture-size", "Where the default list of those ends",
           options.graphs.max_capture_size, 0);
  line.values("--cuda-graph-sizes", "", "",
              [wishes](const std::string& list) { add_sizes(list, wishes->older_sizes); });
  line.values("--graph-batch-sizes", "N,N", "Graph sizes, in requests", [&options](const std::string& list) {
    if (!options.graphs.graph_batch_sizes) options.graphs.graph_batch_sizes.emplace();
    add_sizes(list, *options.graphs.graph_batch_sizes);
  });

  const auto read_config = json_reader([&line, &options, wishes](const Config& config) {
    read_compilation_config(line, config, options, *wishes);
  });
  line.json("-cc,--compilation-config", "Or -cc: vLLM's keys for graphs",
            [&line, wishes, read_config](const std::string& text) {
              text.size() == 1 ? read_level(line, "--compilation-config", text, *wishes) : read_config(text);
            });
  line.alias("-O", "--compilation-config");
  line.value("--optimization-level", "", "", [&line, wishes](const std::string& level) {
    read_level(line, "--optimization-level", level, *wishes);
  });
  for (const int level : {0, 1, 2, 3}) {
    line.alias(fmt::format("-O{}", level), fmt::format("--optimization-level={}", level));
  }
  line.check([wishes, &options] { settle_graphs(*wishes, options); });

  add_ascend_flags(line, options);
  line.add("--max-graphs", "Most graph sizes (what the platform's streams allow)", options.graphs.max_graphs);
  line.value("--hccl-op-expansion-mode", "MODE", "default or aiv, for Ascend's stream budget",
             [&options](const std::string& name) {
               const bool is_aiv = name == "AIV" || one_of(name, {"default", "aiv"}) == "aiv";
               options.graphs.hccl_op_expansion_mode =
                   is_aiv ? HcclExpansionMode::aiv : HcclExpansionMode::standard;
             });
}

}  // namespace moraine::cli
