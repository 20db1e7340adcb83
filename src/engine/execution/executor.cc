#include "engine/execution/executor.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "checkpoint/gguf/model.h"
#include "device/table/devices.h"
#include "engine/execution/checkpoint_sample.h"
#include "engine/execution/start_log.h"
#include "engine/open_model.h"

namespace moraine {
namespace {

// Without them the model serves text, and whoever asks about an image is told what is missing.
std::optional<ImageSettings> image_settings(const Checkpoint& checkpoint, const Model& model) {
  try {
    return model.encoder ? std::optional(read_image_settings(checkpoint)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Executor::Executor(const Checkpoint& checkpoint, const EngineOptions& options, std::shared_ptr<World> world,
                   int model_number)
    : parallel_(options.parallel),
      layout_(parallel_.layout),
      model_number_(model_number),
      has_own_memory_(find_device(options.device.name).has_own_memory),
      world_(std::move(world)) {
  check_options(options);
  Model own_shard = runnable_model(checkpoint, options);
  rules_ = step_rules(own_shard.shape, options);
  counters_.resize(parallel_.world_size());
  if (parallel_.eplb.places_experts() || !parallel_.eplb.saved_file.empty()) {
    balancer_.emplace(parallel_, own_shard.shape, [this] { return stats().expert_tokens; });
  }
  if (!world_ && parallel_.world_size() > 1) {
    world_ = lead_ranks(parallel_.world_size(), std::chrono::seconds(parallel_.rank_timeout_s));
  }
  in_flight_.resize(num_stages() - 1);
  encoder_caches_.resize(layout_.data);
  open(checkpoint, options, std::move(own_shard));
  call_all({model_number_, LoadModel{deployment_.capacity, rules_.graph_sizes, deployment_.max_image_tokens,
                                     balancer_ ? balancer_->saved_loads() : ExpertLoads()}},
           all_ranks());
}

void Executor::open(const Checkpoint& checkpoint, EngineOptions options, Model own_shard) {
  if (own_shard.stage) options.parallel.first_layers = parallel_.first_layers = own_shard.stage->first_layers;
  const bool has_mmproj = checkpoint.gguf && !checkpoint.gguf->mmproj.empty();
  const OpenModel open{checkpoint.name,
                       absolute(checkpoint.folder),
                       options,
                       rules_.ranks_per_node,
                       image_settings(checkpoint, own_shard),
                       checkpoint.download_dir,
                       has_mmproj ? absolute(checkpoint.gguf->mmproj) : "",
                       checkpoint.overrides,
                       world_ ? sample_checkpoint(checkpoint, options.model) : Digest()};
  if (world_ && !rules_.ranks_per_node && world_->machines().num_nodes() > 1) {
    options.parallel.ranks_per_node = world_->machines().ranks_of(0).size();
    rules_ = step_rules(own_shard.shape, options);
  }
  const auto make_own_worker = [&] {
    worker_ = std::make_unique<Worker>(std::move(own_shard), open, world_.get());
  };
  std::vector<ShardInfo> shards;
  for (WorkerOutput& output : call_all({model_number_, open}, all_ranks(), make_own_worker)) {
    shards.push_back(std::move(output.shard));
  }
  MemoryPlan memory = shards[0].memory;
  for (const ShardInfo& shard : shards) {
    memory.limit_to(shard.memory);
    block_parts_.push_back(shard.block_parts);
  }
  deployment_ = plan_deployment(worker_->model(), options, memory);
  log_ranks(open, rules_, world_.get(), shards);
}

// Every output is taken, whatever went wrong, so that the ranks can be dismissed in good order.
std::vector<WorkerOutput> Executor::call_all(const WorkerCall& call, Range ranks,
                                             const std::function<void()>& prepare) {
  send(call, ranks);
  std::vector<WorkerOutput> outputs(ranks.size());
  std::exception_ptr own_failure;
  try {
    if (prepare) prepare();
    if (ranks.contains(0)) outputs[0] = worker_->execute(call);
  } catch (...) {
    own_failure = std::current_exception();
  }
  for (int rank = std::max(ranks.begin, 1); rank < ranks.end; ++rank) {
    outputs[rank - ranks.begin] = receive(rank);
  }
  if (own_failure) std::rethrow_exception(own_failure);
  for (int rank = ranks.begin; const WorkerOutput& output : outputs) {
    if (!output.error.empty()) throw Error("rank {}: {}", rank, output.error);
    ++rank;
  }
  return outputs;
}

void Executor::send(const WorkerCall& call, Range ranks) {
  std::vector<int> others;
  for (int rank = std::max(ranks.begin, 1); rank < ranks.end; ++rank) others.push_back(rank);
  if (others.empty()) return;
  encode(call, message_);
  world_->communicator().send_message(others, message_);
}

WorkerOutput Executor::receive(int rank) {
  world_->communicator().receive_message(rank, message_);
  WorkerOutput output;
  decode(message_, output);
  return output;
}

void Executor::start(Pass pass, std::vector<WorkerInput> inputs) try {
  if (!inputs.empty()) prepare(pass, inputs);
  if (pass == Pass::target) inputs = advance_pipeline(std::move(inputs));
  busy_ranks_.clear();
  for (int replica = static_cast<int>(inputs.size()) - 1; replica >= 0; --replica) {
    if (!takes_part(inputs[replica])) continue;
    pass_ = {model_number_, std::move(inputs[replica])};
    const Range ranks = ranks_of(replica, num_stages() - 1);
    send(pass_, ranks);
    for (int rank = ranks.end - 1; rank >= ranks.begin; --rank) busy_ranks_.push_back(rank);
    if (replica == 0) worker_->start(std::get<WorkerInput>(pass_.task));
  }
} catch (const std::exception& error) {
  abort_pass(error);
}

void Executor::prepare(Pass pass, std::vector<WorkerInput>& inputs) {
  int max_tokens = 0;
  int num_new_images = 0;
  for (int replica = 0; replica < layout_.data; ++replica) {
    // Images are encoded in the first stage. A draft that does not see them is only a worse guess.
    if (pass == Pass::draft && num_stages() > 1) inputs[replica].images.clear();
    max_tokens = std::max(max_tokens, inputs[replica].step.num_tokens());
    num_new_images += encoder_caches_[replica].prepare(inputs[replica]);
  }
  const MoveOrders moves = balancer_ && pass == Pass::target ? balancer_->next_orders() : MoveOrders();
  for (WorkerInput& input : inputs) {
    input.pass = pass;
    input.moves = moves;
    input.step.caches.resize(deployment_.capacity.cache_groups.size());  // of an idle replica
    input.graph_size = rules_.graph_size_for(max_tokens);
    input.step.dispatch_method = rules_.choose(max_tokens).method;
    input.step.max_tokens_across_dp = max_tokens;
  }
  count(inputs[0], num_new_images);
}

// A replica without tokens still has experts that the others need.
bool Executor::takes_part(const WorkerInput& input) const {
  return input.step.num_tokens() > 0 || rules_.dispatch.layout.num_expert_ranks() > 1;
}

// Returns the inputs that are due at the last stage. The others get their next calls before their last
// outputs are taken, which saves them a trip over the network.
std::vector<WorkerInput> Executor::advance_pipeline(std::vector<WorkerInput> entering) {
  in_flight_.push_front(std::move(entering));
  std::vector<WorkerInput> due = std::move(in_flight_.back());
  in_flight_.pop_back();
  const std::vector<int> called_before = std::exchange(pending_ranks_, {});
  for (int stage = 0; stage < num_stages() - 1; ++stage) {
    for (int replica = 0; const WorkerInput& input : in_flight_[stage]) {
      const Range ranks = ranks_of(replica++, stage);
      if (!takes_part(input)) continue;
      WorkerCall call{model_number_, input};
      std::get<WorkerInput>(call.task).samples.clear();
      send(call, ranks);
      for (int rank = ranks.begin; rank < ranks.end; ++rank) pending_ranks_.push_back(rank);
    }
  }
  for (const int rank : called_before) record_pass(rank, receive(rank).pass);
  return due;
}

std::vector<std::vector<SampleResult>> Executor::finish() try {
  std::vector<std::vector<SampleResult>> results(layout_.data);
  for (; !busy_ranks_.empty(); busy_ranks_.pop_back()) {
    const int rank = busy_ranks_.back();
    PassOutput output = rank == 0 ? worker_->finish(std::get<WorkerInput>(pass_.task)) : receive(rank).pass;
    if (layout_.tensor_rank_of(rank) == 0) results[layout_.replica_of(rank)] = std::move(output.samples);
    record_pass(rank, std::move(output));
  }
  return results;
} catch (const std::exception& error) {
  abort_pass(error);
}

void Executor::encode_parts(std::span<const std::optional<EncodePart>> parts) try {
  for (int stage = 0; stage < num_stages(); ++stage) {
    for (int replica = 0; replica < layout_.data; ++replica) {
      if (parts[replica]) send({model_number_, *parts[replica]}, ranks_of(replica, stage));
    }
  }
  for (int rank = 0; rank < parallel_.world_size(); ++rank) {
    const int replica = layout_.replica_of(rank % layout_.num_ranks());
    if (!parts[replica]) continue;
    const WorkerOutput output = rank == 0 ? worker_->execute({model_number_, *parts[0]}) : receive(rank);
    if (!output.is_encoded || rank != ranks_of(replica, 0).begin) continue;
    encoder_caches_[replica].finish_encoding();
    const std::scoped_lock lock(stats_mutex_);
    ++stats_.num_encoded_images;
  }
} catch (const std::exception& error) {
  abort_pass(error);
}

void Executor::abort_pass(const std::exception& error) {
  std::ranges::fill(encoder_caches_, EncoderCacheManager());  // some images may never have been encoded
  if (!world_) throw;
  world_->communicator().fail(fmt::format("rank 0 failed: {}", error.what()));
  throw RankFailure("{}", world_->communicator().failure());
}

Shards Executor::export_block(int replica, int group, int block) {
  Shards shards(layout_.tensor);
  for (int stage = 0; stage < num_stages(); ++stage) {
    std::vector<WorkerOutput> parts =
        call_all({model_number_, TransferBlock{group, block}}, ranks_of(replica, stage));
    for (int index = 0; index < layout_.tensor; ++index) {
      shards[index].insert(shards[index].end(), parts[index].block.begin(), parts[index].block.end());
    }
  }
  return shards;
}

// The last stage gets all that is left, and so finds fault with a block of another size.
void Executor::import_block(int replica, int group, int block, Shards shards) {
  if (std::ssize(shards) != layout_.tensor) {
    throw Error("a block from -tp {} does not fit -tp {}", shards.size(), layout_.tensor);
  }
  for (int index = 0; index < layout_.tensor; ++index) {
    Bytes rest = shards[index];
    for (int stage = 0; stage < num_stages(); ++stage) {
      const int rank = ranks_of(replica, stage).begin + index;
      const size_t most = stage + 1 < num_stages() ? block_bytes(block_parts_[rank].at(group)) : rest.size();
      const Bytes own = rest.first(std::min(most, rest.size()));
      call_all({model_number_, TransferBlock{group, block, std::vector(own.begin(), own.end())}},
               Range{0, 1} + rank);
      rest = rest.subspan(own.size());
    }
  }
}

std::vector<BlockParts> Executor::shard_parts(int group) const {
  std::vector<BlockParts> shards(layout_.tensor);
  for (int stage = 0; stage < num_stages(); ++stage) {
    for (int rank = ranks_of(0, stage).begin; BlockParts & shard : shards) {
      std::ranges::copy(block_parts_[rank++][group], std::back_inserter(shard));
    }
  }
  return shards;
}

// On the CPU, only the sums over experts depend on the layout.
std::string Executor::numerics_key() const {
  std::string text = worker_->device().name();
  if (!has_own_memory_ && !(layout_.expert_parallel && world_)) return text;
  text += fmt::format(" {} {}", has_own_memory_ ? layout_.tensor : 0,
                      layout_.expert_parallel ? layout_.num_ranks() : 0);
  for (int rank = 0; world_ && layout_.expert_parallel && rank < parallel_.world_size(); ++rank) {
    text += fmt::format(
        " {}", rules_.ranks_per_node ? rank / *rules_.ranks_per_node : world_->machines().node_of(rank));
  }
  if (!parallel_.eplb.places_experts()) return text;
  text += fmt::format(" {} {}", parallel_.eplb.is_enabled, parallel_.eplb.num_redundant_experts);
  for (const auto& [layer, load] : balancer_->saved_loads()) {
    text += fmt::format(" {}: {}", layer, fmt::join(load, ","));
  }
  return text;
}

void Executor::record_pass(int rank, PassOutput output) {
  if (balancer_) balancer_->on_progress(rank, output.moves);
  const std::scoped_lock lock(stats_mutex_);
  counters_[rank] = std::move(output.counters);
  if (balancer_) stats_.num_expert_rebalances = balancer_->num_rebalances();
}

void Executor::count(const WorkerInput& input, int num_new_images) {
  const std::scoped_lock lock(stats_mutex_);
  stats_.num_encoded_images += num_new_images;
  if (input.pass != Pass::target) return;
  ++stats_.num_steps;
  ++(input.graph_size ? stats_.num_replays[*input.graph_size] : stats_.num_eager_steps);
  if (rules_.is_moe) ++stats_.num_dispatches[static_cast<int>(input.step.dispatch_method)];
}

ExecutorStats Executor::stats() const {
  const std::scoped_lock lock(stats_mutex_);
  ExecutorStats stats = stats_;
  stats.op_seconds = counters_[0].op_seconds;
  for (const Counters& counters : counters_) {
    stats.dispatch_traffic += counters.dispatch_traffic;
    stats.host_experts += counters.host_experts;
    for (const auto& [layer, first_expert, num_tokens] : counters.expert_loads) {
      std::vector<int64_t>& totals = stats.expert_tokens[layer];
      totals.resize(std::max(totals.size(), first_expert + num_tokens.size()));
      std::transform(num_tokens.begin(), num_tokens.end(), totals.begin() + first_expert,
                     totals.begin() + first_expert, std::plus());
    }
  }
  return stats;
}

}  // namespace moraine
