#include "base/error.h"
#include "device/ops/suite.h"
#include "support/thread_ranks.h"

// Row-parallel products on several ranks, in the way that the device asks for, against one rank.
namespace moraine::testing {
namespace {

constexpr int kSplitInputs = 150;
constexpr int kSplitOutputs = 19;

// The inputs are cut between rotated blocks, and within the groups of some formats.
op::RowSplit split_for(int rank, int num_ranks) {
  op::RowSplit split{rank};
  for (int i = 0; i < num_ranks; ++i) {
    split.inputs.push_back({i * 64, i + 1 < num_ranks ? (i + 1) * 64 : kSplitInputs});
    split.outputs.push_back({i * kSplitOutputs / num_ranks, (i + 1) * kSplitOutputs / num_ranks});
  }
  return split;
}

// These give every rank its share of the same weights, and the same tokens.
Trial row_parallel_trial(const MatrixFormat& format, const op::RowSplit& split) {
  Random random(3);
  GraphBuilder builder;
  Matrix matrix = random.matrix(kSplitOutputs, kSplitInputs, format);
  if (format.input.rotate && format.element == Element::int4) {
    matrix.input_multipliers = random.vector(kSplitInputs);
  }
  const Value own = pick(builder, builder.input(kInput, kSplitInputs), {split.inputs[split.rank]});
  return {
      builder, builder.apply(op::RowParallelLinear{builder.add_matrix(matrix), split}, own), {5, 1}, random};
}

Trial sliced_experts_trial(const MatrixFormat& format, const op::RowSplit& split) {
  constexpr int kExperts = 3;
  Random random(4);
  GraphBuilder builder;
  op::Experts experts{.split = split};
  const Range own = split.inputs[split.rank];
  for (int e = 0; e < kExperts; ++e) {
    const Matrix gate_up = random.matrix(2 * kSplitInputs, kSplitOutputs, {Element::f32});
    experts.matrices.push_back(builder.add_matrix(select_outputs(gate_up, {own, own + kSplitInputs})));
  }
  for (int e = 0; e < kExperts; ++e) {
    experts.matrices.push_back(builder.add_matrix(random.matrix(kSplitOutputs, kSplitInputs, format)));
  }
  const Value x = builder.input(kInput, kSplitOutputs);
  const Value routes = builder.apply(op::Route{.top_k = 2}, pick(builder, x, {{0, kExperts}}));
  return {builder, builder.apply(experts, x, routes), {5, 1}, random};
}

using MakeShare = Trial (*)(const MatrixFormat&, const op::RowSplit&);

bool has_devices(const Subject& subject, int count) try {
  ThreadPool pool(1);
  DeviceSettings last = subject.settings(pool);
  last.local_rank = count - 1;
  last.num_local_ranks = count;
  return subject.open(last) != nullptr;
} catch (const Error&) {
  return false;
}

std::vector<Table> run_on_ranks(const Subject& subject, int num_ranks, MakeShare make,
                                const MatrixFormat& format) {
  std::vector<Table> results(num_ranks);
  on_ranks(num_ranks, [&](Communicator& communicator) {
    const int rank = communicator.rank();
    const Ranks ranks{communicator, {.tensor = num_ranks}, Topology::in_runs(num_ranks, num_ranks)};
    ThreadPool pool(1);
    const auto device = subject.open(
        {pool, {}, subject.is_exact, &ranks, rank, num_ranks, subject.settings(pool).activations});
    results[rank] = make(format, split_for(rank, num_ranks)).run({device.get(), subject.lowering}, {3, 1});
  });
  return results;
}

// What an all-reduce adds to the error, relative to the results. Each partial sum, and each sum of those, is
// rounded. And where a rank rounds its inputs by a scale of its own, either side is off by about a code.
double all_reduce_error(const Graph& graph, const MatrixFormat& format, int num_ranks) {
  for (const Node& node : graph.nodes) {
    if (!std::holds_alternative<op::AllReduce>(node.op)) continue;
    if (graph.type(node.outputs[0]).element == DType::f32) return 0;
    return (2 * num_ranks - 1) * 0x1p-9 +
           (format.input.kind == InputQuantization::Kind::per_token ? 2.0 / 127 : 0);
  }
  return 0;
}

TEST_P(Ops, RanksShareRowParallelProducts) {
  const Subject& subject = GetParam();
  if (!has_devices(subject, 3)) GTEST_SKIP() << "it takes 3 devices";
  for (const auto& [name, format] : all_formats()) {
    for (const MakeShare make : {row_parallel_trial, sliced_experts_trial}) {
      const Trial alone = make(format, split_for(0, 1));
      if (!can_run(alone.graph)) continue;
      const Table expected = alone.run(target());
      for (const int num_ranks : {2, 3}) {
        SCOPED_TRACE(::testing::Message()
                     << name << (make == row_parallel_trial ? "" : " experts") << " on " << num_ranks);
        const Graph share = lowered(make(format, split_for(0, num_ranks)).graph, subject.lowering);
        const double allowed = tolerance(expected, {kSplitInputs}) +
                               (all_reduce_error(share, format, num_ranks) + narrowing_error(alone.graph)) *
                                   largest_magnitude(expected);
        const std::vector<Table> results = run_on_ranks(subject, num_ranks, make, format);
        EXPECT_TRUE(is_within(subject.keeps_its_bits ? 0 : allowed, results[0], expected));
        EXPECT_EQ(std::ranges::count(results, results[0]), num_ranks);
      }
    }
  }
}

}  // namespace
}  // namespace moraine::testing
