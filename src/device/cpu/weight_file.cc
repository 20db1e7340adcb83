#include "device/cpu/weight_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/progress.h"

namespace moraine::cpu {
namespace {

constexpr int64_t kWindowBytes = PackedWeights::kWindowBytes;

// Sections are advised apart, so they share no page, of any size that Linux has.
constexpr int64_t kSectionAlignment = 64 << 10;

std::vector<Vector*> narrow_scales_of(std::vector<CacheSpec>& caches) {
  std::vector<Vector*> scales;
  for (CacheSpec& cache : caches) {
    if (!cache.narrow) continue;
    scales.push_back(&cache.narrow->keys.scale);
    if (cache.has_values()) scales.push_back(&cache.narrow->values.scale);
  }
  return scales;
}

// Copies what the window has of some bytes that belong at `offset` in the file.
void copy_overlap(std::span<const std::byte> bytes, int64_t offset, ByteRange window, std::byte* memory) {
  const int64_t begin = std::max(offset, window.begin);
  const int64_t end = std::min(offset + std::ssize(bytes), window.end);
  if (begin < end) std::memcpy(memory + (begin - window.begin), &bytes[begin - offset], end - begin);
}

}  // namespace

// Whole, aligned windows let the system keep the file on huge pages. A panel that two share is packed twice.
class WeightFile::Writer {
 public:
  Writer(const WeightFile& file, ThreadPool& pool, const PackedWeights::Sink& sink)
      : file_(file),
        pool_(pool),
        sink_(sink),
        windows_(pool.size() * kWindowBytes, "packing the weights"),
        lists_(file.entries_.size()) {}

  void write() {
    const auto num_whole = static_cast<int>(file_.end_ / kWindowBytes);
    Progress progress("packing weights", file_.end_, Progress::Unit::bytes);
    pool_.for_each(num_whole, [&](int index, int thread) {
      const ByteRange window{index * kWindowBytes, (index + 1) * kWindowBytes};
      std::byte* memory = windows_.data() + thread * kWindowBytes;
      pack_window(window, memory);
      sink_(window.begin, {memory, kWindowBytes});
      progress.advance(kWindowBytes);
    });
    pack_window({num_whole * kWindowBytes, file_.end_}, windows_.data());
    read_scales();
    write_lists(num_whole * kWindowBytes, windows_.data());
  }

 private:
  void pack_window(ByteRange window, std::byte* memory) {
    std::memset(memory, 0, window.size());
    const std::vector<Entry>& entries = file_.entries_;
    auto entry =
        std::ranges::upper_bound(entries, window.begin, {}, [](const Entry& any) { return any.panels.end; });
    for (; entry != entries.end() && entry->panels.begin < window.end; ++entry) {
      pack_overlap(static_cast<int>(entry - entries.begin()), window, memory);
    }
  }

  void pack_overlap(int index, ByteRange window, std::byte* memory) {
    const auto& [id, layout, panels] = file_.entries_[index];
    const Matrix& matrix = file_.graph_.matrices[id];
    const int64_t first_panel = std::max<int64_t>(window.begin - panels.begin, 0) / layout.panel_bytes;
    const int64_t end_panel = ceil_div(window.end - panels.begin, layout.panel_bytes);
    const auto end = static_cast<int>(std::min<int64_t>(end_panel * kPanelWidth, matrix.outputs));
    std::vector<std::byte> piece_memory;
    for (auto first = static_cast<int>(first_panel * kPanelWidth); first < end;) {
      const Range piece{first, first + std::min(outputs_per_read(matrix), end - first)};
      PanelLayout piece_layout = layout;
      piece_layout.num_panels = ceil_div(piece.size(), kPanelWidth);
      piece_memory.assign(PackedMatrix::bytes_for(piece_layout), std::byte{0});
      PackedMatrix packed(piece_layout, piece_memory.data());
      packed.read_from(matrix, piece, 0);
      copy_overlap(std::span(piece_memory).first(piece_layout.num_panels * layout.panel_bytes),
                   panels.begin + first / kPanelWidth * layout.panel_bytes, window, memory);
      if (packed.bias() != nullptr) {
        const std::scoped_lock lock(mutex_);
        lists_[index].resize(int64_t{layout.num_panels} * kPanelWidth);
        std::copy_n(packed.bias(), piece.size(), &lists_[index][first]);
      }
      first = piece.end;
    }
  }

  void read_scales() {
    std::vector<CacheSpec> caches = file_.graph_.caches;
    const std::vector<Vector*> scales = narrow_scales_of(caches);
    const size_t first = lists_.size();
    lists_.resize(first + scales.size());
    pool_.for_each(static_cast<int>(scales.size()),
                   [&](int index, int /*thread*/) { lists_[first + index] = scales[index]->read(); });
  }

