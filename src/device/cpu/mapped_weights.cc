#include "device/cpu/mapped_weights.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/machine.h"
#include "base/progress.h"

namespace moraine::cpu {
namespace {

constexpr int64_t kBytesPerTurn = 16 * Pages::kHugeBytes;

int count_turns(ByteRange range) { return static_cast<int>(ceil_div(range.size(), kBytesPerTurn)); }

ByteRange turn_of(ByteRange range, int index) {
  const int64_t begin = range.begin + index * kBytesPerTurn;
  return {begin, std::min(begin + kBytesPerTurn, range.end)};
}

ByteRange first_huge_pages(int64_t most_bytes, ByteRange of) {
  return {0, std::min(most_bytes, of.end) / Pages::kHugeBytes * Pages::kHugeBytes};
}

}  // namespace

MappedWeights::MappedWeights(const Graph& graph, std::span<const MatrixId> own, WordFormat word_format,
                             ThreadPool& pool, const WeightMapping& mapping)
    : layout_(graph, own, word_format),
      file_(mapping.files->open(layout_.contents(pool))),
      pager_(file_, layout_.expert_layers(), mapping.residency.expert_share) {
  for (int index = 0; const auto& [id, layout, panels] : layout_.entries()) {
    const std::span<const float> bias = layout_.bias(file_, index++);
    matrices_.emplace_back(layout, file_, panels.begin, bias.empty() ? nullptr : bias.data());
  }
  file_.expect(layout_.dense(), MappedFile::Reading::huge_pages);
  file_.expect(layout_.tables(), MappedFile::Reading::single_pages);

  const Residency& residency = mapping.residency;
  const WeightSizes sizes = WeightSizes().add(graph);
  const auto share_of = [&](int64_t bytes) {
    return static_cast<int64_t>(residency.own_share * static_cast<double>(bytes));
  };
  if (residency.is_whole) {
    bring_in_all(share_of(sizes.read_whole()), pool);
  } else {
    bring_in_dense(share_of(sizes.dense), pool);
  }
}

void MappedWeights::list_matrices(std::vector<const PackedMatrix*>& matrices) const {
  for (size_t index = 0; index < matrices_.size(); ++index) {
    matrices[layout_.entries()[index].id] = &matrices_[index];
  }
}

void MappedWeights::begin_step() {
  if (file_.has_changed()) {
    throw Error("{} was written to while the model runs from it; start again, which packs it anew",
                file_.file().path().string());
  }
  pager_.begin_step();
}

// Weights stream more slowly from small pages. Where the file system has no others, they move to the
// process's own memory while the first requests run.
void MappedWeights::bring_in_all(int64_t own_bytes, ThreadPool& pool) {
  const ByteRange all{0, layout_.experts().end};
  file_.expect(all, MappedFile::Reading::huge_pages);
  const int64_t huge_before = count_huge_file_bytes();
  Progress progress("mapping weights", all.size(), Progress::Unit::bytes);
  pool.for_each(count_turns(all), [&](int index, int /*thread*/) {
    file_.populate(turn_of(all, index));
    progress.advance(turn_of(all, index).size());
  });

  // A copy that pushed the file out of the page cache would make the next start slow. The KV cache may take
  // the other half.
  const int64_t spare_bytes = std::max<int64_t>(available_memory_bytes() - all.size(), 0) / 2;
  const ByteRange held = first_huge_pages(std::min(own_bytes, spare_bytes), all);
  if (held.size() < kBytesPerTurn || count_huge_file_bytes() - huge_before >= all.size() / 4 * 3) return;
  log_info("the file is mapped in small pages, so {} of it is copied to huge ones in the background",
           format_bytes(held.size()));
  copier_ = std::jthread([this, held](const std::stop_token& stop) {
    try {
      for (int index = 0; index < count_turns(held) && !stop.stop_requested(); ++index) {
        file_.hold(turn_of(held, index));
      }
    } catch (const Error& error) {
      log_warning("the rest of the weights stay on small pages: {}", error.what());
    }
  });
}

// In the process's own memory they cannot be pushed out by experts, nor by the rest of themselves. Experts
// come in small pages, since huge ones would bring their neighbours along.
void MappedWeights::bring_in_dense(int64_t own_bytes, ThreadPool& pool) {
  const ByteRange held = first_huge_pages(own_bytes, layout_.dense());
  Progress progress("loading weights", held.size(), Progress::Unit::bytes);
  pool.for_each(count_turns(held), [&](int index, int /*thread*/) {
    const ByteRange turn = turn_of(held, index);
    file_.hold(turn);
    file_.drop_unmapped(turn);
    progress.advance(turn.size());
  });
}

}  // namespace moraine::cpu
