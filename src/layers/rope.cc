#include "layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/json.h"
#include "base/log.h"
#include "layers/rope_settings.h"

namespace moraine {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

double rope_base(const RopeSettings& rope, double default_base) {
  if (rope.has("rope_theta")) return rope.positive("rope_theta");
  log_warning("config.json has no rope_theta; using {}, as transformers does", default_base);
  return default_base;
}

int trained_positions(const Config& config, const RopeSettings& rope) {
  constexpr std::string_view kKey = "original_max_position_embeddings";
  return config.size(kKey, rope.place_of(kKey).size(kKey, config.size("max_position_embeddings")));
}

double yarn_factor(const Config& config, const RopeSettings& rope) {
  if (rope.has("factor")) return rope.positive("factor");
  return static_cast<double>(config.size("max_position_embeddings")) / trained_positions(config, rope);
}

// `kept` runs from 0, slowed by the whole factor, to 1, as trained.
float slowed(float frequency, double factor, double kept) {
  return static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

double yarn_amplitude(double factor, double weight) {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
}

void apply_llama3(const Config& config, const RopeSettings& rope, op::RopeAngles& angles) {
  const double low = rope.positive("low_freq_factor");
  const double high = rope.positive("high_freq_factor");
  for (float& frequency : angles.frequencies) {
    const double turns = trained_positions(config, rope) * double{frequency} / kTurn;
    frequency =
        slowed(frequency, rope.positive("factor"), std::clamp((turns - low) / (high - low), 0.0, 1.0));
  }
}

// Only the fastest pairs turn, as they would in a rope over the whole head.
void apply_proportional(const RopeSettings& rope, op::RopeAngles& angles) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const double part = rope.get(kKey, 1.0);
  if (part < 0 || part > 1) rope.place_of(kKey).reject(kKey, fmt::format("is {}, but must be 0 to 1", part));
  const double factor = rope.has("factor") ? rope.positive("factor") : 1;
  const auto num_turning = static_cast<size_t>(part * static_cast<double>(angles.frequencies.size()));
  for (size_t i = 0; i < angles.frequencies.size(); ++i) {
    angles.frequencies[i] = i < num_turning ? slowed(angles.frequencies[i], factor, 0) : 0;
  }
}

// transformers states the amplitude outright. DeepSeek's code weighs it, and YaRN's and vLLM's multiply it.
double amplitude_of_yarn(const RopeSettings& rope, double factor) {
  double amplitude = rope.get("attn_factor", 1.0);
  if (rope.get("apply_yarn_scaling", true)) {
    amplitude *= yarn_amplitude(factor, rope.get("mscale", 1.0)) /
                 yarn_amplitude(factor, rope.get("mscale_all_dim", 0.0));
  }
  const double stated = rope.get("attention_factor", amplitude);
  if (rope.has("attn_factor") && std::abs(stated / amplitude - 1) > 1e-3) {
    rope.place_of("attn_factor")
        .reject("attn_factor",
                fmt::format(R"(makes an amplitude of {:.5}, and "attention_factor" one of {}; keep one)",
                            amplitude, stated));
  }
  return stated;
}

void apply_yarn(const Config& config, const RopeSettings& rope, double base, op::RopeAngles& angles) {
  const double factor = yarn_factor(config, rope);
  const auto half = static_cast<double>(angles.frequencies.size());
  const auto index_that_turns = [&](std::string_view key, double default_turns) {
    const double turns = rope.get(key, 0.0) == 0 ? default_turns : rope.positive(key);
    return half * std::log(trained_positions(config, rope) / (turns * kTurn)) / std::log(base);
  };
  const bool truncate = rope.get("truncate", !rope.place_of("truncate").is_null("truncate"));
  const double fast = index_that_turns("beta_fast", 32);
  const double slow = index_that_turns("beta_slow", 1);
  const double first = std::max(truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncate ? std::ceil(slow) : slow, 2 * half - 1);
  for (size_t i = 0; i < angles.frequencies.size(); ++i) {
    const double ramp = (static_cast<double>(i) - first) / (last == first ? 0.001 : last - first);
    const double kept = std::clamp(1 - ramp, 0.0, 1.0) * rope.get("extrapolation_factor", 1.0);
    angles.frequencies[i] = slowed(angles.frequencies[i], factor, kept);
  }
  angles.amplitude = amplitude_of_yarn(rope, factor);
}

// GGUF files have a divisor for each frequency in place of the settings that made it. A vast one stops a
// pair.
void apply_frequency_factors(const Config& place, op::RopeAngles& angles) {
  constexpr double kStops = 1e20;
  const Json& factors = place.json()["freq_factors"];
  const auto is_positive = [](const Json& factor) { return factor.is_number() && factor > 0; };
  if (!factors.is_array() || factors.size() != angles.frequencies.size() ||
      !std::all_of(factors.begin(), factors.end(), is_positive)) {
    place.reject("freq_factors", fmt::format("must be {} numbers above 0", angles.frequencies.size()));
  }
  for (size_t i = 0; i < factors.size(); ++i) {
    angles.frequencies[i] = factors[i] > kStops ? 0 : slowed(angles.frequencies[i], factors[i], 0);
  }
}

op::RopeAngles angles_for(const Config& config, const RopeSettings& rope, int rotary_dim,
                          double default_base) {
  // In floats, as transformers has them: at a late position the last bit of a frequency shows.
  const double base = rope_base(rope, default_base);
  op::RopeAngles angles;
  for (int i = 0; i < rotary_dim; i += 2) {
    angles.frequencies.push_back(1 / std::pow(static_cast<float>(base), static_cast<float>(i) / rotary_dim));
  }
  if (rope.has("freq_factors")) apply_frequency_factors(rope.place_of("freq_factors"), angles);
  if (rope.type() == "linear") {
    for (float& frequency : angles.frequencies) frequency = slowed(frequency, rope.positive("factor"), 0);
  }
  if (rope.type() == "proportional") apply_proportional(rope, angles);
  if (rope.type() == "llama3") apply_llama3(config, rope, angles);
  if (rope.type() == "yarn") apply_yarn(config, rope, base, angles);
  if (rope.type() == "axial") {
    rope.place_of("rope_type").reject("rope_type", "is \"axial\", which is for encoders");
  }
  return angles;
}

}  // namespace

