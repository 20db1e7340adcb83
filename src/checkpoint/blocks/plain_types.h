#pragma once

#include "checkpoint/blocks/coding.h"

// GGUF's block types in which each weight has a code of its own. Their names are ggml's.
namespace moraine::blocks {

extern const BlockType q4_0, q4_1, q5_0, q5_1, q8_0;
extern const BlockType q2_k, q3_k, q4_k, q5_k, q6_k;
extern const BlockType iq4_nl, iq4_xs, mxfp4, nvfp4;

}  // namespace moraine::blocks
