#include "engine/memory/memory_plan.h"

#include <algorithm>
#include <climits>
#include <set>

#include "base/error.h"
#include "base/machine.h"
#include "device/table/devices.h"
#include "engine/memory/model_sizes.h"
#include "engine/weights/expert_split.h"

namespace moraine {
namespace {

// A device's copies of experts are a little larger than the host's own.
int64_t with_room_for_padding(int64_t bytes) { return bytes + std::max(bytes / 32, int64_t{16} << 20); }

// Without blocks yet.
std::vector<CacheGroup> cache_groups_of(const Model& model) {
  std::set<Retention> retentions = model.retentions();
  if (retentions.empty() || !retentions.begin()->is_paged()) retentions.emplace();
  return {retentions.begin(), retentions.end()};
}

class MemoryPlanner {
 public:
  MemoryPlanner(const Model& model, const EngineOptions& options, const MemoryBudget& budget)
      : model_(model),
        options_(options),
        device_(find_device(options.device.name)),
        budget_(budget),
        plan_{cache_groups_of(model)} {}

  // An accelerator's memory is reserved at start-up, so there the paged cache comes last and takes all that
  // is left. On the host only what is used becomes resident, so there it comes first.
  MemoryPlan plan() && {
    take_weights_and_activations();
    if (!device_.has_own_memory) take_paged_blocks();
    take_recurrent_blocks();
    if (model_.encoder) {
      plan_.num_image_tokens = device_.has_own_memory ? take_image_tokens() : spare_image_tokens();
    }
    if (device_.works_beside_host) take_expert_copies();
    if (device_.has_own_memory) take_paged_blocks();
    return std::move(plan_);
  }

  WeightPlacement place() const {
    const WeightSizes sizes = weight_sizes(model_);
    const int64_t room = std::max<int64_t>(budget_.usable_bytes - step_bytes(), 0);
    if (!device_.has_own_memory) return place_weights(sizes, options_.weights, room, cache_needs());
    return {
        .sizes = sizes, .most_bytes = room, .fits = sizes.total() < room, .resident_bytes = sizes.total()};
  }

 private:
  int64_t working_bytes(const Graph& graph, const Capacity& capacity) const {
    return budget_.device != nullptr ? budget_.device->working_bytes(graph, capacity)
                                     : device_.estimate_working_bytes(graph, capacity);
  }

  int64_t step_bytes() const {
    const Capacity capacity = step_capacity(model_, options_, plan_.groups);
    return working_bytes(model_.graph, capacity) +
           (model_.draft ? working_bytes(*model_.draft, capacity) : 0);
  }

  int64_t bytes_of(const CacheGroup& group) const {
    return std::max<int64_t>(block_bytes(model_, options_, group.retention), 1);
  }

  // Whether the group's size bounds a sequence's length. The first gets what the others leave, so it counts
  // as such even if it slides.
  bool grows(const CacheGroup& group) const {
    return group.retention.kind == Retention::Kind::full || &group == plan_.groups.data();
  }

  // What `block_size` positions of a sequence take, in the paged groups that grow or in those that do not.
  int64_t span_bytes(bool growing) const {
    const int block_size = options_.cache.block_size;
    int64_t bytes = 0;
    for (const CacheGroup& group : plan_.groups) {
      if (!group.retention.is_paged() || grows(group) != growing) continue;
      bytes += ceil_div(bytes_of(group) * block_size, group.retention.positions_per_block(block_size));
    }
    return bytes;
  }

