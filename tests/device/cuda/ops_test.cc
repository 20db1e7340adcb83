#include "device/ops/suite.h"
#include "device/table/devices.h"

namespace moraine::testing {
namespace {

INSTANTIATE_TEST_SUITE_P(Cuda, Ops, ::testing::ValuesIn(subjects_of(find_device("cuda"))), subject_name);

}  // namespace
}  // namespace moraine::testing
