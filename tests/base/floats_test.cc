#include "base/floats.h"

#include <gtest/gtest.h>

#include <cmath>

namespace moraine::testing {
namespace {

TEST(Floats, BFloat16RoundsTiesToEvenAndKeepsNaN) {
  EXPECT_EQ(static_cast<float>(BFloat16(1 + 0x1p-8F)), 1.0F);
  EXPECT_EQ(static_cast<float>(BFloat16(1 + 0x3p-8F)), 1 + 0x1p-6F);
  EXPECT_EQ(static_cast<float>(BFloat16(1 + 0x1.01p-8F)), 1 + 0x1p-7F);
  EXPECT_TRUE(std::isnan(static_cast<float>(BFloat16(std::bit_cast<float>(0x7f800001)))));
}

TEST(Floats, Float8IsE4M3WithoutInfinities) {
  EXPECT_EQ(static_cast<float>(Float8{0x7e}), 448.0F);
  EXPECT_EQ(static_cast<float>(Float8{0xb8}), -1.0F);
  EXPECT_EQ(static_cast<float>(Float8{0x01}), 0x1p-9F);
  EXPECT_TRUE(std::isnan(static_cast<float>(Float8{0xff})));
}

}  // namespace
}  // namespace moraine::testing
