#pragma once

namespace moraine {

// Whether the byte goes on with a character, and does not start one.
constexpr bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace moraine
