#include <cmath>
#include <functional>
#include <stdexcept>
#include <utility>

#include "base/floats.h"
#include "device/cpu/routing.h"
#include "device/cpu/stage.h"

namespace moraine::cpu {
namespace {

// Computes one row of an op's output.
using RowOp = std::function<void(const RunningStep& step, int row, float* scratch)>;

// Rotates `x` as op::LatentCache does.
void rotate_rotary_part(const Kernels& kernels, const float* x, bool interleaved, const float* angles,
                        int size, float* y) {
  if (interleaved) {
    for (int i = 0; i < size / 2; ++i) {
      y[i] = x[2 * i];
      y[size / 2 + i] = x[2 * i + 1];
    }
  }
  kernels.rotate_halves(interleaved ? y : x, angles, size, y);
}

// Calls `use` with a pointer of the element's type.
void with_floats(const Buffer& buffer, int row, const auto& use) {
  if (buffer.type.element == DType::f32) return use(buffer.row(row));
  buffer.type.element == DType::bf16 ? use(buffer.row<BFloat16>(row)) : use(buffer.row<Float16>(row));
}

// The two lines of a table that a patch lies between, with their weights.
std::array<std::pair<int, float>, 2> lines_around(const RunningStep& step, const op::AddGridEmbedding& op,
                                                  int row, int axis) {
  const Binding& positions = step.inputs[op.positions];
  const int side = op.side;
  const int last = std::max(positions.row<int>(step.sequence_of(row).end - 1)[axis], 1);
  const int64_t place = int64_t{positions.row<int>(row)[axis]} * (side - 1);
  const auto line = static_cast<int>(place / last);
  const float beyond = static_cast<float>(place % last) / last;
  return {{{line, 1 - beyond}, {std::min(line + 1, side - 1), beyond}}};
}

// Binds a node's op to its buffers and weights.
class RowOpBinder {
 public:
  RowOpBinder(const Node& node, const StageContext& context)
      : node_(node), context_(context), kernels_(&context.kernels), y_(context[node.outputs[0]]) {}

  RowOp operator()(const op::Input& op) const {
    return [op, y = y_](const RunningStep& step, int row, float*) {
      std::copy_n(step.inputs[op.input].row<float>(row), y.type.width, y.row(row));
    };
  }

  RowOp operator()(const op::Embed& op) const {
    const Range own = Range{0, context_.graph.matrices[op.table].outputs} + op.first_token;
    return
        [own, y = y_, table = &context_.weights.matrix(op.table)](const RunningStep& step, int row, float*) {
          const std::span embedding(y.row(row), y.type.width);
          if (own.contains(step.tokens[row])) return table->unpack(step.tokens[row] - own.begin, embedding);
          std::ranges::fill(embedding, 0.0F);
        };
  }

  RowOp operator()(const op::AddGridEmbedding& op) const {
    return [op, kernels = kernels_, table = &context_.weights.matrix(op.table), x = input(0), y = y_](
               const RunningStep& step, int row, float* embedding) {
      const float* sum = x.row(row);
      for (const auto& [down, down_weight] : lines_around(step, op, row, 1)) {
        for (const auto& [across, across_weight] : lines_around(step, op, row, 2)) {
          table->unpack(down * op.side + across, std::span(embedding, y.type.width));
          kernels->add_scaled(sum, embedding, down_weight * across_weight, y.type.width, y.row(row));
          sum = y.row(row);
        }
      }
    };
  }

  RowOp operator()(const op::MergeInput& op) const {
    return [op, kernels = kernels_, x = input(0), y = y_](const RunningStep& step, int row, float*) {
      const auto* given = step.inputs[op.input].row<float>(row);
      if (given != nullptr && op.adds) {
        return kernels->add_scaled(x.row(row), given + op.first_column, 1, y.type.width, y.row(row));
      }
      std::copy_n(given != nullptr ? given + op.first_column : x.row(row), y.type.width, y.row(row));
    };
  }

