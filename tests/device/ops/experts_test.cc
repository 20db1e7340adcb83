#include "device/ops/suite.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

Value weighted_products(GraphBuilder& builder, Value x, Value routes, std::vector<MatrixId> experts) {
  const Value sorted = builder.apply(op::SortRoutes{}, routes);
  return builder.apply(op::Combine{}, builder.apply(op::GroupedLinear{std::move(experts)}, x, sorted),
                       routes);
}

// Their inputs have offsets of their own, and among those with groups is one of floats if `has_float`.
std::vector<MatrixId> add_experts(GraphBuilder& builder, int count, int outputs, int inputs,
                                  MatrixFormat format, bool has_float, Random& random) {
  std::vector<MatrixId> experts(count);
  for (int e = 0; e < count; ++e) {
    experts[e] =
        builder.add_matrix(random.matrix(outputs, inputs, e == 2 && has_float ? MatrixFormat() : format));
    if (format.input.kind == InputQuantization::Kind::fixed) ++format.input.offset;
  }
  return experts;
}

OP_CASE(GroupedLinear) {
  constexpr int kExperts = 7;
  constexpr int kWidth = 71;
  for (const auto& [name, format] : all_formats()) {
    SCOPED_TRACE(name);
    GraphBuilder builder;
    const auto experts = add_experts(builder, kExperts, 70, kWidth, format, format.group_size > 0, random);
    const Value x = builder.input(kInput, kWidth);
    const Value routes = builder.apply(op::Route{.top_k = 3, .renormalize = format.has_scales()},
                                       times(builder, x, random.matrix(kExperts, kWidth, {Element::f32})));
    check({builder, weighted_products(builder, x, routes, experts), {23}, random},
          {4 * kWidth, narrowings(format), {7}});
  }
}

// The table names some experts twice for one token.
OP_CASE(RoutesBySoftplusAndByToken) {
  constexpr int kExperts = 5;
  constexpr int kTokens = 23;
  std::vector<int> table(kTokens * 3);
  for (int& expert : table) expert = random.between(0, kExperts - 1);
  const op::Route plain{
      .top_k = 3, .renormalize = true, .scale = 1.5F, .scoring = op::Route::Scoring::sqrt_softplus};
  std::array routers = {plain, plain, op::Route{.top_k = 2, .expert_scales = random.vector(kExperts)}};
  routers[0].bias = random.vector(kExperts);
  routers[1].experts_by_token = std::make_shared<const std::vector<int>>(table);
  for (const op::Route& router : routers) {
    GraphBuilder builder;
    const auto experts = add_experts(builder, kExperts, 9, kExperts, {Element::f32}, false, random);
    const Value x = builder.input(kInput, kExperts);
    const Value routes = router.experts_by_token ? builder.apply(router, x, builder.apply(op::TokenId{}))
                                                 : builder.apply(router, x);
    check({builder, weighted_products(builder, x, routes, experts), {kTokens}, random}, {4 * kExperts});
  }
}

// In the whole step an expert has more than one of a GPU's tiles of many rows; in the chunks, some have none.
OP_CASE(GroupedLinearOfManyRows) {
  constexpr int kExperts = 4;
  constexpr int kWidth = 70;
  for (const auto& [name, format] : all_formats()) {
    SCOPED_TRACE(name);
    GraphBuilder builder;
    const auto experts = add_experts(builder, kExperts, 19, kWidth, format, format.group_size == 10, random);
    const Value x = builder.input(kInput, kWidth);
    const Value routes = builder.apply(op::Route{.top_k = 3}, pick(builder, x, {{0, kExperts}}));
    check({builder, weighted_products(builder, x, routes, experts), {90}, random},
          {4 * kWidth, narrowings(format), {7}});
  }
}

// As rows travel to the experts of other ranks.
OP_CASE(GroupedLinearOfRoundedRows) {
  for (const auto& [name, format] : all_formats()) {
    if (format.input.kind == InputQuantization::Kind::none || format.element == Element::int16) continue;
    SCOPED_TRACE(name);
    GraphBuilder builder;
    std::vector<MatrixId> experts(3);
    for (MatrixId& expert : experts) expert = builder.add_matrix(random.matrix(9, 133, format));
    const Value x = builder.input(kInput, 133);
    const Value routes = builder.apply(op::Route{.top_k = 2}, pick(builder, x, {{0, 3}}));
    const Value codes = builder.apply(op::RoundRows{format.input}, x);
    check({builder, weighted_products(builder, codes, routes, experts), {5}, random},
          {4 * 133, narrowings(format)});
  }
}

