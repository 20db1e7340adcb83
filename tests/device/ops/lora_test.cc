#include "device/ops/suite.h"
#include "graph/lora_pass.h"

namespace moraine::testing {
namespace {

constexpr int kNumAdapters = 3;

// Random::matrix() has a bias, which a factor must not.
Matrix lora_factor(int outputs, int inputs, Element element, Random& random) {
  Matrix matrix = random.matrix(outputs, inputs, {element});
  matrix.read = [read = matrix.read](Range rows) { return MatrixRows{.values = read(rows).values}; };
  return matrix;
}

// Each adapter has a rank of its own, and leaves some outputs alone. The last one has no term at all.
Matrix adapted(Matrix matrix, Random& random, bool is_for_lookups = false) {
  for (int lora_id = 1; lora_id < kNumAdapters; ++lora_id) {
    const Element element = lora_id == 1 ? Element::f32 : Element::bf16;
    for (int first = random.between(0, 3); first < matrix.outputs;) {
      const int size = std::min(16 * random.between(1, 3) - random.between(0, 1), matrix.outputs - first);
      const int rank = random.between(1, 20);
      matrix.lora_terms.push_back({lora_id, lora_factor(rank, matrix.inputs, element, random),
                                   lora_factor(size, rank, element, random), first, 0, is_for_lookups});
      first += is_for_lookups ? matrix.outputs : size + random.between(0, 1);
    }
  }
  return matrix;
}

Trial with_adapters(GraphBuilder& builder, Value result, Random& random) {
  Trial trial(builder, result, {61, 9, 30}, random);
  add_lora_ops(trial.graph, /*adapts_experts=*/false);
  for (int token = 0; token < trial.num_tokens(); ++token) {
    trial.lora_ids.push_back(random.between(0, kNumAdapters));
  }
  return trial;
}

OP_CASE(LoraOfProducts) {
  constexpr int kWidth = 70;
  GraphBuilder builder;
  const Value x = builder.input(kInput, kWidth);
  op::HeadLinear heads;
  for (int head = 0; head < 5; ++head) {
    heads.matrices.push_back(builder.add_matrix(adapted(random.matrix(21, 11, {}), random)));
  }
  const Value plain = times(builder, x, adapted(random.matrix(131, kWidth, {}), random));
  check(with_adapters(builder, builder.concat({plain, builder.apply(heads, x)}), random), {2 * kWidth, 1});
}

OP_CASE(LoraOfExperts) {
  constexpr int kExperts = 5;
  constexpr int kWidth = 40;
  GraphBuilder builder;
  const Value x = builder.input(kInput, kWidth);
  const Value routes = builder.apply(op::Route{.top_k = 3}, pick(builder, x, {{0, kExperts}}));
  const Value sorted = builder.apply(op::SortRoutes{}, routes);
  Value copies = x;
  for (int layer = 0; layer < 2; ++layer) {
    op::GroupedLinear experts;
    for (int expert = 0; expert < kExperts; ++expert) {
      const Matrix matrix = random.matrix(kWidth, kWidth, {});
      experts.matrices.push_back(builder.add_matrix(expert == 2 ? matrix : adapted(matrix, random)));
    }
    copies = builder.apply(experts, copies, sorted);
  }
  check(with_adapters(builder, builder.apply(op::Combine{}, copies, routes), random), {4 * kWidth, 2});
}

OP_CASE(LoraOfLookups) {
  GraphBuilder builder;
  const MatrixId table =
      builder.add_matrix(adapted(random.matrix(70, 23, {}), random, /*is_for_lookups=*/true));
  check(with_adapters(builder, builder.apply(op::Embed{table, 11}), random), {20});
}

}  // namespace
}  // namespace moraine::testing