  // `memory` has the panels from `offset` on. The file ends with a line that is nothing else's.
  void write_lists(int64_t offset, std::byte* memory) {
    std::vector<ByteRange> index;
    int64_t end = file_.end_ + std::ssize(lists_) * int64_t{sizeof(ByteRange)};
    for (const std::vector<float>& list : lists_) {
      const int64_t begin = round_up(end, kLineBytes);
      end = begin + std::ssize(list) * int64_t{sizeof(float)};
      index.push_back({begin, end});
    }
    for (end += kLineBytes; offset < end; offset += kWindowBytes) {
      const ByteRange window{offset, std::min(offset + kWindowBytes, end)};
      const int64_t num_kept = std::max<int64_t>(file_.end_ - offset, 0);
      std::memset(memory + num_kept, 0, window.size() - num_kept);
      copy_overlap(std::as_bytes(std::span(index)), file_.end_, window, memory);
      for (size_t i = 0; i < lists_.size(); ++i) {
        copy_overlap(std::as_bytes(std::span(lists_[i])), index[i].begin, window, memory);
      }
      sink_(offset, {memory, static_cast<size_t>(window.size())});
    }
  }

  const WeightFile& file_;
  ThreadPool& pool_;
  const PackedWeights::Sink& sink_;
  Pages windows_;  // one for each thread
  std::mutex mutex_;
  std::vector<std::vector<float>> lists_;
};

WeightFile::WeightFile(const Graph& graph, std::span<const MatrixId> own, WordFormat word_format)
    : graph_(graph), word_format_(word_format) {
  const std::vector<WeightUse> uses = weight_uses(graph);
  std::vector<bool> is_own_expert(graph.matrices.size());
  for (const MatrixId id : own) {
    is_own_expert[id] = uses[id] == WeightUse::expert;
    if (uses[id] == WeightUse::dense) append(id);
  }
  dense_ = end_section(0);
  append_experts(is_own_expert);
  experts_ = end_section(dense_.end);
  for (const MatrixId id : own) {
    if (uses[id] == WeightUse::table) append(id);
  }
  tables_ = end_section(experts_.end);
}

void WeightFile::append(MatrixId id) {
  const PanelLayout layout(graph_.matrices[id], word_format_);
  const int64_t begin = end_;
  end_ += layout.num_panels * layout.panel_bytes;
  entries_.push_back({id, layout, {begin, end_}});
}

void WeightFile::append_experts(std::vector<bool>& is_due) {
  std::map<Value, std::vector<std::vector<MatrixId>>> layers;
  for (const Node& node : graph_.nodes) {
    const auto* products = std::get_if<op::GroupedLinear>(&node.op);
    if (products == nullptr) continue;
    std::vector<std::vector<MatrixId>>& experts = layers[node.inputs[1]];
    experts.resize(products->matrices.size());
    for (size_t expert = 0; expert < experts.size(); ++expert) {
      experts[expert].push_back(products->matrices[expert]);
    }
  }
  for (const auto& [routes, experts] : layers) {
    for (const std::vector<MatrixId>& matrices : experts) {
      const int64_t begin = end_;
      for (const MatrixId id : matrices) {
        if (is_due[id]) append(id);
        is_due[id] = false;
      }
      expert_layers_[routes].push_back({begin, end_});
    }
  }
}

ByteRange WeightFile::end_section(int64_t begin) {
  end_ = round_up(end_, kSectionAlignment);
  return {begin, end_};
}

PackedWeights WeightFile::contents(ThreadPool& pool) const {
  return {.layout = describe(), .least_bytes = end_, .write = [this, &pool](const PackedWeights::Sink& sink) {
            Writer(*this, pool, sink).write();
          }};
}

// Instruction sets that pack a model alike share its file.
std::string WeightFile::describe() const {
  std::string text;
  for (const auto& [id, layout, panels] : entries_) {
    const Matrix& matrix = graph_.matrices[id];
    const MatrixFormat& format = matrix.format;
    fmt::format_to(std::back_inserter(text), "{} {} {}x{} {} {} {} {} {} {} {} {} {} {}\n", matrix.name,
                   matrix.scheme, matrix.outputs, matrix.inputs, static_cast<int>(format.element),
                   format.group_size, static_cast<int>(format.scale_type),
                   static_cast<int>(format.input.kind), format.input.rotate, layout.planes,
                   layout.signed_bytes, layout.whole_scales ? layout.whole_scales->groups_per_bundle : 0,
                   panels.begin, panels.end);
  }
  for (const CacheSpec& cache : graph_.caches) text += cache.narrow ? 's' : '-';
  return text;
}

std::span<const float> WeightFile::list(const MappedFile& file, int index) const {
  const ByteRange bytes = reinterpret_cast<const ByteRange*>(file.data() + end_)[index];
  return {reinterpret_cast<const float*>(file.data() + bytes.begin), bytes.size() / sizeof(float)};
}

std::vector<CacheSpec> WeightFile::caches(const MappedFile& file) const {
  std::vector<CacheSpec> caches = graph_.caches;
  for (auto index = static_cast<int>(entries_.size()); Vector * scales : narrow_scales_of(caches)) {
    scales->read = [stored = list(file, index++)] { return std::vector(stored.begin(), stored.end()); };
  }
  return caches;
}

}  // namespace moraine::cpu
