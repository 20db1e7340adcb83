#include <cmath>

#include "device/cpu/row_ops/binder.h"

namespace moraine::cpu {
namespace {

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

}  // namespace

RowOp RowOpBinder::operator()(const op::RopeAngles& op) const {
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

RowOp RowOpBinder::operator()(const op::Rotate& op) const {
  return [op, kernels = kernels_, x = input(0), angles = input(1), y = y_](const RunningStep&, int row,
                                                                           float* halves) {
    const int half = angles.type.width / 2;
    std::copy_n(x.row(row), y.type.width, y.row(row));
    for (float* head = y.row(row); head < y.row(row) + y.type.width; head += op.head_dim) {
      for (int i = 0; i < half; ++i) {
        halves[i] = head[op.pair(i, half)[0]];
        halves[half + i] = head[op.pair(i, half)[1]];
      }
      kernels->rotate_halves(halves, angles.row(row), 2 * half, halves);
      for (int i = 0; i < half; ++i) {
        head[op.pair(i, half)[0]] = halves[i];
        head[op.pair(i, half)[1]] = halves[half + i];
      }
    }
  };
}

RowOp RowOpBinder::operator()(const op::RopeCache& op) const {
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

RowOp RowOpBinder::operator()(const op::LatentCache& op) const {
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
    kernels->write_rows(*cache, step.caches[cache->group].slots[row], key);
  };
}

}  // namespace moraine::cpu
