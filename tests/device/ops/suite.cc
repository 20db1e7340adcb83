#include "device/ops/suite.h"

#include <cmath>
#include <set>

#include "base/error.h"
#include "graph/scalar.h"

namespace moraine::testing {
namespace {

std::vector<Case>& all_cases() {
  static std::vector<Case> cases;
  return cases;
}

void skip(const char* reason) { GTEST_SKIP() << reason; }

template <typename... Held>
std::vector<Traits> all_traits(std::type_identity<std::variant<Held...>> /*ops*/) {
  return {Held::kTraits...};
}

// Exchanges have no definition for one rank. ranks_test.cc and the tests of whole models cover them.
TEST(OpSuite, HasACaseForEveryOp) {
  std::set<std::string> tried;
  for (const Case body : all_cases()) {
    Random random(1);
    body(random, [&](const Trial& trial, const Demands& /*demands*/) {
      for (const Graph& graph : {trial.graph, lowered(trial.graph)}) {
        for (const Node& node : graph.nodes) tried.insert(traits_of(node.op).name);
      }
    });
  }
  for (const Traits& op : all_traits(std::type_identity<Op>())) {
    EXPECT_TRUE(op.is_exchange || tried.contains(op.name)) << op.name << " needs an OP_CASE";
  }
}

}  // namespace

bool enter_case(Case body) {
  all_cases().push_back(body);
  return true;
}

int narrowings(const MatrixFormat& format) {
  const bool is_integer = format.element == Element::int8 && format.group_size == 0 &&
                          format.input.kind != InputQuantization::Kind::none;
  return is_integer || format.element == Element::f32 ? 0 : 1;
}

void Ops::SetUp() {
  device_ = GetParam().open(GetParam().settings(pool_));
  if (!device_) GTEST_SKIP() << "the hardware lacks this mode";
}

Row Ops::held(Row values) const {
  if (!GetParam().activations) return values;
  return scalar::as_cached(std::move(values), *GetParam().activations, nullptr);
}

Table Ops::held(Table rows) const {
  for (Row& row : rows) row = held(std::move(row));
  return rows;
}

Trial Ops::narrowed(Trial trial) const {
  trial.input = held(std::move(trial.input));
  trial.cache_element = GetParam().activations.value_or(trial.cache_element);
  return trial;
}

// An op rounds what it is given as constants, and its result. A rounding before an int8 product may flip a
// code.
double Ops::narrowing_error(const Graph& graph) const {
  if (!GetParam().activations) return 0;
  const double rounding = GetParam().activations == Element::bf16 ? 0x1p-9 : 0x1p-12;
  const bool has_codes = std::ranges::any_of(graph.matrices, [](const Matrix& matrix) {
    return matrix.format.input.kind != InputQuantization::Kind::none;
  });
  return 2 * rounding * static_cast<double>(lowered(graph).nodes.size()) + (has_codes ? 1.0 / 127 : 0);
}

bool Ops::can_run(const Graph& graph) const try {
  device_->require_kernels(lowered(graph, GetParam().lowering));
  return true;
} catch (const Error& error) {
  EXPECT_FALSE(GetParam().runs_everything) << error.what();
  // A case goes on to the formats that the device has.
  const auto is_optional = [](const Matrix& matrix) {
    return matrix.format.element == Element::int16 || matrix.format.element == Element::fp4;
  };
  if (std::ranges::none_of(graph.matrices, is_optional)) skip(error.what());
  return false;
}

// A sum of n floats errs by about sqrt(n) roundings, relative to the size of the results. Narrowing the terms
// of a product adds a rounding of bf16 on either side.
double Ops::tolerance(const Table& expected, const Demands& demands) const {
  const int num_narrowed = GetParam().may_narrow ? demands.num_narrowed : 0;
  return (4 * std::sqrt(demands.terms) * 0x1p-24 + num_narrowed * 2 * 0x1p-8 + demands.rounding) *
         largest_magnitude(expected);
}

void Ops::check(const Trial& given, const Demands& demands) {
  if (!can_run(given.graph)) return;
  const Trial trial = narrowed(given);
  Trial defined = trial;
  for (Matrix& matrix : defined.graph.matrices) matrix = GetParam().as_multiplied(matrix);
  const Table expected = defined.run({});
  ASSERT_GT(largest_magnitude(expected), 0);
  const double allowed =
      tolerance(expected, demands) + narrowing_error(trial.graph) * largest_magnitude(expected);
  if (GetParam().keeps_its_bits) return check_bits(trial, expected, allowed);

  constexpr int kSpareRows = 3;
  std::vector<int> chunks = demands.chunks;
  chunks.push_back(trial.num_tokens());
  for (size_t i = 0; i < chunks.size(); ++i) {
    const Pace pace{chunks[i], i == 0 ? std::optional(kSpareRows) : std::nullopt};
    ASSERT_TRUE(is_within(allowed, trial.run(target(), pace), expected)) << "in chunks of " << pace.chunk;
  }
}

void Ops::check_bits(const Trial& trial, const Table& expected, double tolerance) {
  const Table whole = trial.run(target());
  ASSERT_TRUE(is_within(tolerance, whole, expected));
  for (const Pace pace : {Pace{1, 0}, {2, 0}, {3, 0}, {5, 3}, {11, 0}}) {
    ThreadPool pool(1 + pace.chunk % 2);
    const auto device = GetParam().open(GetParam().settings(pool));
    ASSERT_TRUE(is_within(0, trial.run({device.get(), GetParam().lowering}, pace), whole))
        << "in chunks of " << pace.chunk;
  }
}

}  // namespace moraine::testing
