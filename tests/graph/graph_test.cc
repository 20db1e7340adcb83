#include <gtest/gtest.h>

#include "graph/builder.h"
#include "graph/passes.h"
#include "graph/step.h"
#include "graph/unwanted_columns.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

using ::testing::ElementsAre;

Matrix shape(int outputs, int inputs, InputQuantization input = {}) {
  return {.name = "w",
          .outputs = outputs,
          .inputs = inputs,
          .format = {.element = Element::int8, .input = std::move(input)}};
}

std::vector<std::string> op_names(const Graph& graph) {
  std::vector<std::string> names(graph.nodes.size());
  std::ranges::transform(graph.nodes, names.begin(),
                         [](const Node& node) { return traits_of(node.op).name; });
  return names;
}

Value linear(GraphBuilder& builder, Value x, Matrix matrix) {
  return builder.apply(op::Linear{builder.add_matrix(std::move(matrix))}, x);
}

TEST(GraphBuilder, NamesTheOpAndBothValuesOfAMismatch) {
  GraphBuilder builder;
  const Value x = builder.input("x", 7);
  EXPECT_THAT([&] { linear(builder, x, shape(4, 8)); },
              fails_with("linear: the input width of w is 7, expected 8"));
  EXPECT_THAT([&] { builder.apply(op::SiluMul{}, x); }, fails_with("silu_mul", "is 7", "multiple of 2"));
  EXPECT_THAT([&] { builder.apply(op::Route{.top_k = 8}, x); }, fails_with("route", "top_k is 8"));
  EXPECT_THAT([&] { builder.apply(op::SortRoutes{}, x); }, fails_with("sort_routes", "wrong kind"));
}

// The columns are [query, gate, query, gate, key, value], of 4 each.
TEST(UnwantedColumns, AreTheQueriesAndGatesThatOnlyOutputsRead) {
  const auto count = [](bool selects_gates, bool selects_heads) {
    GraphBuilder builder;
    const Value projected = builder.input("x", 24);
    const Value gates = builder.pick(projected, {{4, 8}, {12, 16}});
    const op::RopeCache write{builder.add_cache({.num_heads = 1, .head_dim = 4})};
    const Value queries = builder.apply(write, builder.pick(projected, {{0, 4}, {8, 12}, {16, 24}}),
                                        builder.apply(op::RopeAngles{{1}}));
    const Value heads = builder.apply(op::Attention{write.cache}, queries);
    for (const auto& [value, selects] : {std::pair(gates, selects_gates), {heads, selects_heads}}) {
      builder.apply(op::SelectOutputs{}, selects ? value : builder.scale(value, 2));
    }
    return unwanted_columns(builder.graph(), projected);
  };
  EXPECT_EQ(count(true, true), 16);
  EXPECT_EQ(count(false, true), 4);
  EXPECT_EQ(count(true, false), 0);
}

TEST(GraphBuilder, NarrowFloatsGoOnlyWhereTheyAreExpected) {
  GraphBuilder builder;
  const Value x = builder.input("x", 4);
  EXPECT_EQ(builder.cast(x, DType::f32), x);
  EXPECT_THAT([&] { builder.cast(x, DType::i32); }, fails_with("cast", "no type of float"));
  const Value narrow = builder.apply(op::AllReduce{}, builder.cast(x, DType::bf16));
  EXPECT_EQ(builder.graph().type(narrow).element, DType::bf16);
  EXPECT_THAT([&] { builder.scale(narrow, 2); }, fails_with("scale", "BF16, expected F32"));
  EXPECT_THAT(([&] { std::move(builder).finish({{"y", narrow}}); }), fails_with("y", "BF16, expected F32"));
}

TEST(GraphBuilder, AnInputHasOneNameAndOneType) {
  GraphBuilder builder;
  const Value x = builder.input("x", 4);
  const InputId images = builder.declare_input({"images", 6, DType::f32, true});
  EXPECT_EQ(builder.declare_input({"images", 6, DType::f32, true}), images);
  EXPECT_THAT([&] { builder.input("x", 5); }, fails_with("x", "is 5, expected 4"));
  EXPECT_THAT(([&] { builder.declare_input({"x", 4, DType::i32}); }), fails_with("x", "two types"));
  EXPECT_THAT(([&] { builder.apply(op::MergeInput{images, 3}, x); }), fails_with("merge_input", "is 7"));
  for (int i = 2; i < kMaxInputs; ++i) builder.input(std::to_string(i), 1);
  EXPECT_THAT([&] { builder.input("last", 1); }, fails_with("last", "the number of inputs"));
}

class Bindings : public ::testing::Test {
 protected:
  BoundInputs bind(const std::vector<Binding>& bindings) const { return bind_inputs(graph, step, bindings); }
  auto binding(const std::vector<Binding>& bindings) const {
    return [this, bindings] { bind(bindings); };
  }

