#pragma once

#include <cstdint>

namespace moraine {

using Token = int32_t;

}  // namespace moraine
