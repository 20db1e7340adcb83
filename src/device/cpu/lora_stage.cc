#include <array>

#include "device/cpu/stage.h"

namespace moraine::cpu {
namespace {

constexpr int kRowsPerLoraTask = 24;

// With room for a last panel that is not whole, and never a multiple of the L1 cache's period.
int scratch_stride(int width) { return round_up(width, kPanelWidth) | kPanelWidth; }

// Rows are sorted by adapter and expert. A task takes a block of like rows through both matrices of a
// segment.
class LoraStage final : public Stage {
 public:
  LoraStage(const op::Lora& op, const Node& node, const StageContext& context)
      : kernels_(context.kernels),
        packed_(context.weights.lora().of(op)),
        looks_up_(op.looks_up),
        x_(context[node.inputs[0]]),
        ids_(context[node.inputs.back()]),
        y_(context[node.outputs[0]]) {
    if (node.inputs.size() == 3) routes_ = context[node.inputs[1]];
    rows_.reserve(context.num_tokens * y_.type.copies);
    blocks_.reserve(rows_.capacity());
  }

  int prepare(RunningStep& step) override {
    rows_.clear();
    for (int token = 0; token < step.num_rows(y_.type.rows); ++token) {
      const auto lora_id = static_cast<int>(*ids_.row(token));
      const Range copies = step.copies_of(token, y_.type);
      for (int row = copies.begin; row < copies.end; ++row) {
        rows_.emplace_back(packed_.group_of(lora_id, routes_ ? routes_->row<Choice>(row)->expert : 0), row);
      }
    }
    std::ranges::sort(rows_);

    blocks_.clear();
    int num_tasks = 0;
    for (int i = 0; i < std::ssize(rows_); ++i) {
      const int group = rows_[i].first;
      if (i == 0 || group != rows_[i - 1].first || blocks_.back().rows.size() == kRowsPerLoraTask) {
        blocks_.push_back({{i, i}, num_tasks});
        num_tasks += static_cast<int>(packed_.groups[group].size());
      }
      ++blocks_.back().rows.end;
    }
    return num_tasks;
  }

  void run(const RunningStep& /*step*/, int task, float* scratch) const override {
    const Block& block = std::ranges::upper_bound(blocks_, task, {}, &Block::first_task)[-1];
    const BlockRows rows = std::span(rows_).subspan(block.rows.begin, block.rows.size());
    const LoraSegment& segment = packed_.groups[rows[0].first][task - block.first_task];
    if (segment.b == nullptr) {
      for (const auto& [group, row] : rows) {
        std::fill_n(y_.row(row) + segment.outputs.begin, segment.outputs.size(), 0.0F);
      }
      return;
    }
    Places shrunk;
    const int stride = scratch_stride(segment.b->layout().inputs);
    for (size_t i = 0; i < rows.size(); ++i) shrunk[i] = scratch + i * stride;
    looks_up_ ? look_up(segment, rows, shrunk) : shrink(segment, rows, shrunk);
    expand(segment, rows, shrunk, scratch + rows.size() * stride);
  }

 private:
  using BlockRows = std::span<const std::pair<int, int>>;
  using Places = std::array<float*, kRowsPerLoraTask>;

  struct Block {
    Range rows;
    int first_task;
  };

  const float* input_of(int row) const { return x_.row(row / (y_.type.copies / x_.type.copies)); }

  void look_up(const LoraSegment& segment, BlockRows rows, const Places& shrunk) const {
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::span found(shrunk[i], segment.b->layout().inputs);
      const int token = static_cast<int>(*input_of(rows[i].second)) - segment.first_input;
      std::ranges::fill(found, 0.0F);
      if (Range{0, segment.num_looked_up}.contains(token)) segment.a->unpack(token, found);
    }
  }

  void shrink(const LoraSegment& segment, BlockRows rows, const Places& shrunk) const {
    std::array<const float*, kRowsPerLoraTask> inputs;
    for (size_t i = 0; i < rows.size(); ++i) inputs[i] = input_of(rows[i].second) + segment.first_input;
    multiply(*segment.a, std::span(inputs).first(rows.size()), shrunk, segment.b->panel(0));
  }

  // Products write whole panels, and a last one that is not whole would run into the next segment.
  void expand(const LoraSegment& segment, BlockRows rows, const Places& shrunk, float* scratch) const {
    const int size = segment.outputs.size();
    const bool is_in_place = size % kPanelWidth == 0;
    const auto place = [&](size_t i) { return y_.row(rows[i].second) + segment.outputs.begin; };
    Places outputs;
    for (size_t i = 0; i < rows.size(); ++i) {
      outputs[i] = is_in_place ? place(i) : scratch + i * scratch_stride(size);
    }
    multiply(*segment.b, std::span(shrunk).first(rows.size()), outputs, segment.b->panel(0));
    for (size_t i = 0; !is_in_place && i < rows.size(); ++i) std::copy_n(outputs[i], size, place(i));
  }

  void multiply(const PackedMatrix& matrix, std::span<const float* const> inputs, const Places& outputs,
                const std::byte* upcoming) const {
    std::array<const std::byte*, kRowsPerLoraTask> bytes;
    for (size_t i = 0; i < inputs.size(); ++i) bytes[i] = reinterpret_cast<const std::byte*>(inputs[i]);
    kernels_.multiply({.matrix = matrix,
                       .first_panel = 0,
                       .panel_stride = 1,
                       .inputs = std::span(bytes).first(inputs.size()),
                       .outputs = std::span(outputs).first(inputs.size()),
                       .upcoming = upcoming});
  }

  const Kernels& kernels_;
  const PackedLora& packed_;
  bool looks_up_;
  Buffer x_;
  Buffer ids_;
  Buffer y_;
  std::optional<Buffer> routes_;

  // Of this step.
  std::vector<std::pair<int, int>> rows_;  // each after its group
  std::vector<Block> blocks_;
};

}  // namespace

StagePtr make_stage(const op::Lora& op, const Node& node, const StageContext& context) {
  return std::make_unique<LoraStage>(op, node, context);
}

int64_t scratch_floats(const op::Lora& op, const Node& /*node*/, const Graph& /*graph*/) {
  int rank = 0;
  for (const std::vector<LoraTerm>& terms : op.terms) {
    for (const LoraTerm& term : terms) rank = std::max(rank, term.b.inputs);
  }
  return kRowsPerLoraTask * (scratch_stride(rank) + scratch_stride(LoraSegment::kMaxOutputs));
}

}  // namespace moraine::cpu
