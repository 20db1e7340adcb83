#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <vector>

#include "device/ops/subject.h"
#include "device/ops/trial.h"

// The op suite: every op, on every device and instruction set, against its scalar definition. A test program
// gives it subjects by INSTANTIATE_TEST_SUITE_P(..., Ops, ...).
namespace moraine::testing {

// What a trial's tolerance follows from, and how it is run.
struct Demands {
  int terms = 1;         // of its longest sum; 0 if nothing may be rounded differently
  int num_narrowed = 0;  // products in a row whose terms a device may narrow

  // Beside the whole. A device that keeps its bits is tried with many more.
  std::vector<int> chunks = {3};

  double rounding = 0;  // what integers add to the error, relative to the results
};

// int8 products of one group narrow nothing.
int narrowings(const MatrixFormat& format);

class Ops : public ::testing::TestWithParam<Subject> {
 protected:
  void SetUp() override;

  Target target() const { return {device_.get(), GetParam().lowering}; }

  // If not, the test is marked as Subject::runs_everything says.
  bool can_run(const Graph& graph) const;

  double tolerance(const Table& expected, const Demands& demands) const;
  void check(const Trial& given, const Demands& demands);

  // Rounded to the subject's activations.
  Row held(Row values) const;
  Table held(Table rows) const;

  // With such inputs and such a cache.
  Trial narrowed(Trial trial) const;

  // What those add to the error, relative to the results.
  double narrowing_error(const Graph& graph) const;

  Random random{2026};

 private:
  void check_bits(const Trial& trial, const Table& expected, double tolerance);

  ThreadPool pool_{1};
  std::unique_ptr<Device> device_;
};

using Check = std::function<void(const Trial&, const Demands&)>;
using Case = void (*)(Random&, const Check&);

// Notes a case for the test that every op has one.
bool enter_case(Case body);

}  // namespace moraine::testing

// Starts a test that builds trials with `random`, and hands each to `check`.
#define OP_CASE(name)                                                                                  \
  void name##Case(Random& random, const Check& check);                                                 \
  const bool is_entered_##name = enter_case(name##Case);                                               \
  TEST_P(Ops, name) {                                                                                  \
    name##Case(random, [this](const Trial& trial, const Demands& demands) { check(trial, demands); }); \
  }                                                                                                    \
  void name##Case(Random& random, const Check& check)