  RowOp operator()(const op::Cast& /*op*/) const {
    return [x = input(0), y = y_](const RunningStep&, int row, float*) {
      with_floats(x, row, [&](const auto* from) {
        with_floats(y, row, [&]<typename To>(To* to) {
          for (int i = 0; i < y.type.width; ++i) to[i] = static_cast<To>(static_cast<float>(from[i]));
        });
      });
    };
  }

  RowOp operator()(const op::Scale& op) const {
    return [op, kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float*) {
      kernels->scale(x.row(row), op.factor, y.type.width, y.row(row));
    };
  }

  RowOp operator()(const op::Add& /*op*/) const {
    return
        [kernels = kernels_, x = input(0), update = input(1), y = y_](const RunningStep&, int row, float*) {
          kernels->add_scaled(x.row(row), update.row(row), 1, y.type.width, y.row(row));
        };
  }

  RowOp operator()(const op::AddNorm& op) const {
    const NormWeights norm = context_.weights.norm(op.norm);
    if (node_.inputs.size() == 1) {
      return [norm, kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float*) {
        kernels->rms_norm(x.row(row), norm, y.type.width, y.row(row));
      };
    }
    return [norm, kernels = kernels_, x = input(0), update = input(1), y = y_,
            sum = context_[node_.outputs[1]]](const RunningStep&, int row, float*) {
      kernels->add_scaled(x.row(row), update.row(row), 1, y.type.width, sum.row(row));
      kernels->rms_norm(sum.row(row), norm, y.type.width, y.row(row));
    };
  }

  RowOp operator()(const op::RoundRows& op) const {
    return [op, kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float* scratch) {
      const float* source = x.row(row);
      if (op.rounding.rotate) kernels->rotate_blocks(std::exchange(source, scratch), y.type.width, scratch);
      const CodeRow codes{y.row<std::byte>(row)};
      codes.scale() = kernels->round_row(source, op.rounding, y.type.width, codes.values());
    };
  }

  RowOp operator()(const op::Quantize& op) const {
    const bool per_expert = node_.inputs.size() == 2;
    const std::optional<Vector>& factors = context_.graph.matrices[op.readers[0]].input_multipliers;
    return [&op, per_expert, factors = factors ? context_.weights.vector(*factors) : nullptr,
            kernels = kernels_, weights = &context_.weights, x = input(0), routes = input(per_expert ? 1 : 0),
            y = y_](const RunningStep&, int row, float* scratch) {
      const MatrixId matrix = op.readers[per_expert ? routes.row<Choice>(row)->expert : 0];
      const PanelLayout& layout = weights->matrix(matrix).layout();
      const int source_row = x.type.copies == 1 ? row / y.type.copies : row;
      if (x.type.kind == ValueType::Kind::codes) {
        const CodeRow codes{x.row<std::byte>(source_row)};
        std::copy_n(codes.values(), layout.inputs, scratch);
        return kernels->lay_out_codes(scratch, codes.scale(), layout, y.row<std::byte>(row));
      }
      const float* source = x.row(source_row);
      if (!layout.is_integer()) {  // a float expert among integer ones
        std::copy_n(source, layout.inputs, y.row(row));
        return;
      }
      if (factors != nullptr) {
        kernels->multiply_each(std::exchange(source, scratch), factors, layout.inputs, scratch);
      }
      if (layout.format.input.rotate) {
        kernels->rotate_blocks(std::exchange(source, scratch), layout.inputs, scratch);
      }
      kernels->quantize(source, layout, y.row<std::byte>(row));
    };
  }

  RowOp operator()(const op::Concat& /*op*/) const {
    std::vector<Buffer> parts;
    parts.reserve(node_.inputs.size());
    for (const Value part : node_.inputs) parts.push_back(context_[part]);
    return [parts, y = y_](const RunningStep&, int row, float*) {
      float* next = y.row(row);
      for (const Buffer& part : parts) next = std::copy_n(part.row(row), part.type.width, next);
    };
  }

  RowOp operator()(const op::PickColumns& op) const {
    return [&op, x = input(0), y = y_](const RunningStep&, int row, float*) {
      float* next = y.row(row);
      for (const Range range : op.columns) next = std::copy_n(x.row(row) + range.begin, range.size(), next);
    };
  }

