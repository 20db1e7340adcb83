#pragma once

#include <cstdint>
#include <string>

#include "checkpoint/blocks/coding.h"

namespace moraine {

// By the number that ggml gives the type. Null for floats, integers and what is not known.
const BlockType* find_block_type(uint32_t ggml_type);

// Whose type that is and the way out, for a number that cannot be read. It goes after "the tensor X has".
std::string describe_unknown_type(uint32_t ggml_type);

}  // namespace moraine
