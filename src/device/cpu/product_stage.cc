#include <array>
#include <numeric>

#include "device/cpu/stage.h"
#include "graph/unwanted_columns.h"

namespace moraine::cpu {
namespace {

// A task's panels are a quarter of the matrix apart, so that one task after another reads four long streams,
// which memory serves a fifth faster than short ones.
constexpr int kPanelsPerTask = Product::kPanelsPerSet;

// Memory idles while a thread claims tasks and looks up their rows.
constexpr int kTasksAtOnce = 8;

// A block of input rows stays in the L2 cache while the panels stream past it.
constexpr int64_t kRowBlockBytes = 256 * 1024;
constexpr int kMinRowsPerBlock = 24;
constexpr int kMaxRowsPerBlock = 192;

// A quantized row has room for leftovers, which it seldom uses.
int64_t bytes_read(const Buffer& x) {
  return x.type.kind == ValueType::Kind::floats ? x.row_bytes
                                                : std::min<int64_t>(x.row_bytes, 3 * x.type.width / 2);
}

// A counting sort of the copies by expert. No row moves: products gather and scatter through the order.
// Its tasks are the chosen experts that have to be fetched from a file.
class SortStage final : public Stage {
 public:
  SortStage(const Buffer& routes, const Buffer& sorted, std::span<int64_t> load, ExpertPager* pager,
            int first_expert)
      : routes_(routes), sorted_{sorted}, load_(load), pager_(pager), first_expert_(first_expert) {}

  int prepare(RunningStep& step) override {
    const std::span starts(sorted_.starts(), sorted_.num_experts() + 1);
    std::ranges::fill(starts, 0);
    for_each_copy_backwards(step, [&](int /*copy*/, int expert) { ++starts[expert]; });
    std::ranges::transform(load_, starts, load_.begin(), std::plus());
    std::inclusive_scan(starts.begin(), starts.end(), starts.begin());
    for_each_copy_backwards(step, [&](int copy, int expert) { sorted_.copies()[--starts[expert]] = copy; });
    return pager_ != nullptr ? pager_->choose(first_expert_, starts) : 0;
  }

  void run(const RunningStep& /*step*/, int task, float* /*scratch*/) const override { pager_->fetch(task); }

 private:
  template <typename Visit>
  void for_each_copy_backwards(const RunningStep& step, const Visit& visit) const {
    for (int token = step.num_rows(routes_.type.rows) - 1; token >= 0; --token) {
      const Range copies = step.copies_of(token, routes_.type);
      for (int copy = copies.end - 1; copy >= copies.begin; --copy) {
        visit(copy, routes_.row<Choice>(copy)->expert);
      }
    }
  }

  Buffer routes_;
  SortedRoutes sorted_;
  std::span<int64_t> load_;
  ExpertPager* pager_;
  int first_expert_;  // among the pager's
};

// A linear layer, or one for each expert. A task is a block of one matrix's rows times a few panels. All
// tasks of one slice of the weights come before those of the next, so a thread's share is on its own NUMA
// node.
class ProductStage final : public Stage {
 public:
  ProductStage(const Node& node, const StageContext& context)
      : kernels_(context.kernels),
        x_(context[node.inputs[0]]),
        y_(context[node.outputs[0]]),
        unwanted_columns_(unwanted_columns(context.graph, node.outputs[0])),
        rows_per_block_(
            std::clamp<int64_t>(kRowBlockBytes / bytes_read(x_), kMinRowsPerBlock, kMaxRowsPerBlock)) {
    if (node.inputs.size() == 2) sorted_ = SortedRoutes{context[node.inputs[1]]};
    const std::span ids = matrices_multiplied(node.op);
    num_matrices_ = static_cast<int>(ids.size());
    outputs_per_slice_ = context.weights.outputs_per_slice(ids[0]);
    tasks_per_block_ = ceil_div(outputs_per_slice_, kPanelWidth * kPanelsPerTask);
    for (int slice = 0; slice < context.weights.num_slices(ids[0]); ++slice) {
      for (const MatrixId id : ids) matrices_.push_back(&context.weights.matrix(id, slice));
    }
    first_blocks_.resize(matrices_.size() + 1);
  }

  int prepare(RunningStep& step) override {
    for (int matrix = 0; matrix < std::ssize(matrices_); ++matrix) {
      first_blocks_[matrix + 1] =
          first_blocks_[matrix] + ceil_div(rows_of(matrix % num_matrices_, step).size(), rows_per_block_);
    }
    return first_blocks_.back() * tasks_per_block_;
  }

  int most_tasks_at_once() const override { return kTasksAtOnce; }

  void run(const RunningStep& step, int task, float* scratch) const override {
    run_several(step, {task, task + 1}, scratch);
  }