  RowOp operator()(const op::SigmoidMul& /*op*/) const {
    return [kernels = kernels_, x = input(0), gates = input(1), y = y_](const RunningStep&, int row, float*) {
      if (gates.type.width > 1) {
        return kernels->sigmoid_mul(gates.row(row), x.row(row), y.type.width, y.row(row));
      }
      kernels->scale(x.row(row), 1 / (1 + std::exp(-*gates.row(row))), y.type.width, y.row(row));
    };
  }

  RowOp operator()(const op::Gelu& op) const {
    return [op, kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float*) {
      kernels->gelu(x.row(row), op.by_tanh, y.type.width, y.row(row));
    };
  }

  RowOp operator()(const op::SiluMul& /*op*/) const {
    return [kernels = kernels_, x = input(0), y = y_](const RunningStep&, int row, float*) {
      kernels->silu_mul(x.row(row), x.row(row) + y.type.width, y.type.width, y.row(row));
    };
  }

  RowOp operator()(const op::RopeAngles& op) const {
    return [&op, y = y_](const RunningStep& step, int row, float*) {
      const size_t half = op.frequencies.size();
      const int* on_axes = op.axes.empty() ? nullptr : step.inputs[op.positions].row<int>(row);
      for (size_t i = 0; i < half; ++i) {
        const int position = on_axes != nullptr ? on_axes[op.axes[i]] : step.positions[row];
        const float angle = static_cast<float>(position) * op.frequencies[i];
        y.row(row)[i] = std::cos(angle) * op.amplitude;
        y.row(row)[half + i] = std::sin(angle) * op.amplitude;
      }
    };
  }

  RowOp operator()(const op::RopeCache& op) const {
    const auto bind = [&](const std::optional<Norm>& norm) {
      return norm ? context_.weights.norm(*norm) : NormWeights{};
    };
    return [query_norm = bind(op.query_norm), key_norm = bind(op.key_norm),
            cache = &context_.cache.layer(op.cache), kernels = kernels_, qkv = input(0), angles = input(1),
            y = y_](const RunningStep& step, int row, float* keys) {
      const int dim = cache->head_dim;
      const auto rotate_heads = [&](const float* heads, int width, const NormWeights& norm, float* out) {
        for (int i = 0; i < width; i += dim) {
          if (norm.gain != nullptr) {
            kernels->rms_norm(heads + i, norm, dim, out + i);
          } else {
            std::copy_n(heads + i, dim, out + i);
          }
          kernels->rotate_halves(out + i, angles.row(row), angles.type.width, out + i);
        }
        return heads + width;
      };
      const float* raw_keys = rotate_heads(qkv.row(row), y.type.width, query_norm, y.row(row));
      const float* values = rotate_heads(raw_keys, cache->num_heads * dim, key_norm, keys);
      kernels->write_cache(*cache, step.caches[cache->group].slots[row], keys, values);
    };
  }

  RowOp operator()(const op::LatentCache& op) const {
    return [&op, norm = context_.weights.norm(op.norm), cache = &context_.cache.layer(op.cache),
            kernels = kernels_, queries = input(0), compressed = input(1), angles = input(2),
            y = y_](const RunningStep& step, int row, float* key) {
      const int size = angles.type.width;
      const auto rotate = [&](const float* x, float* out) {
        rotate_rotary_part(*kernels, x, op.interleaved, angles.row(row), size, out);
      };
      const int head_dim = queries.type.width / op.num_heads;
      for (int head = 0; head < op.num_heads; ++head) {
        rotate(queries.row(row) + (head + 1) * head_dim - size, y.row(row) + head * size);
      }
      const int rank = cache->head_dim - size;
      kernels->rms_norm(compressed.row(row), norm, rank, key);
      rotate(compressed.row(row) + rank, key + rank);
      kernels->write_latent(*cache, step.caches[cache->group].slots[row], key);
    };
  }

