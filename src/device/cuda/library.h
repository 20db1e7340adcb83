#pragma once

#include <string>

namespace moraine::cuda {

// A function of a shared library, which is loaded now and for good. Linking cuBLASLt or NCCL instead would
// stop the binary from starting where they are missing. Throws an Error that names what is.
void* find_function(const std::string& library, const char* name);

}  // namespace moraine::cuda

// With the type that the library's header declares.
#define MORAINE_FUNCTION(library, name) reinterpret_cast<decltype(&(name))>(find_function(library, #name))
