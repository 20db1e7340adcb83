#pragma once

#include <cstdio>
#include <string_view>

#include "base/error.h"

namespace moraine::cli {

// Writes and flushes, so that a full disk or a closed pipe is an Error there and then.
inline void print(std::string_view text, std::FILE* file = stdout) {
  if (std::fwrite(text.data(), 1, text.size(), file) != text.size() || std::fflush(file) != 0) {
    throw Error("cannot write to {}: {}", file == stdout ? "stdout" : "stderr", errno_text());
  }
}

}  // namespace moraine::cli
