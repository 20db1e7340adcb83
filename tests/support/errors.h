#pragma once

#include <gmock/gmock.h>

#include "base/error.h"

namespace moraine::testing {

// EXPECT_THAT([&] { load(); }, fails_with("config.json", "truncated"));
template <typename... Parts>
auto fails_with(const Parts&... parts) {
  return ::testing::ThrowsMessage<Error>(::testing::AllOf(::testing::HasSubstr(parts)...));
}

}  // namespace moraine::testing