op::RopeAngles rope_angles(const Config& config, int head_dim, double default_base) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const RopeSettings rope(config);
  for (const Config* place : {&rope.place_of(kKey), &config}) {
    if (rope.type() != "proportional" && place->get(kKey, 1.0) != 1) {
      place->reject(kKey, "must be 1 in this family");
    }
  }
  if (head_dim % 2 != 0) {
    config.reject("head_dim", fmt::format("comes to {}, but rotary positions need an even size", head_dim));
  }
  return angles_for(config, rope, head_dim, default_base);
}

op::RopeAngles partial_rope_angles(const Config& config, int head_dim, double default_part,
                                   double default_base) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const RopeSettings rope(config);
  if (rope.type() == "proportional") return rope_angles(config, head_dim, default_base);
  const double part = rope.get(kKey, default_part);
  const int rotary_dim = part > 0 && part <= 1 ? static_cast<int>(head_dim * part) : 0;
  if (rotary_dim == 0 || round_up(rotary_dim, 2) > head_dim) {
    rope.place_of(kKey).reject(
        kKey, fmt::format("is {}, which makes no pairs to rotate within a head of {}", part, head_dim));
  }
  return angles_for(config, rope, rotary_dim, default_base);
}

Config with_rope(const Config& config, const Json& parameters) {
  Json settings = {{"rope_parameters", parameters}};
  for (const char* key : {"max_position_embeddings", "rope_theta"}) {
    if (config.has(key) && !parameters.contains(key)) settings[key] = config.json()[key];
  }
  return config.with(std::move(settings));
}

op::RopeAngles on_three_axes(op::RopeAngles angles, const Config& config,
                             const std::vector<int>& default_sections) {
  const RopeSettings rope(config);
  if (!rope.get("mrope_interleaved", true)) {
    rope.place_of("mrope_interleaved").reject("mrope_interleaved", "must be true in this family");
  }
  const std::vector<int> sections = rope.get("mrope_section", default_sections);
  if (sections.size() != 3 || std::ranges::min(sections) < 0) {
    rope.place_of("mrope_section")
        .reject("mrope_section", "must be three counts, for time, rows and columns");
  }
  for (int i = 0; i < std::ssize(angles.frequencies); ++i) {
    angles.axes.push_back(i / 3 < sections[i % 3] ? i % 3 : 0);
  }
  return angles;
}

Value add_angles(GraphBuilder& graph, op::RopeAngles angles) {
  if (!angles.axes.empty()) angles.positions = mrope_positions(graph);
  return graph.apply(std::move(angles));
}

InputId mrope_positions(GraphBuilder& graph) {
  return graph.declare_input({ports::kMropePositions, 3, DType::i32, /*is_optional=*/true});
}

float axial_rope_base(const Config& config) {
  const RopeSettings rope(config);
  if (rope.type() != "axial" && rope.type() != "default") {
    rope.place_of("rope_type")
        .reject("rope_type", fmt::format(R"(is "{}", but an encoder has only "axial")", rope.type()));
  }
  return static_cast<float>(rope.has("rope_theta") ? rope.positive("rope_theta") : kUsualRopeBase);
}

double yarn_score_factor(const Config& config) {
  const RopeSettings rope(config);
  if (rope.type() != "yarn") return 1;
  return std::pow(yarn_amplitude(yarn_factor(config, rope), rope.get("mscale_all_dim", 0.0)), 2);
}

void refuse_outer_rope(const Config& config, const Config& text) {
  if (!config.has("text_config")) return;
  const RopeSettings outer(config);
  if (outer.type() == "default") return;
  const RopeSettings inner(text);
  if (outer.type() == inner.type() && outer.get("factor", 1.0) == inner.get("factor", 1.0)) return;
  config.reject(config.has("rope_scaling") ? "rope_scaling" : "rope_parameters",
                "has no effect there; move its keys into text_config.rope_parameters");
}

int max_positions(const Config& config) {
  const RopeSettings rope(config);
  const double stated = config.size("max_position_embeddings");
  // Qwen2.5-1M goes further only with another kind of attention, which begins after its first chunk.
  if (const auto chunks = config.find<Config>("dual_chunk_attention_config")) {
    return std::min<int>(stated, chunks->size("chunk_size"));
  }
  double scaled = stated;
  if (rope.type() == "linear") scaled = stated * rope.positive("factor");
  if (rope.type() == "yarn") scaled = trained_positions(config, rope) * yarn_factor(config, rope);
  constexpr double kLastExactFloat = 1 << 24;
  return static_cast<int>(std::clamp(scaled, stated, kLastExactFloat));
}

}  // namespace moraine
