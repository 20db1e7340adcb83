#include "engine/deployment.h"

#include <algorithm>
#include <climits>
#include <functional>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "device/table/devices.h"
#include "engine/weights/expert_split.h"
#include "platform/mc2_limits.h"

namespace moraine {
namespace {

// A prompt that is being scored needs a row of logits for each token, so it goes this many at a time or more.
constexpr int kMinOutputsPerStep = 64;

Capacity capacity_for(const Model& model, const EngineOptions& options, std::vector<CacheGroup> groups) {
  const SchedulerOptions& steps = options.scheduler;
  const StepRules rules = step_rules(model.shape, options);
  const int num_outputs = std::max(steps.max_num_seqs * options.tokens_per_request(), kMinOutputsPerStep);
  const int longest_whole =
      model.takes_whole_prompts
          ? std::min(options.model.max_model_len.value_or(model.usual_length()), model.max_positions)
          : 0;
  return {.num_tokens = std::max(steps.max_num_batched_tokens, longest_whole),
          .num_outputs = std::min(steps.max_num_batched_tokens, num_outputs),
          .block_size = options.cache.block_size,
          .cache_groups = std::move(groups),
          .cache_element = cache_element(model, options),
          .num_replicas = options.parallel.layout.data,
          .mc2_tokens = rules.mc2_capacity,
          .method_within = rules.choose(rules.mc2_capacity).method,
          .method_above = rules.choose(rules.mc2_capacity + 1).method,
          .mc2_window_mb = hccl_buffsize_mb(rules.dispatch, rules.model).value_or(0)};
}

// The request that a device must have room for, before it has any for experts.
int least_length(const Model& model, const EngineOptions& options) {
  constexpr int kUsefulLength = 4096;
  const bool is_cache_fixed = options.cache.num_blocks || options.cache.kv_cache_memory_bytes;
  return options.model.max_model_len.value_or(is_cache_fixed ? 1
                                                             : std::min(model.usual_length(), kUsefulLength));
}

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
  using WorkingBytes = std::function<int64_t(const Graph&, const Capacity&)>;

  MemoryPlanner(const Model& model, const EngineOptions& options, WorkingBytes working_bytes)
      : model_(model),
        options_(options),
        device_(find_device(options.device.name)),
        working_bytes_(std::move(working_bytes)),
        room_{cache_groups_of(model)} {}

  // A device's own memory is taken whole, and the paged cache has what the rest leaves. In the host's only
  // what is used becomes resident, and the paged cache comes first.
  CacheRoom plan(int64_t usable_bytes, int64_t address_bytes = INT64_MAX) && {
    take_weights_and_activations(usable_bytes, address_bytes);
    if (!device_.has_own_memory) take_paged_blocks();
    take_recurrent_blocks();
    if (model_.encoder) {
      room_.num_image_tokens = device_.has_own_memory ? take_image_tokens() : spare_image_tokens();
    }
    if (device_.works_beside_host) take_expert_copies();
    if (device_.has_own_memory) take_paged_blocks();
    return std::move(room_);
  }

  WeightPlacement place(int64_t usable_bytes) const {
    const WeightSizes sizes = weight_sizes(model_);
    const int64_t room = std::max<int64_t>(usable_bytes - step_bytes(), 0);
    if (!device_.has_own_memory) return place_weights(sizes, options_.weights, room, cache_needs());
    return {
        .sizes = sizes, .most_bytes = room, .fits = sizes.total() < room, .resident_bytes = sizes.total()};
  }

 private:
  int64_t step_bytes() const {
    const Capacity capacity = capacity_for(model_, options_, room_.groups);
    return working_bytes_(model_.graph, capacity) +
           (model_.draft ? working_bytes_(*model_.draft, capacity) : 0);
  }

  int64_t bytes_of(const CacheGroup& group) const {
    return std::max<int64_t>(block_bytes(model_, options_, group.retention), 1);
  }

  // The first group grows with a sequence even if it slides, as it gets what the others leave.
  bool grows(const CacheGroup& group) const {
    return group.retention.kind == Retention::Kind::full || &group == room_.groups.data();
  }

