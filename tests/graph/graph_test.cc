#include <gtest/gtest.h>

#include "graph/builder.h"
#include "graph/passes.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

using ::testing::ElementsAre;

Matrix shape(int outputs, int inputs, InputQuantization input = {}) {
  return {.name = "w",
          .outputs = outputs,
          .inputs = inputs,
          .format = {.element = Element::int8, .input = input}};
}

std::vector<std::string> op_names(const Graph& graph) {
  std::vector<std::string> names(graph.nodes.size());
  std::ranges::transform(graph.nodes, names.begin(), [](const Node& node) { return name_of(node.op); });
  return names;
}

TEST(GraphBuilder, NamesTheOpAndBothValuesOfAMismatch) {
  GraphBuilder builder;
  const Value x = builder.input(7);
  EXPECT_THAT([&] { builder.linear(x, builder.add_matrix(shape(4, 8))); },
              fails_with("linear: the input width of w is 7, expected 8"));
  EXPECT_THAT([&] { builder.silu_mul(x); }, fails_with("silu_mul", "is 7", "multiple of 2"));
  EXPECT_THAT([&] { builder.route(x, {.top_k = 8}); }, fails_with("route", "top_k is 8"));
  EXPECT_THAT([&] { builder.dispatch(x); }, fails_with("dispatch", "wrong kind"));
}

TEST(Passes, OnlyWhatFollowsTheLastAttentionDropsRows) {
  GraphBuilder builder;
  const CacheId cache = builder.add_cache({.num_heads = 1, .head_dim = 4});
  const Value queries = builder.linear(builder.input(4), builder.add_matrix(shape(4, 4)));
  const Value heads = builder.attention(queries, {.cache = cache});
  const Value result = builder.linear(heads, builder.add_matrix(shape(9, 4)));
  Graph graph = std::move(builder).finish({result});

  drop_unwanted_rows(graph);
  EXPECT_THAT(op_names(graph), ElementsAre("input", "linear", "attention", "select_outputs", "linear"));
  EXPECT_EQ(graph.type(heads).rows, Rows::tokens);
  EXPECT_EQ(graph.type(result).rows, Rows::outputs);
}

TEST(Passes, AResultThatIsKeptWholeKeepsTheRowsBeforeIt) {
  GraphBuilder builder;
  const Value hidden = builder.linear(builder.input(4), builder.add_matrix(shape(4, 4)));
  const Value logits = builder.linear(hidden, builder.add_matrix(shape(9, 4)));
  Graph graph = std::move(builder).finish({logits, hidden});
  graph.kept_whole = hidden;

  drop_unwanted_rows(graph);
  EXPECT_THAT(op_names(graph), ElementsAre("input", "linear", "select_outputs", "linear"));
  EXPECT_EQ(graph.type(graph.results[0]).rows, Rows::outputs);
  EXPECT_EQ(graph.type(graph.results[1]).rows, Rows::tokens);
}

TEST(Passes, ExpertsShareAQuantizedRowUnlessTheirScalesDiffer) {
  for (const float second_scale : {1.0F, 2.0F}) {
    GraphBuilder builder;
    const Value x = builder.input(2);
    const Value groups = builder.dispatch(builder.route(x, {.top_k = 2}));
    constexpr auto kFixed = InputQuantization::Kind::fixed;
    const Value y = builder.grouped_linear(x, groups,
                                           {builder.add_matrix(shape(3, 2, {kFixed, 1})),
                                            builder.add_matrix(shape(3, 2, {kFixed, second_scale}))});
    Graph graph = std::move(builder).finish({y});

    quantize_inputs(graph);
    ASSERT_THAT(op_names(graph), ElementsAre("input", "route", "dispatch", "quantize", "grouped_linear"));
    EXPECT_EQ(graph.type(graph.nodes[3].outputs[0]).copies, second_scale == 1 ? 1 : 2);
  }
}

}  // namespace
}  // namespace moraine::testing
