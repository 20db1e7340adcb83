#include "engine/execution/worker.h"

#include "base/disk.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/numa.h"
#include "device/host_experts.h"
#include "device/table/devices.h"
#include "engine/memory/expert_offload.h"
#include "engine/memory/model_sizes.h"
#include "engine/sampling/pooled_output.h"
#include "engine/weights/expert_split.h"
#include "engine/weights/packed_file.h"
#include "engine/weights/weight_cache.h"

namespace moraine {
namespace {

// This process's place among the ranks of its machine.
struct LocalRank {
  int index = 0;
  int count = 1;
};

LocalRank local_rank(World* world) {
  if (world == nullptr) return {};
  const int rank = world->communicator().rank();
  const std::vector<int>& ranks = world->machines().ranks_of(world->machines().node_of(rank));
  return {static_cast<int>(std::ranges::find(ranks, rank) - ranks.begin()), static_cast<int>(ranks.size())};
}

// Where a launcher has given the ranks cores of their own, its choice stands.
ThreadPlacement place_threads(const DeviceOptions& options, World* world) {
  static const std::vector<Cpus> nodes = numa_nodes();  // from before the first model was placed
  const int num_sharing = world != nullptr ? world->num_sharing_cores() : 1;
  const int num_threads = thread_count(options, num_sharing);
  const auto [index, count] = local_rank(world);
  if (nodes.size() == 1 || num_sharing != count || find_device(options.name).has_own_memory) {
    return {num_threads};
  }
  ThreadPlacement placement =
      place_rank(nodes, index, count, options.threads ? std::optional(num_threads) : std::nullopt);
  if (placement.nodes.size() > 1) {
    log_info("threads and weights are spread over {} NUMA nodes", placement.nodes.size());
  }
  return placement;
}

}  // namespace

Worker::Worker(Model shard, const OpenModel& open, World* world)
    : model_(std::move(shard)),
      options_(open.options),
      image_settings_(open.images),
      pool_(place_threads(options_.device, world)),
      samplers_(pool_.size(), Sampler(sampling_kernels(options_.device.instruction_set))) {
  if (world != nullptr) join_ranks(*world, open.ranks_per_node);
  const auto [index, count] = local_rank(world);
  device_ =
      find_device(options_.device.name)
          .open({pool_, options_.device, options_.model.is_exact(), ranks_ ? &*ranks_ : nullptr, index, count,
                 model_.activations.value_or(Element::bf16), parse_platform(options_.parallel.platform)});
  if (may_split(options_)) {
    offload_experts_to_fit(model_, options_, budget_of(*device_, options_), available_memory_bytes());
  }
}

void Worker::open_host(const MemoryPlan& memory) {
  const ExpertSplit split = expert_split(model_);
  if (!split) return;
  DeviceOptions options = options_.device;
  options.name = host_device().name;
  options.profile = false;
  host_ = host_device().open(
      {host_pool_.emplace(place_threads(options, nullptr)), options, options_.model.is_exact()});
  placement_ = place_host_experts(model_, options_, host_->usable_bytes());
  device_->work_beside({*host_, *host_pool_,
                        static_cast<double>(memory.expert_copy_bytes) / static_cast<double>(split.host_bytes),
                        [source = source_] { source.require_unchanged(); }});
  log_info(
      "{}{}, with {}, and {} of {} memory holds copies of the hottest",
      options.host_experts.num_layers ? "" : fmt::format("the model does not fit {}, so ", device_->name()),
      split.describe(), host_->name(), format_bytes(memory.expert_copy_bytes),
      find_device(options_.device.name).memory_owner);
}

void Worker::join_ranks(World& world, std::optional<int> ranks_per_node) {
  const ParallelOptions& parallel = options_.parallel;
  Communicator& all = world.communicator();
  const Range own =
      Range{0, parallel.layout.num_ranks()} + parallel.first_rank_of(parallel.stage_of(all.rank()));
  if (parallel.num_stages > 1) {
    stage_ranks_.emplace(all, own);
    link_.emplace(all, parallel, model_.graph);
  }
  if (own.size() == 1) return;
  std::vector<int> nodes;
  for (int rank = own.begin; rank < own.end; ++rank) {
    nodes.push_back(ranks_per_node ? rank / *ranks_per_node : world.machines().node_of(rank));
  }
  ranks_.emplace(stage_ranks_ ? *stage_ranks_ : all, parallel.layout, Topology(nodes));
}

WorkerOutput Worker::execute(const WorkerCall& call) {
  if (const auto* block = std::get_if<TransferBlock>(&call.task)) return {.block = transfer(*block)};
  if (const auto* part = std::get_if<EncodePart>(&call.task)) {
    return {.is_encoded = reads_images() && encoder_->encode(*part)};
  }
  if (const auto* settings = std::get_if<LoadModel>(&call.task)) {
    load(*settings);
    return {};
  }
  return {.shard = plan_shard()};
}

ShardInfo Worker::plan_shard() {
  for (const Graph* graph : model_.graphs()) device_->require_kernels(*graph);
  MemoryPlan memory = plan_memory(model_, options_, budget_of(*device_, options_));
  placement_ = memory.weights;
  open_host(memory);
  std::vector<BlockParts> parts;
  parts.reserve(memory.groups.size());
  for (const CacheGroup& group : memory.groups) {
    parts.push_back(block_parts(model_, options_, group.retention));
  }
  return {.weight_bytes = weight_bytes(model_), .memory = std::move(memory), .block_parts = std::move(parts)};
}

void Worker::map_weights() {
  const auto& [memory_bytes, cache_dir] = options_.weights;
  if (cache_dir.empty()) {
    weight_files_ = std::make_unique<ScratchWeightFiles>();
  } else {
    weight_files_ = std::make_unique<WeightCache>(cache_dir, source_, pool_);
  }
  if (!placement_.fits) {
    const bool is_by_flag = memory_bytes == placement_.most_bytes;
    if (!cache_dir.empty() && is_in_memory(cache_dir) && !(is_by_flag && placement_.residency.is_whole)) {
      throw Error(
          "the weights do not fit in memory, and {} is in memory too; give --weight-cache-dir a folder on a "
          "disk",
          cache_dir);
    }
    log_info("the weights take {}{}, more than the {} that {}, so they run from a mapped file: {}",
             format_bytes(placement_.sizes.total()), ranks_ || link_ ? " on each rank" : "",
             format_bytes(placement_.most_bytes),
             is_by_flag ? "--weight-memory-bytes allows" : "memory has room for",
             describe_paging(placement_, model_.shape));
  }
  (host_ ? host_ : device_)->map_weights(*weight_files_, placement_.residency);
}

void Worker::load(const LoadModel& load) {
  capacity_ = load.capacity;
  const bool places_experts = options_.parallel.eplb.places_experts();
  const bool has_weights_on_host = host_ || !find_device(options_.device.name).has_own_memory;
  if (has_weights_on_host && (!placement_.fits || !options_.weights.cache_dir.empty())) {
    if (places_experts) {
      throw Error(
          "experts that are placed by their load must be in memory, so they need room there and no "
          "--weight-cache-dir");
    }
    map_weights();
  }
  const auto add = [&](const Graph& graph, const Program* lender) {
    LoadedGraph& loaded = graphs_.emplace_back(LoadedGraph{graph, device_->load(graph, capacity_, lender)});
    for (const int size : load.graph_sizes) loaded.captured[size] = loaded.program->capture(size);
  };
  add(model_.graph, nullptr);
  if (places_experts) {
    mover_.emplace(graphs_[0].program->movable_experts(), model_.graph, options_.parallel, load.expert_loads,
                   source_, pool_);
  }
  if (model_.draft) add(*model_.draft, graphs_[0].program.get());
  if (image_settings_) encoder_.emplace(*device_, *model_.encoder, *image_settings_, load.max_image_tokens);
}

// The draft head's layers follow the target's.
std::vector<std::byte> Worker::transfer(const TransferBlock& transfer) {
  const auto& [group, block, imported] = transfer;
  const Retention retention = capacity_.cache_groups.at(group).retention;
  const int64_t num_bytes = block_bytes(model_, options_, retention);
  if (imported && std::ssize(*imported) != num_bytes) {
    throw Error("a block of {} bytes does not fit a cache whose blocks have {}", imported->size(), num_bytes);
  }
  std::vector<std::byte> bytes(imported ? 0 : num_bytes);
  for (int64_t first = 0; const auto& [graph, program, captured] : graphs_) {
    const int64_t size = block_bytes(graph, retention, capacity_.block_size, capacity_.cache_element);
    if (size == 0) continue;
    imported ? program->import_block(group, block, std::span(*imported).subspan(first, size))
             : program->export_block(group, block, std::span(bytes).subspan(first, size));
    first += size;
  }
  return bytes;
}

void Worker::check(const Image& image) const {
  if (!encoder_) throw Error("the model reads no images");
  encoder_->check(image);
}

void Worker::start(const WorkerInput& input) {
  const auto& [graph, program, captured] = graphs_[static_cast<int>(input.pass)];
  if (mover_) mover_->apply(input.moves);
  const std::vector<Binding> bindings = bind(input, graph);
  draws_.clear();
  for (int row = 0; samples() && row < std::ssize(input.samples); ++row) {
    const std::optional<Draw>& draw = input.samples[row].draw;
    if (const auto request = draw ? draw->for_device(row) : std::nullopt) draws_.push_back(*request);
  }
  plan_ = input.graph_size ? captured.at(*input.graph_size).get() : &program->eager();
  if (input.earlier_states.empty()) plan_with_states_ = plan_;
  plan_->start(input.step, bindings, draws_);
}

std::vector<Binding> Worker::bind(const WorkerInput& input, const Graph& graph) {
  std::vector<Binding> bindings;
  rows_of_tokens_.clear();
  for (const auto& [name, rows] : input.inputs) {
    rows_of_tokens_.emplace_back(rows.row_of_token).resize(input.step.num_tokens(), -1);
    const int width = graph.inputs[graph.find_input(name)].width;
    bindings.push_back({name, RowsView::of(rows.values, width), rows_of_tokens_.back()});
  }
  if (!input.hidden_rows.empty()) {
    bindings.push_back(
        {ports::kHiddenStates, plan_with_states_->result(ports::kHiddenStates), input.hidden_rows});
  } else if (!input.earlier_states.empty()) {
    const int width = graph.inputs[graph.find_input(ports::kHiddenStates)].width;
    bindings.push_back({ports::kHiddenStates, RowsView::of(input.earlier_states, width)});
  }
  if (!input.images.empty() && reads_images()) bindings.push_back(encoder_->embeddings_for(input));
  if (link_ && input.pass == Pass::target) {
    if (const auto rows = link_->receive(input.step.num_tokens())) bindings.push_back(*rows);
  }
  return bindings;
}

PassOutput Worker::finish(const WorkerInput& input) {
  const std::span<const Token> drawn = plan_->finish();
  PassOutput output{.counters = counters()};
  if (mover_) output.moves = mover_->progress();
  if (link_ && !link_->is_last()) link_->send(*plan_, input.step.num_tokens());
  if (samples()) output.samples = sample(input.samples, drawn);
  return output;
}

// Logits that are not finite are left to the sampler, which says what is wrong.
std::vector<SampleResult> Worker::sample(std::span<const SampleRequest> requests,
                                         std::span<const Token> drawn) {
  std::vector<SampleResult> results(requests.size());
  for (size_t i = 0; i < drawn.size(); ++i) {
    if (drawn[i] >= 0) results[draws_[i].row].drawn = drawn[i];
  }
  std::vector<int> rows;
  for (int row = 0; row < std::ssize(requests); ++row) {
    const SampleRequest& request = requests[row];
    if (request.num_logprobs || request.pooling || (request.draw && !results[row].drawn)) rows.push_back(row);
  }
  if (rows.empty()) return results;
  const ResultRows outputs = plan_->fetch(model_.output().name, rows);
  pool_.for_each(static_cast<int>(rows.size()), [&](int index, int thread) {
    const int row = rows[index];
    const SampleRequest& request = requests[row];
    request.pooling ? finish_pooling(outputs[row], *request.pooling, model_.pooling, results[row])
                    : samplers_[thread].sample(outputs[row], request, results[row]);
  });
  return results;
}

// Where experts are sliced, every rank of a replica sees the same load, and the first speaks for all.
Counters Worker::counters() const {
  Counters totals;
  for (const LoadedGraph& loaded : graphs_) {
    const auto& [traffic, loads, op_seconds, host_experts] = loaded.program->counters();
    totals.host_experts += host_experts;
    totals.dispatch_traffic += traffic;
    for (const auto& [op, seconds] : op_seconds) totals.op_seconds[op] += seconds;
    if (is_leader() || options_.parallel.layout.expert_parallel) {
      totals.expert_loads.insert(totals.expert_loads.end(), loads.begin(), loads.end());
    }
  }
  return totals;
}

}  // namespace moraine
