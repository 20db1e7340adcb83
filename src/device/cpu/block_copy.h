#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>

namespace moraine::cpu {

// Copies between what a cache holds and the next bytes of a block as Program::export_block() has it. Const
// bytes are imported, and others exported. Returns the bytes after them.
template <typename Byte>
Byte* copy_held(void* held, size_t size, Byte* next) {
  if constexpr (std::is_const_v<Byte>) {
    std::memcpy(held, next, size);
  } else {
    std::memcpy(next, held, size);
  }
  return next + size;
}

}  // namespace moraine::cpu
