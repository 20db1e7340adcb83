#pragma once

#include "checkpoint/blocks/coding.h"

// GGUF's block types that are denser than any plain coding, and so stay as stored. Their names are ggml's.
namespace moraine::blocks {

extern const BlockType iq1_s, iq1_m, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s;  // points of a grid
extern const BlockType tq1_0, tq2_0, q1_0, q2_0;

}  // namespace moraine::blocks