  RowOp operator()(const op::Route& op) const {
    return [&op, bias = op.bias ? context_.weights.vector(*op.bias) : nullptr, logits = input(0), y = y_](
               const RunningStep&, int row, float* scratch) {
      if (row % op.top_k != 0) return;  // a token's first row makes them all
      choose_experts(op, bias, std::span(logits.row(row / op.top_k), logits.type.width), y.row<Choice>(row),
                     scratch);
    };
  }

  RowOp operator()(const op::Combine& /*op*/) const {
    return [kernels = kernels_, x = input(0), routes = input(1), y = y_](const RunningStep& step, int row,
                                                                         float*) {
      std::fill_n(y.row(row), y.type.width, 0.0F);
      const Range copies = step.copies_of(row, x.type);
      for (int copy = copies.begin; copy < copies.end; ++copy) {
        kernels->add_scaled(y.row(row), x.row(copy), routes.row<Choice>(copy)->weight, y.type.width,
                            y.row(row));
      }
    };
  }

  RowOp operator()(const op::SelectOutputs& /*op*/) const {
    return [x = input(0), y = y_](const RunningStep& step, int row, float*) {
      const int source = step.output_rows[row / y.type.copies] * y.type.copies + row % y.type.copies;
      std::copy_n(x.row<std::byte>(source), y.row_bytes, y.row<std::byte>(row));
    };
  }

  RowOp operator()(const op::MergeRows& op) const {
    return [op, x = input(0), y = y_](const RunningStep& step, int row, float*) {
      float* next = y.row(row);
      for (int i = 0; i < op.count; ++i) {
        next = std::copy_n(x.row(step.output_rows[row] + i), x.type.width, next);
      }
    };
  }

 private:
  Buffer input(int index) const { return context_[node_.inputs[index]]; }

  const Node& node_;
  const StageContext& context_;
  const Kernels* kernels_;
  Buffer y_;
};

RowOp bind_row_op(const Node& node, const StageContext& context) {
  return std::visit(
      [&]<typename Held>(const Held& op) -> RowOp {
        if constexpr (std::invocable<RowOpBinder, Held>) return RowOpBinder(node, context)(op);
        throw std::logic_error(std::string(Held::kTraits.name) + " is no row op");
      },
      node.op);
}

// A task is a token. Where every op works on a token's copies alike, it is one copy, so that the threads can
// share a single token's experts, and each goes on with the rows that it has just written.
class RowStage final : public Stage {
 public:
  RowStage(std::span<const Node> nodes, const StageContext& context)
      : type_(context[nodes[0].outputs[0]].type) {
    for (const Node& node : nodes) {
      const ValueType& type = context[node.outputs[0]].type;
      ops_.push_back({bind_row_op(node, context), type});
      by_copy_ &= type.copies == type_.copies && !holds_alternative<op::Route>(node.op);
    }
  }

  int prepare(RunningStep& step) override {
    return step.num_rows(type_.rows) * (by_copy_ ? type_.copies : 1);
  }

  int most_tasks_at_once() const override { return by_copy_ ? type_.copies : 1; }

  void run(const RunningStep& step, int task, float* scratch) const override {
    for (const auto& [compute, type] : ops_) {
      const Range rows = by_copy_ ? overlap(step.copies_of(task / type.copies, type), {task, task + 1})
                                  : step.copies_of(task, type);
      for (int row = rows.begin; row < rows.end; ++row) compute(step, row, scratch);
    }
  }

 private:
  struct BoundOp {
    RowOp compute;
    ValueType type;
  };

  ValueType type_;  // of the first op's output
  bool by_copy_ = true;
  std::vector<BoundOp> ops_;
};

}  // namespace

bool has_kernel(const Op& op) {
  return std::visit(
      []<typename Held>(const Held&) { return HasOwnStage<Held> || std::invocable<RowOpBinder, Held>; }, op);
}

StagePtr make_row_stage(std::span<const Node> nodes, const StageContext& context) {
  return std::make_unique<RowStage>(nodes, context);
}

}  // namespace moraine::cpu
