#include "engine/balancing/expert_balancer.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "engine/balancing/load_file.h"

namespace moraine {

ExpertBalancer::ExpertBalancer(const ParallelOptions& options, const ModelShape& model,
                               std::function<ExpertLoads()> totals)
    : options_(options.eplb),
      num_ranks_(options.layout.num_ranks()),
      num_layers_(model.num_layers),
      totals_(std::move(totals)),
      num_loaded_(options.world_size()) {
  if (!model.is_moe()) throw Error("the model has no experts to balance; leave out the flags for that");
  if (!options_.load_file.empty()) saved_ = read_expert_loads(options_.load_file, model);
  if (options_.saved_file.empty()) return;
  const std::filesystem::path folder = std::filesystem::absolute(options_.saved_file).parent_path();
  if (access(folder.c_str(), W_OK) != 0 || std::filesystem::is_directory(options_.saved_file)) {
    throw Error("--save-expert-load cannot write {}; name a file in a folder of your own",
                options_.saved_file);
  }
}

ExpertBalancer::~ExpertBalancer() { save(); }

// A run without a step leaves the load of an earlier one.
void ExpertBalancer::save() const try {
  if (options_.saved_file.empty()) return;
  if (const ExpertLoads loads = current_totals(); !loads.empty()) {
    write_expert_loads(options_.saved_file, loads);
  }
} catch (const std::exception& error) {
  log_warning("the experts' load was not saved: {}", error.what());
}

// Without a draft head's layers.
ExpertLoads ExpertBalancer::current_totals() const {
  ExpertLoads loads = totals_();
  loads.erase(loads.lower_bound(num_layers_), loads.end());
  return loads;
}

MoveOrders ExpertBalancer::next_orders() {
  if (is_moving_ && std::ranges::min(num_loaded_) < num_moves_) return {};
  const bool commits = std::exchange(is_moving_, false);
  if (to_balance_.empty() && !commits) {
    const int first_step = options_.step_interval - std::min(options_.window_size, options_.step_interval);
    if (num_steps_ == first_step) at_start_of_window_ = current_totals();
    if (num_steps_++ == options_.step_interval) close_window();
  }
  return {commits, next_move()};
}

void ExpertBalancer::close_window() {
  num_steps_ = 0;
  save();
  if (!options_.is_enabled) return;
  to_balance_ = current_totals();
  for (const auto& [layer, earlier] : at_start_of_window_) {
    std::vector<int64_t>& load = to_balance_.at(layer);
    std::transform(earlier.begin(), earlier.end(), load.begin(), load.begin(),
                   [](int64_t before, int64_t now) { return now - before; });
  }
}

std::optional<ExpertMove> ExpertBalancer::next_move() {
  constexpr double kLeastGain = 0.02;  // of the fullest rank's load; less is not worth the reading
  while (!to_balance_.empty()) {
    const auto [layer, load] = *to_balance_.begin();
    to_balance_.erase(layer);
    ExpertPlacement& current = placements_[layer];
    const int num_redundant = options_.num_redundant_experts;
    if (current.empty()) {
      current = first_placement(saved_, layer, static_cast<int>(load.size()), num_redundant, num_ranks_);
    }
    ExpertPlacement better = balanced_placement(load, num_redundant, num_ranks_);
    const double before = imbalance(current, load);
    is_moving_ = imbalance(better, load) < before * (1 - kLeastGain);
    if (is_moving_) current = std::move(better);
    ++num_seen_;
    before_ += before;
    after_ += imbalance(current, load);
    if (!is_moving_) continue;
    ++num_moves_;
    ++num_moved_;
    return ExpertMove{layer, current};
  }
  if (num_moved_ > 0) {
    ++num_rebalances_;
    log_info("moved experts in {} of {} layers: the fullest rank had {:.2f} times the mean load, now {:.2f}",
             num_moved_, num_seen_, before_ / num_seen_, after_ / num_seen_);
  }
  num_seen_ = num_moved_ = 0;
  before_ = after_ = 0;
  return std::nullopt;
}

// The move is then never committed, and the experts stay where they are.
void ExpertBalancer::on_progress(int rank, const MoveProgress& progress) {
  num_loaded_[rank] = progress.num_loaded;
  if (!progress.failure.empty() && std::exchange(options_.is_enabled, false)) {
    log_warning("experts are moved no more, since rank {} could not read some: {}", rank, progress.failure);
  }
}

}  // namespace moraine