  CacheNeeds cache_needs() const {
    constexpr int kLeastTokens = 256;
    const CacheOptions& cache = options_.cache;
    const int64_t bytes_each = span_bytes(true) + span_bytes(false);
    const int64_t states =
        plan_.groups.back().retention == kRecurrent ? 2 * bytes_of(plan_.groups.back()) : 0;
    const int64_t blocks =
        cache.num_blocks.value_or(ceil_div(options_.model.max_model_len.value_or(0), cache.block_size));
    const int64_t asked =
        cache.num_blocks ? blocks * bytes_each : cache.kv_cache_memory_bytes.value_or(blocks * bytes_each);
    // Twice the need, since without flags each kind gets only half of what is spare.
    return {.least_bytes = 2 * (ceil_div(kLeastTokens, cache.block_size) * bytes_each + states),
            .asked_bytes = asked};
  }

  void take_weights_and_activations() {
    const int64_t usable_bytes = budget_.usable_bytes;
    const int64_t activations = step_bytes();
    plan_.weights = place();
    const int64_t weights = plan_.weights.sizes.total();
    spare_bytes_ =
        std::min(usable_bytes - plan_.weights.resident_bytes, budget_.address_bytes - weights) - activations;
    if (spare_bytes_ > 0) return;
    if (usable_bytes > weights) {
      throw Error(
          "a step's activations take about {}, and the weights leave {} of memory; lower "
          "--max-num-batched-tokens and {}",
          format_bytes(activations), format_bytes(usable_bytes - weights),
          model_.takes_whole_prompts ? "--max-model-len" : "--max-num-seqs");
    }
    throw Error("the model is too large for {} memory: its weights take {}{} and {} is available{}; {}{}",
                device_.memory_owner, format_bytes(weights),
                expert_split(model_) ? " without the experts on the host," : "", format_bytes(usable_bytes),
                options_.parallel.world_size() > 1 ? ", for each rank" : "",
                device_.has_own_memory ? "raise --gpu-memory-utilization or --tensor-parallel-size, or " : "",
                options_.model.quantization == "w4a8"
                    ? "choose a smaller model"
                    : "try --quantization w8a8-dynamic or w4a8, or a smaller model");
  }

  // Without flags the cache keeps a quarter of what is spare, or what one request needs.
  void take_expert_copies() {
    const int64_t host_bytes = expert_split(model_).host_bytes;
    if (host_bytes == 0) return;
    const CacheOptions& cache = options_.cache;
    const int64_t one_request =
        ceil_div(least_length(model_, options_), cache.block_size) * (span_bytes(true) + span_bytes(false));
    const int64_t kept = cache.num_blocks || cache.kv_cache_memory_bytes
                             ? cache_needs().asked_bytes
                             : std::max(spare_bytes_ / 4, one_request);
    std::optional<int64_t> asked = options_.device.host_experts.copy_bytes;
    if (asked) asked = std::min(*asked, with_room_for_padding(host_bytes));
    if (asked.value_or(0) > std::max<int64_t>(spare_bytes_, 0)) {
      throw Error("--gpu-expert-bytes asks for {}, and the other weights leave {}; lower it",
                  format_bytes(*asked), format_bytes(std::max<int64_t>(spare_bytes_, 0)));
    }
    plan_.expert_copy_bytes = asked.value_or(std::clamp<int64_t>(spare_bytes_ - kept, 0, host_bytes));
    spare_bytes_ -= plan_.expert_copy_bytes;
  }

  // In blocks of all paged layers. Without flags the cache takes half of the host's spare memory, or what
  // one request of --max-model-len needs.
  int64_t paged_budget(int64_t bytes_each) const {
    const CacheOptions& cache = options_.cache;
    const int64_t most = std::max<int64_t>(spare_bytes_, 0) / bytes_each;
    if (cache.num_blocks || cache.kv_cache_memory_bytes) {
      const int64_t blocks = cache.num_blocks ? *cache.num_blocks : *cache.kv_cache_memory_bytes / bytes_each;
      if (blocks <= most) return blocks;
      throw Error("a cache of {} does not fit the {} of memory that the weights leave; lower {}{}",
                  format_bytes(blocks * bytes_each), format_bytes(std::max<int64_t>(spare_bytes_, 0)),
                  cache.num_blocks ? "--num-gpu-blocks-override" : "--kv-cache-memory-bytes",
                  plan_.weights.fits && !device_.has_own_memory
                      ? ", or leave weights in a file with --weight-memory-bytes"
                      : "");
    }
    if (device_.has_own_memory) return most;
    const int64_t needed = ceil_div(options_.model.max_model_len.value_or(0), cache.block_size);
    return std::clamp(needed, most / 2, most);
  }