  const Graph graph{.inputs = {{"x", 2}, {"images", 2, DType::f32, true}}};
  const Step step{.tokens = {7, 8}};
  const std::vector<float> floats = {1, 2, 3, 4, 5, 6};
  const RowsView two_rows = RowsView::of(floats, 3);  // a row may be wider than its input
  const RowsView three_rows = RowsView::of(floats, 2);
};

TEST_F(Bindings, GiveEachTokenItsRowOrNone) {
  const std::vector rows = {-1, 2};
  const BoundInputs both = bind({{"images", three_rows, rows}, {"x", two_rows}});
  EXPECT_EQ(both[0].row<float>(1), &floats[3]);
  EXPECT_EQ(both[1].row<float>(0), nullptr);
  EXPECT_EQ(both[1].row<float>(1), &floats[4]);
  EXPECT_EQ(bind({{"x", two_rows}})[1].row<float>(1), nullptr);
}

TEST_F(Bindings, ThatDoNotFitAreRefusedByName) {
  EXPECT_THAT(binding({{"images", two_rows}}), fails_with("lacks the input \"x\""));
  EXPECT_THAT(binding({{"y", two_rows}}), fails_with("no input \"y\""));
  EXPECT_THAT(binding({{"x", two_rows}, {"x", two_rows}}), fails_with("\"x\" is bound twice"));
  EXPECT_THAT(binding({{"x", three_rows}}), fails_with("\"x\" takes 2 values for each of 2 tokens"));
  EXPECT_THAT(binding({{"x", RowsView::of(floats, 1), std::vector{0, 1}}}), fails_with("takes 2 values"));
  EXPECT_THAT(binding({{"x", two_rows, std::vector{0}}}), fails_with("each of 2 tokens"));
  EXPECT_THAT(binding({{"x", two_rows, std::vector{0, 2}}}), fails_with("row 2", "\"x\", which has 2"));
  EXPECT_THAT(binding({{"x", two_rows, std::vector{-1, 0}}}), fails_with("row -1", "\"x\""));
}

TEST(Passes, OnlyWhatFollowsTheLastAttentionDropsRows) {
  GraphBuilder builder;
  const CacheId cache = builder.add_cache({.num_heads = 1, .head_dim = 4});
  const Value heads =
      builder.apply(op::Attention{cache}, linear(builder, builder.input("x", 4), shape(4, 4)));
  const Value result = linear(builder, heads, shape(9, 4));
  Graph graph = std::move(builder).finish({{"y", result}});

  drop_unwanted_rows(graph);
  EXPECT_THAT(op_names(graph), ElementsAre("input", "linear", "attention", "select_outputs", "linear"));
  EXPECT_EQ(graph.type(heads).rows, Rows::tokens);
  EXPECT_EQ(graph.type(result).rows, Rows::outputs);
}

TEST(Passes, AResultForEveryTokenKeepsTheRowsBeforeIt) {
  GraphBuilder builder;
  const Value hidden = linear(builder, builder.input("x", 4), shape(4, 4));
  const Value logits = linear(builder, hidden, shape(9, 4));
  Graph graph =
      std::move(builder).finish({{"logits", logits}, {"hidden", hidden, /*is_for_every_token=*/true}});

  drop_unwanted_rows(graph);
  EXPECT_THAT(op_names(graph), ElementsAre("input", "linear", "select_outputs", "linear"));
  EXPECT_EQ(graph.type(graph.results[0].value).rows, Rows::outputs);
  EXPECT_EQ(graph.type(graph.results[1].value).rows, Rows::tokens);
}

TEST(Passes, ExpertsShareAQuantizedRowUnlessTheirScalesDiffer) {
  for (const float second_scale : {1.0F, 2.0F}) {
    GraphBuilder builder;
    const Value x = builder.input("x", 2);
    const Value sorted = builder.apply(op::SortRoutes{}, builder.apply(op::Route{.top_k = 2}, x));
    constexpr auto kFixed = InputQuantization::Kind::fixed;
    const op::GroupedLinear product{{builder.add_matrix(shape(3, 2, {kFixed, 1})),
                                     builder.add_matrix(shape(3, 2, {kFixed, second_scale}))}};
    const Value y = builder.apply(product, x, sorted);
    Graph graph = std::move(builder).finish({{"y", y}});

    quantize_inputs(graph);
    ASSERT_THAT(op_names(graph), ElementsAre("input", "route", "sort_routes", "quantize", "grouped_linear"));
    EXPECT_EQ(graph.type(graph.nodes[3].outputs[0]).copies, second_scale == 1 ? 1 : 2);
  }
}

// The second of two ranks: it has 40 of the 64 inputs, and would make 3 of the 8 outputs.
op::RowSplit second_share() { return {1, {{0, 24}, {24, 64}}, {{0, 5}, {5, 8}}}; }

Graph lowered_linear(const MatrixFormat& format, const Lowering& lowering) {
  GraphBuilder builder;
  const op::RowParallelLinear product{builder.add_matrix({"w", "", 8, 64, format}), second_share()};
  const Value y = builder.apply(product, builder.input("x", 40));
  Graph graph = std::move(builder).finish({{"y", y}});
  lower(graph, lowering);
  EXPECT_THAT(graph.nodes.back().outputs, ElementsAre(y));
  return graph;
}

