#include "cli/flags/node_flags.h"

#include <memory>
#include <numeric>

#include "cli/parsing/flag_values.h"
#include "comm/world.h"

namespace moraine::cli {
namespace {

// vLLM has two sets of these flags. One deals out ranks evenly, and the other gives a node whole replicas.
struct NodeArguments {
  bool is_headless = false;

  int num_nodes = 1;
  int node_rank = 0;
  std::string master_host;
  int master_port = 29501;

  std::optional<int> num_replicas;
  int first_replica = 0;
  std::string data_parallel_host;
  int data_parallel_port = 29550;

  bool is_one_replica = false;  // behind a load balancer, as each of the others
  bool has_hybrid_lb = false;
  bool is_placed_by_ray = false;  // so nobody will start the other nodes

  bool serves_by_itself() const {
    return is_one_replica || has_hybrid_lb || is_placed_by_ray || (first_replica > 0 && !is_headless);
  }
};

// Replicas on different servers would share nothing but experts, so each server holds all of those.
void keep_own_replicas(CommandLine& line, const NodeArguments& given, Layout& layout) {
  if (given.is_headless || layout.data % given.num_nodes != 0) {
    return line.refuse(given.is_headless ? "--headless" : fmt::format("--nnodes {}", given.num_nodes),
                       "a load balancer over servers that span nodes",
                       "start each server with a -dp of its own, and without --data-parallel-rank");
  }
  const int own = given.num_replicas.value_or(given.is_one_replica ? 1 : layout.data / given.num_nodes);
  if (own == layout.data) return;
  line.ignore(
      fmt::format("the other servers' part of --data-parallel-size {} (this one runs -dp {} by itself)",
                  layout.data, own));
  layout.data = own;
}

std::vector<int> even_share_of_ranks(const NodeArguments& given, int world_size) {
  if (world_size % given.num_nodes != 0) {
    throw UsageError("--nnodes {} does not divide the {} ranks of -tp, -dp and -pp", given.num_nodes,
                     world_size);
  }
  const int share = world_size / given.num_nodes;
  std::vector<int> ranks(share);
  std::iota(ranks.begin(), ranks.end(), given.node_rank * share);
  return ranks;
}

std::vector<int> ranks_of_replicas(const NodeArguments& given, const ParallelOptions& options) {
  const Layout& layout = options.layout;
  const int first = given.first_replica;
  const int count = given.num_replicas.value_or(layout.data - first);
  if (count < 1 || count > layout.data - first) {
    throw UsageError("--data-parallel-start-rank {} puts this node's replicas beyond --data-parallel-size {}",
                     first, layout.data);
  }
  std::vector<int> ranks;
  for (int rank = 0; rank < options.world_size(); ++rank) {
    const int replica = layout.replica_of(rank % layout.num_ranks());
    if (replica >= first && replica < first + count) ranks.push_back(rank);
  }
  return ranks;
}

std::string head_host(const NodeArguments& given) {
  const bool takes_master =
      given.data_parallel_host.empty() || (given.num_nodes > 1 && !given.master_host.empty());
  std::string host = takes_master ? given.master_host : given.data_parallel_host;
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host == "0.0.0.0" || host == "::") {
    throw UsageError("{} is no address at which other nodes reach the head node; give its own", host);
  }
  return host.empty() ? "127.0.0.1" : host;
}

std::optional<ClusterNode> cluster_node(CommandLine& line, const NodeArguments& given,
                                        ParallelOptions& options) {
  if (given.node_rank >= given.num_nodes) throw UsageError("--node-rank must be less than --nnodes");
  if (given.num_replicas > options.layout.data) {
    throw UsageError("--data-parallel-size-local is more than --data-parallel-size");
  }
  const Layout& layout = options.layout;
  const double world_size =
      1.0 * layout.tensor * layout.data * options.num_stages;  // which may overflow an int
  if (const std::optional<Launch> launch = find_launch(); launch && launch->size == world_size) return {};
  if (given.num_replicas == 0) {
    line.refuse("--data-parallel-size-local 0", "a head node without a replica", "give it one");
    return {};
  }
  if (given.serves_by_itself()) {
    keep_own_replicas(line, given, options.layout);
    return {};
  }
  if (world_size > kMaxRanks) return {};  // and is refused with the other limits

  const bool is_even = given.num_nodes > 1;
  ClusterNode node{.head_port = is_even ? given.master_port : given.data_parallel_port,
                   .world_size = options.world_size(),
                   .ranks = is_even ? even_share_of_ranks(given, options.world_size())
                                    : ranks_of_replicas(given, options)};
  if (given.is_headless && node.is_head()) {
    throw UsageError("a --headless node needs a --node-rank or a --data-parallel-start-rank above 0");
  }
  if (!given.is_headless && !node.is_head()) {
    throw UsageError("only node 0 serves; give the others --headless");
  }
  if (std::ssize(node.ranks) == node.world_size) return {};
  node.head_host = head_host(given);
  return node;
}

void add_port(CommandLine& line, const std::string& names, const std::string& help, int& port) {
  line.value(names, "PORT", help,
             [&port](const std::string& text) { port = static_cast<int>(parse_integer(text, 0, 65535)); });
}

void add_backend_flags(CommandLine& line, NodeArguments& given) {
  line.value("--distributed-executor-backend", "", "", [&line](const std::string& name) {
    if (name == "mp" || name == "uni" || name == "auto") return;
    if (name == "ray") {
      return line.ignore(
          "--distributed-executor-backend ray (for several nodes, use mpirun, srun or --nnodes)");
    }
    line.refuse("--distributed-executor-backend " + name, "ranks that another program places",
                "leave it out, and start the same command on all nodes with mpirun or srun");
  });
  line.value("-dpb,--data-parallel-backend", "", "", [&line, &given](const std::string& name) {
    given.is_placed_by_ray = one_of(name, {"auto", "mp", "ray"}) == "ray";
    if (given.is_placed_by_ray) line.ignore("--data-parallel-backend ray");
  });
}

}  // namespace

void add_node_flags(CommandLine& line, ParallelOptions& options, std::optional<ClusterNode>& node) {
  const auto given = std::make_shared<NodeArguments>();
  line.add("--headless", "Work for the head node, and serve nothing", given->is_headless);
  line.add("--nnodes", "Nodes that share the ranks evenly, each started by hand", given->num_nodes);
  line.add("--node-rank", "This node's place among them; the head node is 0", given->node_rank, 0);
  line.add("--master-addr", "HOST", "The head node's address (127.0.0.1)", given->master_host);
  add_port(line, "--master-port", "Where the head node waits for the others (29501)", given->master_port);

  line.value("-dpl,--data-parallel-size-local", "N", "In place of --nnodes: the replicas on this node",
             [given](const std::string& count) {
               if (count != "auto") given->num_replicas = parse_integer(count, 0);
             });
  line.add("-dpr,--data-parallel-start-rank", "The first of those", given->first_replica, 0);
  line.add("-dpa,--data-parallel-address", "HOST", "As --master-addr, for replicas",
           given->data_parallel_host);
  add_port(line, "-dpp,--data-parallel-rpc-port", "As --master-port, for replicas (29550)",
           given->data_parallel_port);

  line.value("-dpn,--data-parallel-rank", "", "",
             [given](const std::string& /*rank*/) { given->is_one_replica = true; });
  line.add("--data-parallel-external-lb", "", given->is_one_replica);
  line.add("--data-parallel-hybrid-lb", "", given->has_hybrid_lb);
  add_backend_flags(line, *given);
  line.check([&line, &options, &node, given] { node = cluster_node(line, *given, options); });
}

}  // namespace moraine::cli