// Expert e gives row e of the identity, so the result shows every choice with its weight.
Trial routing_trial(const op::Route& route, int num_experts, int num_tokens, Random& random) {
  GraphBuilder builder;
  std::vector<MatrixId> experts(num_experts);
  for (int e = 0; e < num_experts; ++e) {
    MatrixRows rows{.values = std::vector<std::byte>(num_experts * 4),
                    .bias = std::vector<float>(num_experts)};
    rows.bias[e] = 1;
    experts[e] =
        builder.add_matrix({"identity", "", num_experts, 1, {Element::f32}, [rows](Range) { return rows; }});
  }
  const Value logits = builder.input(kInput, num_experts);
  const Value routes = builder.apply(route, logits);
  const Value y = weighted_products(builder, pick(builder, logits, {{0, 1}}), routes, experts);
  return {builder, y, {num_tokens}, random, 2};
}

OP_CASE(Routing) {
  using enum op::Route::Scoring;
  constexpr int kExperts = 24;
  const Vector bias = random.vector(kExperts, 0.3F, 0);
  for (const op::Route& route : {op::Route{5, false, 16, softmax, std::nullopt, 4, 2},
                                 {3, true, 2.5F, sigmoid, bias, 8, 3},
                                 {4, false, 1, sigmoid, bias},
                                 {2, true, 1, sigmoid, bias, kExperts, 2},
                                 {6, true, 1, sigmoid, bias, 4, 1}}) {
    SCOPED_TRACE(::testing::Message() << "top_k " << route.top_k);
    check(routing_trial(route, kExperts, 60, random), {kExperts, 0, {}});
  }
}

OP_CASE(RoutingAmongManyAndTied) {
  using enum op::Route::Scoring;
  constexpr int kExperts = 72;
  const Vector bias = random.vector(kExperts, 0.3F, 0);
  for (const op::Route& route : {op::Route{8, true},
                                 {34, false, 16, softmax, std::nullopt, 4, 2},
                                 {3, true, 2.5F, sigmoid, bias, 36, 5},
                                 {2, false, 1, sigmoid, bias, kExperts, 3}}) {
    SCOPED_TRACE(::testing::Message() << "top_k " << route.top_k);
    Trial trial = routing_trial(route, kExperts, 6, random);
    std::fill_n(trial.input.begin(), kExperts, 1.0F);
    check(trial, {kExperts, 0, {}});
  }
}

Trial experts_trial(int num_matrices_each, const MatrixFormat& format, Random& random) {
  constexpr int kExperts = 5;
  constexpr int kWidth = 37;
  constexpr int kChannels = 22;
  GraphBuilder builder;
  op::Experts experts{.num_matrices_each = num_matrices_each, .split = {0, {{0, kChannels}}, {{0, kWidth}}}};
  for (int i = 0; i < kExperts * num_matrices_each; ++i) {
    const bool is_down = i / kExperts == num_matrices_each - 1;
    experts.matrices.push_back(
        builder.add_matrix(is_down ? random.matrix(kWidth, kChannels, format)
                                   : random.matrix(2 * kChannels / (num_matrices_each - 1), kWidth, format)));
  }
  const Value x = builder.input(kInput, kWidth);
  const Value routes = builder.apply(op::Route{.top_k = 2}, pick(builder, x, {{0, kExperts}}));
  return {builder, builder.apply(experts, x, routes), {19, 2}, random};
}

OP_CASE(Experts) {
  for (const int num_matrices_each : {2, 3}) {
    for (const Element element : {Element::f32, Element::bf16}) {
      check(experts_trial(num_matrices_each, {element}, random), {4 * 59, 2 * narrowings({element})});
    }
  }
}

TEST_P(Ops, AKeptOpWithoutAKernelIsRefusedByName) {
  const Trial trial = experts_trial(2, {}, random);
  if (!can_run(trial.graph)) return;
  const auto is_experts = [](const Node& node) { return std::holds_alternative<op::Experts>(node.op); };
  if (std::ranges::any_of(lowered(trial.graph, GetParam().lowering).nodes, is_experts)) {
    GTEST_SKIP() << "it has the kernel";
  }
  const Target keeping_all{target().device, {.keeps_whole = [](const Op&) { return true; }}};
  EXPECT_THAT([&] { trial.run(keeping_all); }, fails_with("the op experts has no", "kernel"));
}

}  // namespace
}  // namespace moraine::testing
