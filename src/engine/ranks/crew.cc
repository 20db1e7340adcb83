#include "engine/ranks/crew.h"

#include <algorithm>

#include "base/log.h"
#include "platform/graph_sizes.h"

namespace moraine {
namespace {

// Without them the model serves text, and whoever asks about a picture is told what is missing.
std::optional<PictureSettings> picture_settings(const Checkpoint& checkpoint, const Model& model) {
  try {
    return model.encoder ? std::optional(read_picture_settings(checkpoint)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

Crew::Crew(const Checkpoint& checkpoint, const EngineOptions& options, std::shared_ptr<World> world,
           int model_number)
    : layout_(options.layout), model_number_(model_number), world_(std::move(world)) {
  check_options(options);
  Model own_shard = runnable_model(checkpoint, options);
  rules_ = step_rules(checkpoint.config, options);
  if (!world_ && layout_.num_ranks() > 1) {
    world_ = lead_ranks(layout_.num_ranks(), std::chrono::seconds(options.rank_timeout_s));
  }
  counters_.resize(layout_.num_ranks());
  pictures_.resize(layout_.data);
  open(checkpoint, options, std::move(own_shard));

  const LoadOrder load{deployment_.capacity, rules_.graph_sizes, deployment_.max_picture_tokens};
  start_all({model_number_, load}, [&] {
    worker_->load(load);
    return Report();
  });
}

void Crew::open(const Checkpoint& checkpoint, EngineOptions options, Model own_shard) {
  const OpenOrder order{checkpoint.name,
                        absolute(checkpoint.folder),
                        options,
                        rules_.ranks_per_node,
                        picture_settings(checkpoint, own_shard),
                        checkpoint.download_dir};
  if (world_ && !rules_.ranks_per_node && world_->machines().num_nodes() > 1) {
    options.ranks_per_node = world_->machines().ranks_of(0).size();
    rules_ = step_rules(checkpoint.config, options);
  }
  const std::vector<Report> shards = start_all({model_number_, order}, [&] {
    worker_ = std::make_unique<Worker>(std::move(own_shard), order, world_.get());
    return worker_->describe();
  });
  CacheRoom room = shards[0].room;
  for (const Report& shard : shards) room = room.shared_with(shard.room);
  deployment_ = plan_deployment(worker_->model(), options, room);
  deployment_.capacity.mc2_tokens = rules_.mc2_capacity;

  for (const std::string& note : rules_.notes) log_info("{}", note);
  if (!rules_.notes.empty() && !rules_.graph_sizes.empty()) {
    log_info("capturing graphs for {} tokens", describe_sizes(rules_.graph_sizes));
  }
  for (const std::string& warning : rules_.warnings) log_warning("{}", warning);
  if (options.on_gpu) {
    log_warning(
        "--device cuda is untried: its kernels have run in emulation only. `make check-gpu` tests them here");
  }
  if (world_ || options.platform != (options.on_gpu ? "cuda" : "cpu")) log_layout(order, shards);
}

void Crew::log_layout(const OpenOrder& order, std::span<const Report> shards) const {
  const int num_ranks = layout_.num_ranks();
  const int num_machines = world_ ? world_->machines().num_nodes() : 1;
  const int num_nodes = order.ranks_per_node ? ceil_div(num_ranks, *order.ranks_per_node) : num_machines;
  log_info("{} (tp {} x dp {}, ep {}) in {} on {}, each with up to {} of weights; platform {}: {}",
           counted(num_ranks, order.options.on_gpu ? "GPU" : "CPU rank"), layout_.tensor, layout_.data,
           rules_.dispatch.layout.num_expert_ranks(), counted(num_nodes, "node"),
           counted(num_machines, "machine"),
           format_bytes(std::ranges::max(shards, {}, &Report::weight_bytes).weight_bytes),
           order.options.platform, rules_.is_moe ? rules_.describe_dispatch() : "nothing to dispatch");
}

// Every report is taken, whatever went wrong, so that the ranks can be dismissed in good order.
std::vector<Report> Crew::start_all(const Order& order, const std::function<Report()>& own_part) {
  give(order, {0, layout_.num_ranks()});
  std::vector<Report> reports(layout_.num_ranks());
  std::exception_ptr own_failure;
  try {
    reports[0] = own_part();
  } catch (...) {
    own_failure = std::current_exception();
  }
  for (int rank = 1; rank < layout_.num_ranks(); ++rank) reports[rank] = take_report(rank);
  if (own_failure) std::rethrow_exception(own_failure);
  for (int rank = 1; rank < layout_.num_ranks(); ++rank) {
    if (!reports[rank].error.empty()) throw Error("rank {}: {}", rank, reports[rank].error);
  }
  return reports;
}

void Crew::give(const Order& order, Range ranks) {
  std::vector<int> followers;
  for (int rank = std::max(ranks.begin, 1); rank < ranks.end; ++rank) followers.push_back(rank);
  if (followers.empty()) return;
  encode(order, message_);
  world_->communicator().send_message(followers, message_);
}

Report Crew::take_report(int rank) {
  world_->communicator().receive_message(rank, message_);
  Report report;
  decode(message_, report);
  return report;
}

std::vector<std::vector<Answer>> Crew::run(Pass pass, std::vector<Batch> batches) {
  start(pass, std::move(batches));
  return finish();
}

void Crew::start(Pass pass, std::vector<Batch> batches) {
  int max_tokens = 0;
  for (const Batch& batch : batches) max_tokens = std::max(max_tokens, batch.num_tokens());
  const StepOrder common{pass, rules_.graph_size_for(max_tokens), rules_.choose(max_tokens).method};
  int num_new_pictures = 0;
  for (int group = 0; group < layout_.data; ++group) {
    num_new_pictures += pictures_[group].prepare(batches[group]);
  }
  count(common, num_new_pictures);
  step_ = {model_number_, common};
  try {
    start_in_step(batches);
  } catch (const std::exception& error) {
    give_up_step(error);
  }
}

std::vector<std::vector<Answer>> Crew::finish() {
  try {
    return take_answers();
  } catch (const std::exception& error) {
    give_up_step(error);
  }
}

void Crew::give_up_step(const std::exception& error) {
  std::ranges::fill(pictures_, EncodedPictures());  // some may never have been
  if (!world_) throw;
  world_->communicator().fail(fmt::format("rank 0 failed: {}", error.what()));
  throw RankFailure("{}", world_->communicator().failure());
}

void Crew::count(const StepOrder& order, int num_new_pictures) {
  const std::scoped_lock lock(stats_mutex_);
  stats_.num_encoded_pictures += num_new_pictures;
  if (order.pass != Pass::target) return;
  ++(order.graph_size ? stats_.num_replays[*order.graph_size] : stats_.num_eager_steps);
  if (rules_.is_moe) ++stats_.num_dispatches[static_cast<int>(order.dispatch_method)];
}

void Crew::start_in_step(std::vector<Batch>& batches) {
  // A group without tokens still has experts that the others need.
  busy_ranks_.clear();
  auto& step = std::get<StepOrder>(step_.task);
  for (int group = layout_.data - 1; group >= 0; --group) {
    step.batch = std::move(batches[group]);
    if (step.batch.num_tokens() == 0 && rules_.dispatch.layout.num_expert_ranks() == 1) continue;
    const Range ranks = Range{group, group + 1} * layout_.tensor;
    give(step_, ranks);
    for (int rank = ranks.end - 1; rank >= ranks.begin; --rank) busy_ranks_.push_back(rank);
  }
  if (!busy_ranks_.empty() && busy_ranks_.back() == 0) worker_->start(step);
}

std::vector<std::vector<Answer>> Crew::take_answers() {
  std::vector<std::vector<Answer>> answers(layout_.data);
  for (; !busy_ranks_.empty(); busy_ranks_.pop_back()) {
    const int rank = busy_ranks_.back();
    Report report = rank == 0 ? worker_->finish(std::get<StepOrder>(step_.task)) : take_report(rank);
    if (layout_.index_in_group(rank) == 0) answers[layout_.group_of(rank)] = std::move(report.answers);
    const std::scoped_lock lock(stats_mutex_);
    counters_[rank] = std::move(report.counters);
    if (rank == 0) stats_.op_seconds = worker_->op_seconds();
  }
  return answers;
}

CrewStats Crew::stats() const {
  const std::scoped_lock lock(stats_mutex_);
  CrewStats stats = stats_;
  for (const auto& [traffic, loads] : counters_) {
    stats.dispatch_traffic += traffic;
    for (const auto& [layer, first_expert, num_tokens] : loads) {
      std::vector<int64_t>& totals = stats.expert_tokens[layer];
      totals.resize(std::max(totals.size(), first_expert + num_tokens.size()));
      std::transform(num_tokens.begin(), num_tokens.end(), totals.begin() + first_expert,
                     totals.begin() + first_expert, std::plus());
    }
  }
  return stats;
}

}  // namespace moraine
