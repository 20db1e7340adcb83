#include "engine/execution/executor.h"

#include <algorithm>

#include "base/log.h"
#include "checkpoint/gguf/model.h"
#include "device/table/devices.h"
#include "platform/graph_sizes.h"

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
    : layout_(options.parallel.layout), model_number_(model_number), world_(std::move(world)) {
  check_options(options);
  Model own_shard = runnable_model(checkpoint, options);
  rules_ = step_rules(own_shard.shape, options);
  if (!world_ && layout_.num_ranks() > 1) {
    world_ = lead_ranks(layout_.num_ranks(), std::chrono::seconds(options.parallel.rank_timeout_s));
  }
  counters_.resize(layout_.num_ranks());
  encoder_caches_.resize(layout_.data);
  open(checkpoint, options, std::move(own_shard));
  call_all({model_number_, LoadModel{deployment_.capacity, rules_.graph_sizes, deployment_.max_image_tokens}},
           {0, layout_.num_ranks()});
}

void Executor::open(const Checkpoint& checkpoint, EngineOptions options, Model own_shard) {
  const bool has_mmproj = checkpoint.gguf && !checkpoint.gguf->mmproj.empty();
  const OpenModel open{checkpoint.name,
                       absolute(checkpoint.folder),
                       options,
                       rules_.ranks_per_node,
                       image_settings(checkpoint, own_shard),
                       checkpoint.download_dir,
                       has_mmproj ? absolute(checkpoint.gguf->mmproj) : "",
                       checkpoint.overrides};
  if (world_ && !rules_.ranks_per_node && world_->machines().num_nodes() > 1) {
    options.parallel.ranks_per_node = world_->machines().ranks_of(0).size();
    rules_ = step_rules(own_shard.shape, options);
  }
  const std::vector<WorkerOutput> shards = call_all({model_number_, open}, {0, layout_.num_ranks()}, [&] {
    worker_ = std::make_unique<Worker>(std::move(own_shard), open, world_.get());
  });
  CacheRoom room = shards[0].room;
  for (const WorkerOutput& shard : shards) room.share_with(shard.room);
  deployment_ = plan_deployment(worker_->model(), options, room);

  for (const std::string& note : rules_.notes) log_info("{}", note);
  if (!rules_.notes.empty() && !rules_.graph_sizes.empty()) {
    log_info("capturing graphs for {} tokens", describe_sizes(rules_.graph_sizes));
  }
  for (const std::string& warning : rules_.warnings) log_warning("{}", warning);
  const DeviceType& device = find_device(options.device.name);
  if (!device.caveat.empty()) log_warning("{}", device.caveat);
  if (world_ || parse_platform(options.parallel.platform) != Platform::cpu) log_layout(open, shards);
}

void Executor::log_layout(const OpenModel& open, std::span<const WorkerOutput> shards) const {
  const int num_ranks = layout_.num_ranks();
  const int num_machines = world_ ? world_->machines().num_nodes() : 1;
  const int num_nodes = open.ranks_per_node ? ceil_div(num_ranks, *open.ranks_per_node) : num_machines;
  log_info(
      "{} (tp {} x dp {}, ep {}) in {} on {}, each with up to {} of weights; platform {}: {}",
      counted(num_ranks, find_device(open.options.device.name).rank_noun), layout_.tensor, layout_.data,
      rules_.dispatch.layout.num_expert_ranks(), counted(num_nodes, "node"), counted(num_machines, "machine"),
      format_bytes(std::ranges::max(shards, {}, &WorkerOutput::weight_bytes).weight_bytes),
      open.options.parallel.platform, rules_.is_moe ? rules_.describe_dispatch() : "nothing to dispatch");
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
  int max_tokens = 0;
  int num_new_images = 0;
  for (int replica = 0; replica < layout_.data; ++replica) {
    max_tokens = std::max(max_tokens, inputs[replica].step.num_tokens());
    num_new_images += encoder_caches_[replica].prepare(inputs[replica]);
  }
  for (WorkerInput& input : inputs) {
    input.pass = pass;
    input.step.caches.resize(deployment_.capacity.cache_groups.size());  // of an idle replica
    input.graph_size = rules_.graph_size_for(max_tokens);
    input.step.dispatch_method = rules_.choose(max_tokens).method;
    input.step.max_tokens_across_dp = max_tokens;
  }
  count(inputs[0], num_new_images);

  busy_ranks_.clear();
  for (int replica = layout_.data - 1; replica >= 0; --replica) {
    // A replica without tokens still has experts that the others need.
    if (inputs[replica].step.num_tokens() == 0 && rules_.dispatch.layout.num_expert_ranks() == 1) continue;
    pass_ = {model_number_, std::move(inputs[replica])};
    const Range ranks = ranks_of(replica);
    send(pass_, ranks);
    for (int rank = ranks.end - 1; rank >= ranks.begin; --rank) busy_ranks_.push_back(rank);
    if (replica == 0) worker_->start(std::get<WorkerInput>(pass_.task));
  }
} catch (const std::exception& error) {
  give_up_pass(error);
}

std::vector<std::vector<SampleResult>> Executor::finish() try {
  std::vector<std::vector<SampleResult>> results(layout_.data);
  for (; !busy_ranks_.empty(); busy_ranks_.pop_back()) {
    const int rank = busy_ranks_.back();
    WorkerOutput output = rank == 0 ? worker_->finish(std::get<WorkerInput>(pass_.task)) : receive(rank);
    if (layout_.tensor_rank_of(rank) == 0) results[layout_.replica_of(rank)] = std::move(output.samples);
    const std::scoped_lock lock(stats_mutex_);
    counters_[rank] = std::move(output.counters);
  }
  return results;
} catch (const std::exception& error) {
  give_up_pass(error);
}

void Executor::encode_parts(std::span<const std::optional<EncodePart>> parts) try {
  for (int replica = 0; replica < layout_.data; ++replica) {
    if (parts[replica]) send({model_number_, *parts[replica]}, ranks_of(replica));
  }
  for (int rank = 0; rank < layout_.num_ranks(); ++rank) {
    const int replica = layout_.replica_of(rank);
    if (!parts[replica]) continue;
    const WorkerOutput output = rank == 0 ? worker_->execute({model_number_, *parts[0]}) : receive(rank);
    if (!output.is_encoded || layout_.tensor_rank_of(rank) != 0) continue;
    encoder_caches_[replica].finish_encoding();
    const std::scoped_lock lock(stats_mutex_);
    ++stats_.num_encoded_images;
  }
} catch (const std::exception& error) {
  give_up_pass(error);
}

void Executor::give_up_pass(const std::exception& error) {
  std::ranges::fill(encoder_caches_, EncoderCacheManager());  // some images may never have been encoded
  if (!world_) throw;
  world_->communicator().fail(fmt::format("rank 0 failed: {}", error.what()));
  throw RankFailure("{}", world_->communicator().failure());
}

Shards Executor::export_block(int replica, int group, int block) {
  Shards shards;
  for (WorkerOutput& output : call_all({model_number_, TransferBlock{group, block}}, ranks_of(replica))) {
    shards.push_back(std::move(output.block));
  }
  return shards;
}

void Executor::import_block(int replica, int group, int block, Shards shards) {
  if (std::ssize(shards) != layout_.tensor) {
    throw Error("a block from -tp {} does not fit -tp {}", shards.size(), layout_.tensor);
  }
  for (int rank = layout_.leader_of(replica); std::vector<std::byte> & shard : shards) {
    call_all({model_number_, TransferBlock{group, block, std::move(shard)}}, Range{0, 1} + rank++);
  }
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
