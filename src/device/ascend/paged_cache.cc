#include "device/ascend/paged_cache.h"

#include <algorithm>
#include <climits>
#include <utility>

namespace moraine::ascend {
namespace {

using cann::List;

// Attention takes this one triangle for a causal mask of any size.
std::vector<int8_t> causal_triangle(int side) {
  std::vector<int8_t> mask(static_cast<size_t>(side) * side);
  for (int row = 0; row < side; ++row) std::fill_n(mask.begin() + row * side + row + 1, side - row - 1, 1);
  return mask;
}

}  // namespace

// Kernels read whole blocks, and a weight of zero does not undo a NaN, so the blocks start as zeros.
PagedCaches::PagedCaches(Queue& queue, const Graph& graph, const Capacity& capacity,
                         const RunningStep& running, Feeds& feeds, WeightStore& weights, aclDataType type)
    : queue_(queue), capacity_(capacity), running_(running), feeds_(feeds) {
  constexpr int kMaskSide = 2048;
  const auto allocate = [&](int width) {
    View blocks(nullptr, type, {capacity.cache_groups[0].num_blocks, capacity.block_size, width});
    blocks.place_at(memory_.emplace_back(Memory::on_npu(blocks.bytes())).data());
    queue.zero(blocks);
    return blocks;
  };
  for (const CacheSpec& spec : graph.caches) {
    const int key_width = spec.latent_rank.value_or(spec.width());
    layers_.push_back(
        {allocate(key_width), allocate(spec.values_per_entry() - key_width), spec.latent_rank.has_value()});
  }
  if (!layers_.empty() && !queue.is_310p()) {
    causal_mask_ = weights.integers(causal_triangle(kMaskSide), ACL_INT8, {kMaskSide, kMaskSide});
  }
}

// The documents limit the entries of a call, and want no more blocks in its tables than the cache has, though
// sequences may share some.
void PagedCaches::start_step() {
  const Step& step = *running_.step;
  batches_.clear();
  if (layers_.empty() || step.num_tokens() == 0) return;
  slots_ = feeds_.send_now(step.caches[0].slots, {step.num_tokens()});
  std::vector<Range> entries = step.sequences;
  if (queue_.is_310p()) {
    entries.clear();
    for (int token = 0; token < step.num_tokens(); ++token) entries.push_back({token, token + 1});
  }
  const size_t most_entries = queue_.is_310p() ? 256 : 4096;
  for (std::span rest(entries); !rest.empty();) {
    size_t count = 0;
    for (int blocks = 0; count < std::min(rest.size(), most_entries); ++count) {
      blocks += step.positions[rest[count].end - 1] / capacity_.block_size + 1;
      if (count > 0 && blocks > capacity_.cache_groups[0].num_blocks) break;
    }
    add_batch(rest.first(count));
    rest = rest.subspan(count);
  }
}

void PagedCaches::add_batch(std::span<const Range> entries) {
  const Step& step = *running_.step;
  Batch batch{{entries.front().begin, entries.back().end}};
  for (const Range rows : entries) {
    batch.query_ends.push_back(rows.end - batch.rows.begin);
    batch.lengths.push_back(step.positions[rows.end - 1] + 1);
  }
  const int64_t width = ceil_div(std::ranges::max(batch.lengths), capacity_.block_size);
  std::vector<int> tables(entries.size() * width);
  for (size_t i = 0; i < entries.size(); ++i) {
    std::copy_n(step.caches[0].table_of(step.sequence_of(entries[i].begin)),
                ceil_div(batch.lengths[i], capacity_.block_size), &tables[i * width]);
  }
  batch.tables = feeds_.send_now(tables, {std::ssize(entries), width});
  batches_.push_back(std::move(batch));
}

void PagedCaches::write(CacheId cache, const View& keys, const View& values) {
  const Layer& layer = layers_[cache];
  const Range live{0, running_.live(Rows::tokens)};
  if (live.size() == 0) return;
  if (!queue_.is_310p()) {
    const auto by_head = [](const View& blocks, const View& rows) {
      return blocks.unflatten(2, {rows.shape[1], rows.width()});
    };
    return queue_.launch(MORAINE_ACLNN(ScatterPaKvCache), keys[live], by_head(layer.keys, keys), slots_,
                         values[live], by_head(layer.values, values), nullptr, nullptr, nullptr, "Norm",
                         nullptr, nullptr, nullptr);
  }
  // No operator that scatters is documented for 310P, so each run of slots is a copy.
  const std::vector<int>& slots = running_.step->caches[0].slots;
  const int64_t slot_bytes = layer.keys.width() * bytes_of(keys.type);
  for (Range run; run.end < live.end;) {
    run = Range{0, 1} + run.end;
    while (run.end < live.end && slots[run.end] == slots[run.end - 1] + 1) ++run.end;
    for (const auto& [blocks, rows] : {std::pair(&layer.keys, &keys), {&layer.values, &values}}) {
      queue_.move(blocks->data + slots[run.begin] * slot_bytes, (*rows)[run].data, run.size() * slot_bytes,
                  ACL_MEMCPY_DEVICE_TO_DEVICE);
    }
  }
}

void PagedCaches::attend(CacheId cache, const View& queries, const std::optional<View>& rotary_queries,
                         float scale, const View& y) {
  constexpr int kCausalFromTheEnd = 3;
  const Layer& layer = layers_[cache];
  queue_.zero(y[{running_.live(Rows::tokens), y.rows()}]);
  if (queue_.is_310p()) return attend_by_token(layer, queries, scale, y);
  for (const auto& [rows, query_ends, lengths, tables] : batches_) {
    const auto rotary = layer.is_latent ? std::optional((*rotary_queries)[rows]) : std::nullopt;
    queue_.launch(
        MORAINE_ACLNN(FusedInferAttentionScoreV4), queries[rows], List{layer.keys},
        List{layer.is_latent ? layer.keys : layer.values}, nullptr, causal_mask_, query_ends, lengths,
        /*five scales, and two of the cache*/ nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, nullptr,
        tables, /*two paddings*/ nullptr, nullptr, /*four of the cache*/ nullptr, nullptr, nullptr, nullptr,
        /*a shared prefix*/ nullptr, nullptr, nullptr, rotary,
        layer.is_latent ? std::optional(layer.values) : std::nullopt, nullptr, nullptr,
        /*learnable_sink=*/nullptr, queries.shape[1], scale, INT_MAX, INT_MAX, "TND",
        layer.keys.width() / queries.width(), kCausalFromTheEnd, /*inner_precise=*/0, capacity_.block_size, 0,
        /*softmax_lse_flag=*/false, 0, 0, 0, y[rows], nullptr);
  }
}

// The paged attention of 310P takes one token for each entry, and one query for each key head. So the queries
// that share a head take turns.
void PagedCaches::attend_by_token(const Layer& layer, const View& queries, float scale, const View& y) {
  const int num_key_heads = layer.keys.width() / queries.width();
  const Shape groups{num_key_heads, queries.shape[1] / num_key_heads};
  for (const auto& [rows, query_ends, lengths, tables] : batches_) {
    const Stack::Mark before = queue_.mark();
    const View turns = contiguous(queue_, queries[rows].unflatten(1, groups).permute({2, 0, 1, 3}));
    const View results = queue_.temporary_like(turns);
    const Shape by_entry{rows.size(), 1, layer.keys.width()};
    for (int turn = 0; turn < turns.rows(); ++turn) {
      queue_.launch(MORAINE_ACLNN(IncreFlashAttentionV4), turns.select(0, turn).reshape(by_entry),
                    List{layer.keys}, List{layer.values}, nullptr, nullptr, lengths, /*seven scales*/ nullptr,
                    nullptr, nullptr, nullptr, nullptr, nullptr, nullptr, tables, nullptr, num_key_heads,
                    scale, "BSH", 0, capacity_.block_size,
                    /*inner_precise=*/0, results.select(0, turn).reshape(by_entry));
    }
    copy(queue_, results.permute({1, 2, 0, 3}), y[rows].unflatten(1, groups));
    queue_.release_temporaries(before);
  }
}

void PagedCaches::for_each_run(int block, const std::function<void(std::byte*, int64_t)>& visit) const {
  for (const Layer& layer : layers_) {
    const int positions_each = layer.is_latent ? 1 : capacity_.block_size;
    for (int first = 0; first < capacity_.block_size; first += positions_each) {
      for (const View* blocks : {&layer.keys, &layer.values}) {
        const View run = blocks->select(0, block)[Range{0, positions_each} + first];
        visit(run.data, run.bytes());
      }
    }
  }
}

void PagedCaches::export_block(int block, std::span<std::byte> bytes) const {
  for_each_run(block, [&](const std::byte* run, int64_t size) {
    download(run, std::exchange(bytes, bytes.subspan(size)).first(size));
  });
}

void PagedCaches::import_block(int block, std::span<const std::byte> bytes) const {
  for_each_run(block, [&](std::byte* run, int64_t size) {
    upload(std::exchange(bytes, bytes.subspan(size)).first(size), run);
  });
}

}  // namespace moraine::ascend
