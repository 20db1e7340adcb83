#pragma once

#include "checkpoint/config.h"
#include "graph/builder.h"

namespace moraine {

inline constexpr double kUsualRopeBase = 10'000;

// The rotary embedding that a config of transformers 4 or 5 asks for. `default_base` is the family's.
op::RopeAngles rope_angles(const Config& config, int head_dim, double default_base = kUsualRopeBase);

// The same for a family that rotates only the first part of each head.
op::RopeAngles partial_rope_angles(const Config& config, int head_dim, double default_part,
                                   double default_base = kUsualRopeBase);

// For a family with several ropes: a config that has just this one, for the functions here.
Config with_rope(const Config& config, const Json& parameters);

// Gives the frequencies in turn to time, row and column, as interleaved M-RoPE does. `default_sections` says
// how many each gets.
op::RopeAngles on_three_axes(op::RopeAngles angles, const Config& config,
                             const std::vector<int>& default_sections);

// Puts the angles of a step's tokens into a graph.
Value add_angles(GraphBuilder& graph, op::RopeAngles angles);

// The input that has each token's time, row and column.
InputId mrope_positions(GraphBuilder& graph);

// The rope base of a vision encoder, from its own config.
float axial_rope_base(const Config& config);

// What DeepSeek's attention multiplies its scores by, to go with its rope scaling.
double yarn_score_factor(const Config& config);

// Throws an Error if a config stretches the rope beside its text_config, where that would have no effect.
void refuse_outer_rope(const Config& config, const Config& text);

// The longest sequence that the model is meant for, with its rope scaling.
int max_positions(const Config& config);

}  // namespace moraine
