#pragma once

#include <gmock/gmock.h>

#include "base/error.h"

namespace moraine::testing {

// A text that holds all the parts.
template <typename... Parts>
auto says(const Parts&... parts) {
  return ::testing::AllOf(::testing::HasSubstr(parts)...);
}

// EXPECT_THAT([&] { load(); }, fails_with("config.json", "truncated"));
template <typename... Parts>
auto fails_with(const Parts&... parts) {
  return ::testing::ThrowsMessage<Error>(says(parts...));
}

}  // namespace moraine::testing