Graph lowered_experts(const Lowering& lowering) {
  GraphBuilder builder;
  op::Experts experts{.split = second_share()};
  for (const Matrix& matrix : {shape(80, 8), shape(80, 8), shape(8, 64), shape(8, 64)}) {
    experts.matrices.push_back(builder.add_matrix(matrix));
  }
  const Value x = builder.input("x", 8);
  const Value y = builder.apply(experts, x, builder.apply(op::Route{}, builder.input("logits", 2)));
  Graph graph = std::move(builder).finish({{"y", y}});
  lower(graph, lowering);
  return graph;
}

std::pair<int, int> last_shape(const Graph& graph) {
  return {graph.matrices.back().outputs, graph.matrices.back().inputs};
}

TEST(Lowering, RanksGatherUnlessTheDeviceWantsAnAllReduce) {
  const Graph gathering = lowered_linear({}, {});
  EXPECT_THAT(op_names(gathering), ElementsAre("input", "gather_columns", "linear", "gather_columns"));
  EXPECT_EQ(last_shape(gathering), std::pair(3, 64));

  const Graph reducing = lowered_linear({}, {.all_reduce = DType::bf16});
  ASSERT_THAT(op_names(reducing), ElementsAre("input", "linear", "cast", "all_reduce", "cast"));
  EXPECT_EQ(reducing.type(reducing.nodes[3].inputs[0]).element, DType::bf16);
  EXPECT_EQ(last_shape(reducing), std::pair(8, 40));

  EXPECT_THAT(op_names(lowered_linear({}, {.all_reduce = DType::f32})),
              ElementsAre("input", "linear", "all_reduce"));
}

TEST(Lowering, FormatsThatCannotBeCutFallBackOnGathers) {
  using enum Element;
  const auto reduces = [](const MatrixFormat& format, DType element) {
    return std::ranges::count(op_names(lowered_linear(format, {.all_reduce = element})), "all_reduce") == 1;
  };
  constexpr auto kPerToken = InputQuantization::Kind::per_token;
  EXPECT_TRUE(reduces({.element = int4, .group_size = 12}, DType::bf16));
  EXPECT_FALSE(reduces({.element = int4, .group_size = 16}, DType::bf16));
  EXPECT_FALSE(reduces({.element = int8, .input = {.kind = kPerToken, .rotate = true}}, DType::bf16));
  EXPECT_TRUE(reduces({.element = int8, .input = {kPerToken}}, DType::bf16));
  EXPECT_FALSE(reduces({.element = int8, .input = {kPerToken}}, DType::f32));
}

TEST(Lowering, ExpertsAreCombinedBeforeTheyAreExchanged) {
  EXPECT_THAT(op_names(lowered_experts({})),
              ElementsAre("input", "input", "route", "sort_routes", "grouped_linear", "silu_mul",
                          "gather_columns", "grouped_linear", "combine", "gather_columns"));
  EXPECT_THAT(op_names(lowered_experts({.all_reduce = DType::f32})),
              ElementsAre("input", "input", "route", "sort_routes", "grouped_linear", "silu_mul",
                          "grouped_linear", "combine", "all_reduce"));
}

TEST(Lowering, TwoTermsOfASumShareAnAllReduceUnlessOneIsNeededWhole) {
  for (const bool is_needed : {false, true}) {
    GraphBuilder builder;
    const Value x = builder.input("x", 40);
    const auto product = [&] {
      return builder.apply(op::RowParallelLinear{builder.add_matrix(shape(8, 64)), second_share()}, x);
    };
    const Value first = product();
    const Value second = product();
    const Value gated = builder.apply(op::SigmoidMul{}, second, builder.input("gate", 1));
    std::vector<Result> results = {{"y", builder.apply(op::Add{}, first, gated)}};
    if (is_needed) results.push_back({"second", second});
    Graph graph = std::move(builder).finish(results);

    lower(graph, {.all_reduce = DType::f32});
    EXPECT_EQ(std::ranges::count(op_names(graph), "all_reduce"), is_needed ? 2 : 1);
    EXPECT_EQ(op_names(graph).back(), is_needed ? "add" : "all_reduce");
  }
}

TEST(Lowering, AKeptOpStaysWholeWithItsShareOfTheWeights) {
  const Lowering lowering{[](const Op& op) { return std::holds_alternative<op::Experts>(op); }, DType::bf16};
  const Graph kept = lowered_experts(lowering);
  ASSERT_THAT(op_names(kept), ElementsAre("input", "input", "route", "experts"));
  EXPECT_EQ(std::get<op::Experts>(kept.nodes.back().op).split.all_reduce, DType::bf16);
  EXPECT_EQ(last_shape(kept), std::pair(8, 40));
  EXPECT_THAT(op_names(lowered_linear({}, lowering)),
              ElementsAre("input", "linear", "cast", "all_reduce", "cast"));
}

}  // namespace
}  // namespace moraine::testing
