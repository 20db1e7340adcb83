#pragma once

#include <span>

// A scale_type of i8: each scale of an output is a signed byte times one power of two, its unit. A device can
// then sum the whole output in integers. It goes with int4 weights in groups of 32, and per-token inputs.
namespace moraine {

// The least unit in which these scales fit bytes, and their output's sum fits 32 bits. That of a part of them
// is no larger, so a slice of a matrix keeps its scales. It is NaN if a scale is not finite.
float unit_of(std::span<const float> scales);

// Rounds the scales of one output to their unit.
void round_to_whole_units(std::span<float> scales);

}  // namespace moraine