  void run_several(const RunningStep& step, Range tasks, float* /*scratch*/) const override {
    for (int block = tasks.begin / tasks_per_block_; block * tasks_per_block_ < tasks.end; ++block) {
      multiply_block(step, block, overlap(tasks + -block * tasks_per_block_, {0, tasks_per_block_}));
    }
  }

 private:
  void multiply_block(const RunningStep& step, int block, Range first_panels) const {
    const int index = matrix_of(block);
    const Range rows = share(rows_of(index % num_matrices_, step), block - first_blocks_[index],
                             first_blocks_[index + 1] - first_blocks_[index]);

    // The rows that the step wants outputs for go first, and the others last.
    std::array<const std::byte*, kMaxRowsPerBlock> inputs;
    std::array<float*, kMaxRowsPerBlock> outputs;
    const int copies_per_input = y_.type.copies / x_.type.copies;
    const int first_column = index / num_matrices_ * outputs_per_slice_;
    int num_wanted = 0;
    for (int i = 0; i < rows.size(); ++i) {
      const int row = sorted_ ? sorted_->copies()[rows.begin + i] : rows.begin + i;
      const bool is_wanted = unwanted_columns_ == 0 || std::ranges::count(step.output_rows, row) > 0;
      const int place = is_wanted ? num_wanted++ : rows.size() - 1 - (i - num_wanted);
      inputs[place] = x_.row<std::byte>(row / copies_per_input);
      outputs[place] = y_.row(row) + first_column;
    }

    const PackedMatrix& matrix = *matrices_[index];
    const PackedMatrix& next = *matrices_[matrix_of(std::min(block + 1, first_blocks_.back() - 1))];
    const int num_panels = matrix.layout().num_panels;
    const int num_unwanted_panels = std::min((unwanted_columns_ - first_column) / kPanelWidth, num_panels);
    const Range unwanted_rows{num_wanted, rows.size()};
    for (int task = first_panels.begin; task < first_panels.end; ++task) {
      const auto multiply = [&](Range places, int panel) {
        if (places.size() == 0 || panel >= num_panels) return;
        kernels_.multiply(
            {.matrix = matrix,
             .first_panel = panel,
             .panel_stride = tasks_per_block_,
             .inputs = std::span(inputs).subspan(places.begin, places.size()),
             .outputs = std::span(outputs).subspan(places.begin, places.size()),
             .upcoming = task + 1 < tasks_per_block_ ? matrix.panel(panel + 1) : next.panel(0)});
      };
      multiply({0, num_wanted}, task);
      int panel = task;
      for (; panel < num_unwanted_panels; panel += tasks_per_block_) {
        clear_panel(std::span(outputs).subspan(unwanted_rows.begin, unwanted_rows.size()), panel);
      }
      multiply(unwanted_rows, panel);
    }
  }

  // Stale bytes might be denormal floats, which would slow their readers.
  static void clear_panel(std::span<float* const> rows, int panel) {
    for (float* row : rows) std::fill_n(row + panel * kPanelWidth, kPanelWidth, 0.0F);
  }

  int matrix_of(int block) const {
    return static_cast<int>(std::ranges::upper_bound(first_blocks_, block) - first_blocks_.begin()) - 1;
  }

  Range rows_of(int matrix, const RunningStep& step) const {
    if (!sorted_) return {0, step.num_rows(y_.type.rows)};
    return {sorted_->starts()[matrix], sorted_->starts()[matrix + 1]};
  }

  const Kernels& kernels_;
  Buffer x_;
  Buffer y_;
  int unwanted_columns_;
  int rows_per_block_;
  int num_matrices_;
  int outputs_per_slice_;
  int tasks_per_block_;
  std::optional<SortedRoutes> sorted_;
  std::vector<const PackedMatrix*> matrices_;  // the first slice of each, then the second
  std::vector<int> first_blocks_;              // of each of those in this step, and the total
};

}  // namespace

StagePtr make_stage(const op::SortRoutes& op, const Node& node, const StageContext& context) {
  const Buffer& sorted = context[node.outputs[0]];
  std::vector<ExpertLoad>& loads = context.expert_loads;
  auto load = std::ranges::find(loads, op.layer, &ExpertLoad::layer);
  if (load == loads.end()) {
    load = loads.insert(load, {op.layer, op.first_expert, std::vector<int64_t>(sorted.type.width)});
  }
  ExpertPager* pager = context.weights.pager();
  return std::make_unique<SortStage>(context[node.inputs[0]], sorted, load->num_tokens, pager,
                                     pager != nullptr ? pager->first_expert(node.outputs[0]) : 0);
}

StagePtr make_stage(const op::Linear& /*op*/, const Node& node, const StageContext& context) {
  return std::make_unique<ProductStage>(node, context);
}

StagePtr make_stage(const op::GroupedLinear& /*op*/, const Node& node, const StageContext& context) {
  return std::make_unique<ProductStage>(node, context);
}

}  // namespace moraine::cpu
