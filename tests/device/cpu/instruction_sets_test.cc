#include <cmath>
#include <numeric>

#include "device/cpu/cpu_device.h"
#include "device/cpu/self_check.h"
#include "device/ops/suite.h"

namespace moraine::cpu::emulated_avx512 {
extern const Kernels kernels;
extern const Kernels amx_kernels;
}  // namespace moraine::cpu::emulated_avx512
namespace moraine::cpu::emulated_avx_vnni {
extern const Kernels kernels;
}

// The op suite on every instruction set that this CPU has, and the kernels that are no ops.
namespace moraine::testing {
namespace {

std::vector<const cpu::Kernels*> all_kernels() {
  std::vector<const cpu::Kernels*> kernels = cpu::supported_kernels();
#ifdef __x86_64__
  kernels.push_back(&cpu::emulated_avx512::kernels);
  kernels.push_back(&cpu::emulated_avx512::amx_kernels);
  kernels.push_back(&cpu::emulated_avx_vnni::kernels);
#endif
  return kernels;
}

std::string test_name_of(const cpu::Kernels* kernels) {
  std::string name(kernels->name);
  std::ranges::replace(name, '-', '_');
  return name;
}

std::vector<Subject> cpu_subjects() {
  std::vector<Subject> subjects;
  for (const cpu::Kernels* kernels : all_kernels()) {
    subjects.push_back(
        {.name = test_name_of(kernels),
         .open = [kernels](const DeviceSettings& settings) { return cpu::open_device(settings, *kernels); },
         .keeps_its_bits = true,
         .runs_everything = true});
  }
  return subjects;
}

INSTANTIATE_TEST_SUITE_P(Cpu, Ops, ::testing::ValuesIn(cpu_subjects()), subject_name);

class HostKernels : public ::testing::TestWithParam<const cpu::Kernels*> {};

TEST_P(HostKernels, PassTheCheckAtStartUp) {
  EXPECT_TRUE(cpu::multiplies_correctly(*GetParam()));
  cpu::Kernels misread = *GetParam();
  misread.multiply = [](const cpu::Product& product) { product.outputs[0][0] = 1; };
  EXPECT_FALSE(cpu::multiplies_correctly(misread));

  // AMX takes only products of many rows.
  misread.multiply = [](const cpu::Product& product) {
    GetParam()->multiply(product);
    if (product.num_rows() > 16) product.outputs[16][0] += 1;
  };
  EXPECT_FALSE(cpu::multiplies_correctly(misread));
}

TEST_P(HostKernels, Sampling) {
  const SamplingKernels& kernels = GetParam()->sampling;
  Random random(2026);
  for (const int size : {1, 15, 16, 300, 1001}) {
    const std::vector<float> logits = random.floats(size, 9, -50);
    const float largest = kernels.largest(logits.data(), size);
    ASSERT_EQ(largest, std::ranges::max(logits));
    std::vector<float> weights(size);
    const double total = kernels.exponentiate(logits.data(), largest, 0.5F, size, weights.data());
    EXPECT_NEAR(total, std::accumulate(weights.begin(), weights.end(), 0.0), 1e-6 * total);
    for (int i = 0; i < size; ++i) ASSERT_FLOAT_EQ(weights[i], std::exp((logits[i] - largest) * 0.5F));
    const float floor = weights[size / 2];
    const float heavy = kernels.sum_from(weights.data(), floor, size);
    std::erase_if(weights, [floor](float weight) { return weight < floor; });
    EXPECT_NEAR(heavy, std::accumulate(weights.begin(), weights.end(), 0.0), 1e-6 * total);
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, HostKernels, ::testing::ValuesIn(all_kernels()),
                         [](const auto& info) { return test_name_of(info.param); });

}  // namespace
}  // namespace moraine::testing