  // A sliding group needs a step, and a window for each request and for some cached prefixes. All make do
  // with fewer windows if the others need the memory: for one request of --max-model-len, or else half of
  // what is given in bytes.
  int64_t sliding_blocks(Retention retention, int64_t bytes) const {
    constexpr int kCachedWindows = 64;
    const int block_size = options_.cache.block_size;
    const int64_t window = retention.blocks_in_window(block_size);
    const int num_windows =
        options_.scheduler.max_num_seqs + (options_.cache.enable_prefix_caching ? kCachedWindows : 0);
    const int64_t wanted =
        num_windows * window + ceil_div(options_.scheduler.max_num_batched_tokens, block_size);

    const std::optional<int> length = options_.model.max_model_len;
    const int64_t request_bytes =
        ceil_div(length.value_or(model_.max_positions), block_size) * span_bytes(true);
    const int64_t left =
        bytes - (length ? request_bytes : std::min(request_bytes, options_.cache.num_blocks ? 0 : bytes / 2));
    int64_t one_request = 0;
    for (const CacheGroup& group : plan_.groups) {
      if (group.retention.is_paged() && !grows(group)) {
        one_request += group.retention.blocks_in_window(block_size) * bytes_of(group);
      }
    }
    return std::clamp(static_cast<int64_t>(static_cast<double>(left) * window / one_request), window, wanted);
  }

  void take_paged_blocks() {
    const int block_size = options_.cache.block_size;
    if (!model_.has_cache()) {  // its blocks hold nothing, so they are no limit
      plan_.groups[0].num_blocks = INT_MAX / block_size;
      return;
    }
    const int64_t bytes_each = span_bytes(true) + span_bytes(false);
    const int64_t budget = std::min<int64_t>(paged_budget(bytes_each), INT_MAX / block_size);
    const int64_t odd_bytes =
        options_.cache.num_blocks ? 0 : options_.cache.kv_cache_memory_bytes.value_or(0) % bytes_each;
    const int64_t all = budget * bytes_each + odd_bytes;
    spare_bytes_ -= all;
    int64_t bytes = all;
    for (CacheGroup& group : plan_.groups) {
      if (!group.retention.is_paged() || grows(group)) continue;
      group.num_blocks =
          static_cast<int>(std::min(sliding_blocks(group.retention, all),
                                    options_.cache.num_blocks ? budget : bytes / bytes_of(group)));
      bytes -= group.num_blocks * bytes_of(group);
    }
    const int64_t length = std::min<int64_t>(bytes / span_bytes(true), INT_MAX / block_size) * block_size;
    for (CacheGroup& group : plan_.groups) {
      if (!grows(group)) continue;
      group.num_blocks = static_cast<int>(ceil_div(length, group.retention.positions_per_block(block_size)));
    }
  }

  // Each request needs its current state, one for each draft, and one to start from. Further ones hold
  // snapshots for the prefix cache. Together they take up to half of what is spare.
  void take_recurrent_blocks() {
    constexpr int kLeastStates = 2;
    constexpr int kSnapshots = 256;
    CacheGroup& group = plan_.groups.back();
    if (group.retention != kRecurrent) return;
    if (spare_bytes_ < kLeastStates * bytes_of(group)) {
      throw Error(
          "recurrent states take {} each, and the weights and the cache leave {}; lower --max-model-len or "
          "--kv-cache-memory-bytes",
          format_bytes(bytes_of(group)), format_bytes(spare_bytes_));
    }
    const int wanted = options_.scheduler.max_num_seqs * (options_.tokens_per_request() + 1) +
                       (options_.cache.enable_prefix_caching ? kSnapshots : 0);
    const int64_t bytes =
        std::min(spare_bytes_ / 2, options_.cache.kv_cache_memory_bytes.value_or(spare_bytes_));
    spare_bytes_ += step_bytes();
    group.num_blocks = static_cast<int>(std::clamp<int64_t>(bytes / bytes_of(group), kLeastStates, wanted));
    spare_bytes_ -= step_bytes() + group.num_blocks * bytes_of(group);
  }

