#include "device/table/devices.h"

#include "device/ops/suite.h"
#include "support/errors.h"

namespace moraine::testing {
namespace {

bool opens_here(const DeviceType& type) try {
  ThreadPool pool(1);
  return type.open({pool}) != nullptr;
} catch (const Error&) {
  return false;
}

// A device gets the op suite by being in the table, on a machine that has it. These two have programs of
// their own, for their instruction sets and their emulation.
std::vector<Subject> other_subjects() {
  std::vector<Subject> subjects;
  for (const DeviceType* type : device_types()) {
    if (type->name == "cpu" || type->name == "cuda" || !opens_here(*type)) continue;
    std::ranges::copy(subjects_of(*type), std::back_inserter(subjects));
  }
  return subjects;
}

INSTANTIATE_TEST_SUITE_P(Table, Ops, ::testing::ValuesIn(other_subjects()), subject_name);
GTEST_ALLOW_UNINSTANTIATED_PARAMETERIZED_TEST(Ops);

TEST(Devices, AreFoundByNameAndComplete) {
  EXPECT_EQ(device_types()[0]->name, DeviceOptions().name);
  for (const DeviceType* type : device_types()) {
    SCOPED_TRACE(type->name);
    EXPECT_EQ(&find_device(type->name), type);
    EXPECT_FALSE(type->platform.empty() || type->rank_noun.empty() || type->memory_owner.empty());
    EXPECT_TRUE(type->adapt_recipe != nullptr && type->lowering != nullptr && type->open != nullptr);
  }
  EXPECT_THAT([] { find_device("tpu"); }, fails_with("--device tpu", "--device cpu", "--device cuda"));
}

}  // namespace
}  // namespace moraine::testing