  // What some paged groups take for a block's length of a sequence.
  int64_t span_bytes(bool growing) const {
    const int block_size = options_.cache.block_size;
    int64_t bytes = 0;
    for (const CacheGroup& group : room_.groups) {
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
        room_.groups.back().retention == kRecurrent ? 2 * bytes_of(room_.groups.back()) : 0;
    const int64_t blocks =
        cache.num_blocks.value_or(ceil_div(options_.model.max_model_len.value_or(0), cache.block_size));
    const int64_t asked =
        cache.num_blocks ? blocks * bytes_each : cache.kv_cache_memory_bytes.value_or(blocks * bytes_each);
    // Left to itself, each gets half of what is spare.
    return {.least_bytes = 2 * (ceil_div(kLeastTokens, cache.block_size) * bytes_each + states),
            .asked_bytes = asked};
  }

  void take_weights_and_activations(int64_t usable_bytes, int64_t address_bytes) {
    const int64_t activations = step_bytes();
    room_.weights = place(usable_bytes);
    const int64_t weights = room_.weights.sizes.total();
    spare_ = std::min(usable_bytes - room_.weights.resident_bytes, address_bytes - weights) - activations;
    if (spare_ > 0) return;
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

  // Left to itself the cache keeps a quarter of what is spare, or what one request needs.
  void take_expert_copies() {
    const int64_t host_bytes = expert_split(model_).host_bytes;
    if (host_bytes == 0) return;
    const CacheOptions& cache = options_.cache;
    const int64_t one_request =
        ceil_div(least_length(model_, options_), cache.block_size) * (span_bytes(true) + span_bytes(false));
    const int64_t kept = cache.num_blocks || cache.kv_cache_memory_bytes ? cache_needs().asked_bytes
                                                                         : std::max(spare_ / 4, one_request);
    std::optional<int64_t> asked = options_.device.host_experts.copy_bytes;
    if (asked) asked = std::min(*asked, with_room_for_padding(host_bytes));
    if (asked.value_or(0) > std::max<int64_t>(spare_, 0)) {
      throw Error("--gpu-expert-bytes asks for {}, and the other weights leave {}; lower it",
                  format_bytes(*asked), format_bytes(std::max<int64_t>(spare_, 0)));
    }
    room_.expert_copy_bytes = asked.value_or(std::clamp<int64_t>(spare_ - kept, 0, host_bytes));
    spare_ -= room_.expert_copy_bytes;
  }

  // In blocks of all paged layers. Left to itself the cache takes half of the host's spare memory, or what
  // one request of --max-model-len needs.
  int64_t paged_budget(int64_t bytes_each) const {
    const CacheOptions& cache = options_.cache;
    const int64_t most = std::max<int64_t>(spare_, 0) / bytes_each;
    if (cache.num_blocks || cache.kv_cache_memory_bytes) {
      const int64_t blocks = cache.num_blocks ? *cache.num_blocks : *cache.kv_cache_memory_bytes / bytes_each;
      if (blocks <= most) return blocks;
      throw Error("a cache of {} does not fit the {} of memory that the weights leave; lower {}{}",
                  format_bytes(blocks * bytes_each), format_bytes(std::max<int64_t>(spare_, 0)),
                  cache.num_blocks ? "--num-gpu-blocks-override" : "--kv-cache-memory-bytes",
                  room_.weights.fits && !device_.has_own_memory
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
    for (const CacheGroup& group : room_.groups) {
      if (group.retention.is_paged() && !grows(group)) {
        one_request += group.retention.blocks_in_window(block_size) * bytes_of(group);
      }
    }
    return std::clamp(static_cast<int64_t>(static_cast<double>(left) * window / one_request), window, wanted);
  }

  void take_paged_blocks() {
    const int block_size = options_.cache.block_size;
    if (!model_.has_cache()) {  // its blocks hold nothing, so they are no limit
      room_.groups[0].num_blocks = INT_MAX / block_size;
      return;
    }
    const int64_t bytes_each = span_bytes(true) + span_bytes(false);
    const int64_t budget = std::min<int64_t>(paged_budget(bytes_each), INT_MAX / block_size);
    const int64_t odd_bytes =
        options_.cache.num_blocks ? 0 : options_.cache.kv_cache_memory_bytes.value_or(0) % bytes_each;
    const int64_t all = budget * bytes_each + odd_bytes;
    spare_ -= all;
    int64_t bytes = all;
    for (CacheGroup& group : room_.groups) {
      if (!group.retention.is_paged() || grows(group)) continue;
      group.num_blocks =
          static_cast<int>(std::min(sliding_blocks(group.retention, all),
                                    options_.cache.num_blocks ? budget : bytes / bytes_of(group)));
      bytes -= group.num_blocks * bytes_of(group);
    }
    const int64_t length = std::min<int64_t>(bytes / span_bytes(true), INT_MAX / block_size) * block_size;
    for (CacheGroup& group : room_.groups) {
      if (!grows(group)) continue;
      group.num_blocks = static_cast<int>(ceil_div(length, group.retention.positions_per_block(block_size)));
    }
  }

  // Each request has a state, one for each draft, and one that it may start from; the rest keep snapshots.
  // They take up to half of what is spare.
  void take_recurrent_blocks() {
    constexpr int kLeastStates = 2;
    constexpr int kSnapshots = 256;
    CacheGroup& group = room_.groups.back();
    if (group.retention != kRecurrent) return;
    if (spare_ < kLeastStates * bytes_of(group)) {
      throw Error(
          "recurrent states take {} each, and the weights and the cache leave {}; lower --max-model-len or "
          "--kv-cache-memory-bytes",
          format_bytes(bytes_of(group)), format_bytes(spare_));
    }
    const int wanted = options_.scheduler.max_num_seqs * (options_.tokens_per_request() + 1) +
                       (options_.cache.enable_prefix_caching ? kSnapshots : 0);
    const int64_t bytes = std::min(spare_ / 2, options_.cache.kv_cache_memory_bytes.value_or(spare_));
    spare_ += step_bytes();
    group.num_blocks = static_cast<int>(std::clamp<int64_t>(bytes / bytes_of(group), kLeastStates, wanted));
    spare_ -= step_bytes() + group.num_blocks * bytes_of(group);
  }

  int64_t encoder_bytes(int num_tokens) const {
    return working_bytes_(model_.encoder->graph,
                          {num_tokens * model_.encoder->patches_per_token(), num_tokens});
  }

  // The encoder's activations grow with an image, and so do the rows that it leaves. It reserves their
  // address space at once, so some is kept back for the image itself: decoded, resized and cut into patches.
  int spare_image_tokens() const {
    constexpr int64_t kPixelBytes = int64_t{1} << 30;
    const int64_t token_bytes = encoder_bytes(1) + model_.encoder->row_width() * int64_t{sizeof(float)};
    return static_cast<int>(
        std::min<int64_t>((spare_ - std::min(spare_ / 3, kPixelBytes)) / token_bytes, INT_MAX));
  }

  // A quarter of what is spare, at most.
  int take_image_tokens() {
    constexpr int kLargestImageTokens = 16384;  // by Qwen's settings
    int tokens = std::min(kLargestImageTokens, options_.model.max_model_len.value_or(model_.max_positions));
    while (tokens > 1 && encoder_bytes(tokens) > spare_ / 4) tokens /= 2;
    spare_ -= encoder_bytes(tokens);
    return tokens;
  }

  const Model& model_;
  const EngineOptions& options_;
  const DeviceType& device_;
  WorkingBytes working_bytes_;
  CacheRoom room_;
  int64_t spare_ = 0;
};

// The fewest layers would leave the device no memory for their hottest experts. With twice as many it can
// hold about half of those, and the hotter half has at least half of the routes. So the host takes as many
// if it has room.
void split_by(Model& model, const EngineOptions& options, const MemoryPlanner::WorkingBytes& working_bytes,
              int64_t usable_bytes, int64_t host_bytes) {
  if (options.device.host_experts.num_layers || !may_split(options)) return;
  const std::vector<int> layers = layers_with_experts(model);
  const auto num_layers = static_cast<int>(layers.size());
  const auto leave = [&](int count) { leave_experts_on_host(model, count > 0 ? layers[count - 1] + 1 : 0); };
  const auto are_too_few = [&](int count) {
    leave(count);
    try {
      const CacheRoom room = MemoryPlanner(model, options, working_bytes).plan(usable_bytes);
      return room.longest_sequence(options.cache.block_size) < least_length(model, options);
    } catch (const Error&) {
      return true;
    }
  };
  if (layers.empty() || !are_too_few(0)) return;
  const auto counts = std::views::iota(1, num_layers);
  const int fewest = 1 + static_cast<int>(std::ranges::partition_point(counts, are_too_few) - counts.begin());

  const auto suit_the_host = [&](int count) {
    leave(count);
    return expert_split(model).host_bytes <= host_bytes / 4 * 3;
  };
  const int most = options.device.host_experts.copy_bytes ? fewest : std::min(2 * fewest, num_layers);
  const auto more = std::views::iota(fewest + 1, most + 1);
  leave(fewest + static_cast<int>(std::ranges::partition_point(more, suit_the_host) - more.begin()));
}

int fit_length(const Model& model, std::optional<int> max_model_len, int cache_tokens) {
  const int wanted = max_model_len.value_or(model.usual_length());
  if (wanted > model.max_positions) {
    throw Error("--max-model-len {} is more than the model's {} positions", wanted, model.max_positions);
  }
  if (wanted <= cache_tokens) return wanted;
  if (max_model_len || cache_tokens < 2) {
    throw Error(
        "the cache holds {} tokens, too few for one request of {}; lower --max-model-len, or give the cache "
        "more with --kv-cache-memory-bytes or --num-gpu-blocks-override",
        cache_tokens, wanted);
  }
  log_info("the model's length shrinks from {} to {} tokens to fit the cache", wanted, cache_tokens);
  return cache_tokens;
}

// The attention of 310P takes so many keys, in whole blocks.
int within_operators(int length, const EngineOptions& options) {
  const int most = 65'536 / options.cache.block_size * options.cache.block_size;
  const bool is_on_310p = find_device(options.device.name).detect_platform != nullptr &&
                          parse_platform(options.parallel.platform) == Platform::ascend_310p;
  if (!is_on_310p || length <= most) return length;
  if (options.model.max_model_len) {
    throw Error("attention on 310p takes {} tokens at most; lower --max-model-len", most);
  }
  log_info("the model's length shrinks to the {} tokens that attention on 310p takes", most);
  return most;
}

}  // namespace

void CacheRoom::share_with(const CacheRoom& other) {
  for (size_t group = 0; group < groups.size(); ++group) {
    groups[group].num_blocks = std::min(groups[group].num_blocks, other.groups[group].num_blocks);
  }
  num_image_tokens = std::min(num_image_tokens, other.num_image_tokens);
}

int CacheRoom::longest_sequence(int block_size) const {
  int64_t length = INT_MAX;
  for (const auto [retention, num_blocks] : groups) {
    const bool holds_window =
        retention.kind == Retention::Kind::sliding && num_blocks >= retention.blocks_in_window(block_size);
    if (!retention.is_paged() || holds_window) continue;
    length = std::min(length, int64_t{num_blocks} * retention.positions_per_block(block_size));
  }
  return static_cast<int>(length);
}

CacheRoom cache_room(const Model& model, const EngineOptions& options, const Device& device) {
  for (const Graph* graph : model.graphs()) device.require_kernels(*graph);
  const bool is_on_host = !find_device(options.device.name).has_own_memory;
  return MemoryPlanner(model, options, std::bind_front(&Device::working_bytes, &device))
      .plan(device.usable_bytes(), is_on_host ? available_address_bytes() : INT64_MAX);
}

CacheRoom cache_room(const Model& model, const EngineOptions& options, int64_t usable_bytes) {
  return MemoryPlanner(model, options, find_device(options.device.name).estimate_working_bytes)
      .plan(usable_bytes);
}

WeightPlacement weight_placement(const Model& model, const EngineOptions& options, int64_t usable_bytes) {
  return MemoryPlanner(model, options, find_device(options.device.name).estimate_working_bytes)
      .place(usable_bytes);
}

void split_to_fit(Model& model, const EngineOptions& options, const Device& device, int64_t host_bytes) {
  if (!may_split(options)) return;
  split_by(model, options, std::bind_front(&Device::working_bytes, &device), device.usable_bytes(),
           host_bytes);
}

void split_to_fit(Model& model, const EngineOptions& options, int64_t usable_bytes) {
  split_by(model, options, find_device(options.device.name).estimate_working_bytes, usable_bytes, INT64_MAX);
}

Deployment plan_deployment(const Model& model, const EngineOptions& options, const CacheRoom& room) {
  Deployment deployment{capacity_for(model, options, room.groups)};
  deployment.max_model_len = within_operators(
      fit_length(model, options.model.max_model_len, room.longest_sequence(options.cache.block_size)),
      options);
  deployment.max_image_tokens = std::min(room.num_image_tokens, deployment.max_model_len);
  for (const auto [retention, num_blocks] : room.groups) {
    if (retention.is_paged()) deployment.cache_bytes += num_blocks * block_bytes(model, options, retention);
  }
  return deployment;
}

int64_t block_bytes(const Model& model, const EngineOptions& options, Retention group) {
  int64_t bytes = 0;
  for (const Graph* graph : model.graphs()) {
    bytes += block_bytes(*graph, group, options.cache.block_size, cache_element(model, options));
  }
  return bytes;
}

}  // namespace moraine