  int64_t encoder_bytes(int num_tokens) const {
    return working_bytes(model_.encoder->graph,
                         {num_tokens * model_.encoder->patches_per_token(), num_tokens});
  }

  // The encoder's activations grow with an image, and so do the rows that it leaves. It reserves their
  // address space at once, so some is kept back for the image itself: decoded, resized and cut into patches.
  int spare_image_tokens() const {
    constexpr int64_t kPixelBytes = int64_t{1} << 30;
    const int64_t token_bytes = encoder_bytes(1) + model_.encoder->row_width() * int64_t{sizeof(float)};
    return static_cast<int>(
        std::min<int64_t>((spare_bytes_ - std::min(spare_bytes_ / 3, kPixelBytes)) / token_bytes, INT_MAX));
  }

  // A quarter of what is spare, at most.
  int take_image_tokens() {
    constexpr int kLargestImageTokens = 16384;  // by Qwen's settings
    int tokens = std::min(kLargestImageTokens, options_.model.max_model_len.value_or(model_.max_positions));
    while (tokens > 1 && encoder_bytes(tokens) > spare_bytes_ / 4) tokens /= 2;
    spare_bytes_ -= encoder_bytes(tokens);
    return tokens;
  }

  const Model& model_;
  const EngineOptions& options_;
  const DeviceType& device_;
  MemoryBudget budget_;
  MemoryPlan plan_;
  int64_t spare_bytes_ = 0;
};

}  // namespace

MemoryBudget budget_of(const Device& device, const EngineOptions& options) {
  const bool is_on_host = !find_device(options.device.name).has_own_memory;
  return {device.usable_bytes(), is_on_host ? available_address_bytes() : INT64_MAX, &device};
}

void MemoryPlan::limit_to(const MemoryPlan& other) {
  for (size_t group = 0; group < groups.size(); ++group) {
    groups[group].num_blocks = std::min(groups[group].num_blocks, other.groups[group].num_blocks);
  }
  num_image_tokens = std::min(num_image_tokens, other.num_image_tokens);
}

int MemoryPlan::longest_sequence(int block_size) const {
  int64_t length = INT_MAX;
  for (const auto [retention, num_blocks] : groups) {
    const bool holds_window =
        retention.kind == Retention::Kind::sliding && num_blocks >= retention.blocks_in_window(block_size);
    if (!retention.is_paged() || holds_window) continue;
    length = std::min(length, int64_t{num_blocks} * retention.positions_per_block(block_size));
  }
  return static_cast<int>(length);
}

MemoryPlan plan_memory(const Model& model, const EngineOptions& options, const MemoryBudget& budget) {
  return MemoryPlanner(model, options, budget).plan();
}

WeightPlacement weight_placement(const Model& model, const EngineOptions& options,
                                 const MemoryBudget& budget) {
  return MemoryPlanner(model, options, budget).place();
}

int least_length(const Model& model, const EngineOptions& options) {
  constexpr int kUsefulLength = 4096;
  const bool is_cache_fixed = options.cache.num_blocks || options.cache.kv_cache_memory_bytes;
  return options.model.max_model_len.value_or(is_cache_fixed ? 1
                                                             : std::min(model.usual_length(), kUsefulLength));
}

}  // namespace moraine
