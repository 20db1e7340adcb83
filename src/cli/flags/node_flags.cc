#include "cli/flags/node_flags.h"

#include <memory>

#include "cli/parsing/flag_values.h"
#include "comm/world.h"

namespace moraine::cli {
namespace {

constexpr const char* kOnAllNodes =
    "leave it out, and start the same command on all nodes with mpirun or srun";

struct NodeWishes {
  std::optional<int> num_replicas;
  bool is_one_replica = false;  // behind a balancer, as each of the others
  int num_nodes = 1;
};

void keep_own_replicas(CommandLine& line, const NodeWishes& wishes, ParallelOptions& options) {
  Layout& layout = options.layout;
  const std::optional<Launch> launch = find_launch();
  if (launch &&
      launch->size == int64_t{layout.tensor} * layout.data * std::min(options.num_stages, kMaxRanks)) {
    return;
  }
  if (layout.data % wishes.num_nodes != 0) {
    return line.refuse(fmt::format("--nnodes {}", wishes.num_nodes),
                       "a replica on nodes that are started by hand", kOnAllNodes);
  }
  const int own = wishes.num_replicas.value_or(wishes.is_one_replica ? 1 : layout.data / wishes.num_nodes);
  if (own == 0) return line.refuse("--data-parallel-size-local 0", "a server without a model", kOnAllNodes);
  if (own > layout.data) throw UsageError("--data-parallel-size-local is more than --data-parallel-size");
  if (own == layout.data) return;
  line.ignore(
      fmt::format("the other nodes' part of --data-parallel-size {} (this server runs -dp {} by itself; "
                  "mpirun or srun would join them)",
                  layout.data, own));
  layout.data = own;
}

}  // namespace

void add_node_flags(CommandLine& line, ParallelOptions& options) {
  const auto wishes = std::make_shared<NodeWishes>();
  line.value("-dpl,--data-parallel-size-local", "", "", [wishes](const std::string& count) {
    if (count != "auto") wishes->num_replicas = parse_integer(count, 0);
  });
  line.value("-dpn,--data-parallel-rank", "", "",
             [wishes](const std::string& /*rank*/) { wishes->is_one_replica = true; });
  line.toggle("--data-parallel-external-lb", "", [wishes] { wishes->is_one_replica = true; });
  line.value("--nnodes", "", "",
             [wishes](const std::string& count) { wishes->num_nodes = parse_integer(count, 1); });
  line.toggle("--headless", "", [&line] {
    line.refuse("--headless", "a node that works for a server which was started by hand", kOnAllNodes);
  });
  line.value("--distributed-executor-backend", "", "", [&line](const std::string& name) {
    if (name == "mp" || name == "uni" || name == "auto") return;
    if (name == "ray") {
      return line.ignore("--distributed-executor-backend ray (all ranks run on this machine)");
    }
    line.refuse("--distributed-executor-backend " + name, "ranks that another program places", kOnAllNodes);
  });
  line.value("-dpb,--data-parallel-backend", "", "", [&line](const std::string& name) {
    if (one_of(name, {"auto", "mp", "ray"}) == "ray") line.ignore("--data-parallel-backend ray");
  });
  line.check([&line, &options, wishes] { keep_own_replicas(line, *wishes, options); });
}

}  // namespace moraine::cli
