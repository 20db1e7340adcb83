#include "device/ascend/arithmetic.h"

#include <cmath>

namespace moraine::ascend {
namespace {

// For a norm's statistics, which nobody reads.
View one_for_each_row(Queue& queue, const View& x) {
  Shape shape = x.shape;
  shape.back() = 1;
  return queue.temporary(ACL_FLOAT, shape);
}

// The only LayerNorm of 310P adds two inputs, and has one epsilon. Scaling x makes that stand for any other.
void layer_norm_on_310p(Queue& queue, const View& x, const NormWeights& weights, const View& y) {
  constexpr double kItsEpsilon = 1e-5;
  const View half = cast(queue, x, ACL_FLOAT);
  scale(queue, half, static_cast<float>(std::sqrt(kItsEpsilon / weights.epsilon) / 2), half);
  const View normed = queue.temporary_like(half);
  queue.launch(MORAINE_ACLNN(AddLayerNorm), half, half, cast(queue, weights.gain, ACL_FLOAT),
               cast(queue, weights.bias.value(), ACL_FLOAT), nullptr, kItsEpsilon, true, normed,
               one_for_each_row(queue, x), one_for_each_row(queue, x), queue.temporary_like(half));
  queue.launch(MORAINE_ACLNN(Cast), normed, y.type, y);
}

}  // namespace

void copy(Queue& queue, const View& from, const View& to) {
  queue.launch(MORAINE_ACLNN(InplaceCopy), to, from);
}

View contiguous(Queue& queue, const View& x) {
  View y = queue.temporary_like(x);
  copy(queue, x, y);
  return y;
}

View cast(Queue& queue, const View& x, aclDataType type) {
  if (x.type == type) return x;
  View y = queue.temporary(type, x.shape);
  queue.launch(MORAINE_ACLNN(Cast), x, type, y);
  return y;
}

void take_rows(Queue& queue, const View& x, const View& indices, const View& y) {
  queue.launch(MORAINE_ACLNN(IndexSelect), x, 0, indices.reshape({indices.count()}), y);
}

View take_rows(Queue& queue, const View& x, const View& indices) {
  Shape shape = x.shape;
  shape.front() = indices.count();
  View y = queue.temporary(x.type, shape);
  take_rows(queue, x, indices, y);
  return y;
}

// Of the operators that are documented for 310P, only a norm adds two tensors.
void add(Queue& queue, const View& x, const View& addend, const View& y) {
  if (!queue.is_310p()) return queue.launch(MORAINE_ACLNN(Add), x, addend, cann::Scalar{1}, y);
  const View sum = x.data == y.data ? queue.temporary_like(y) : y;
  const View any_gain = x.reshape({x.width()});
  queue.launch(MORAINE_ACLNN(AddRmsNorm), x, addend.expand(x.shape), any_gain, 1.0, queue.temporary_like(y),
               one_for_each_row(queue, x), sum);
  if (sum.data != y.data) copy(queue, sum, y);
}

void multiply(Queue& queue, const View& x, const View& factors, const View& y) {
  queue.launch(MORAINE_ACLNN(Mul), x, factors, y);
}

void scale(Queue& queue, const View& x, float factor, const View& y) {
  queue.launch(MORAINE_ACLNN(Muls), x, cann::Scalar{factor}, y);
}

void norm(Queue& queue, const View& x, const NormWeights& weights, const View& y) {
  if (!weights.centered) {
    queue.launch(MORAINE_ACLNN(RmsNorm), x, weights.gain, weights.epsilon, y, one_for_each_row(queue, x));
    if (weights.bias) add(queue, y, *weights.bias, y);
  } else if (queue.is_310p()) {
    layer_norm_on_310p(queue, x, weights, y);
  } else {
    queue.launch(MORAINE_ACLNN(LayerNorm), x, weights.gain.shape, weights.gain, weights.bias, weights.epsilon,
                 y, nullptr, nullptr);
  }
}

void add_and_norm(Queue& queue, const View& x, const View& update, const NormWeights& weights, const View& y,
                  const View& sum) {
  if (weights.centered) {
    add(queue, x, update, sum);
    return norm(queue, sum, weights, y);
  }
  queue.launch(MORAINE_ACLNN(AddRmsNorm), x, update, weights.gain, weights.epsilon, y,
               one_for_each_row(queue, x), sum);
  if (weights.bias) add(queue, y, *weights.bias, y);
}

}  // namespace moraine::ascend
