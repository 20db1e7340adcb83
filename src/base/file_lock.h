#pragma once

#include <sys/file.h>

#include <cerrno>
#include <filesystem>

#include "base/error.h"

namespace moraine {

// Keeps other runs from writing `path` for as long as `descriptor` is open, or throws if one is at it
// already. A file system without locks stops nobody.
inline void lock_for_writing(int descriptor, const std::filesystem::path& path) {
  if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error("another run is writing {}; wait for it, or write somewhere else", path.string());
  }
}

}  // namespace moraine
