#include "layers/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/log.h"

namespace moraine {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// transformers 4 calls it rope_scaling and keeps the base outside; where both are written, that one wins.
Config rope_parameters(const Config& config) {
  const std::optional<Config> scaling = config.find<Config>("rope_scaling");
  if (scaling && !scaling->keys().empty()) return *scaling;
  return config.get("rope_parameters", Config::parse("{}", "config.json"));
}

std::string rope_type(const Config& rope) {
  return rope.get("rope_type", rope.get<std::string>("type", "default"));
}

double positive(const Config& config, std::string_view key) {
  const auto value = config.get<double>(key);
  if (value <= 0) config.reject(key, fmt::format("is {}, but must be above 0", value));
  return value;
}

double rope_base(const Config& config, const Config& rope, double default_base) {
  const Config unused = config.get("rope_parameters", rope);
  for (const Config* place : {&rope, &config, &unused}) {
    if (place->has("rope_theta")) return positive(*place, "rope_theta");
  }
  log_warning("config.json has no rope_theta; using {}, as transformers does", default_base);
  return default_base;
}

int trained_positions(const Config& config, const Config& rope) {
  constexpr std::string_view kKey = "original_max_position_embeddings";
  return config.size(kKey, rope.size(kKey, config.size("max_position_embeddings")));
}

double yarn_factor(const Config& config, const Config& rope) {
  if (rope.has("factor")) return positive(rope, "factor");
  return static_cast<double>(config.size("max_position_embeddings")) / trained_positions(config, rope);
}

// `kept` runs from 0, slowed by the whole factor, to 1, as trained.
float slowed(float frequency, double factor, double kept) {
  kept = std::clamp(kept, 0.0, 1.0);
  return static_cast<float>(frequency * (kept + (1 - kept) / factor));
}

double yarn_amplitude(double factor, double weight) {
  return factor <= 1 ? 1 : 1 + 0.1 * weight * std::log(factor);
}

void apply_llama3(const Config& config, const Config& rope, op::RopeAngles& angles) {
  const double low = positive(rope, "low_freq_factor");
  const double high = positive(rope, "high_freq_factor");
  for (float& frequency : angles.frequencies) {
    const double turns = trained_positions(config, rope) * double{frequency} / kTurn;
    frequency = slowed(frequency, positive(rope, "factor"), (turns - low) / (high - low));
  }
}

void apply_yarn(const Config& config, const Config& rope, double base, op::RopeAngles& angles) {
  const double factor = yarn_factor(config, rope);
  const auto half = static_cast<double>(angles.frequencies.size());
  const auto index_that_turns = [&](std::string_view key, double default_turns) {
    const double turns = rope.get(key, 0.0) == 0 ? default_turns : positive(rope, key);
    return half * std::log(trained_positions(config, rope) / (turns * kTurn)) / std::log(base);
  };
  const bool truncate = rope.get("truncate", !rope.is_null("truncate"));
  const double fast = index_that_turns("beta_fast", 32);
  const double slow = index_that_turns("beta_slow", 1);
  const double first = std::max(truncate ? std::floor(fast) : fast, 0.0);
  const double last = std::min(truncate ? std::ceil(slow) : slow, 2 * half - 1);
  for (size_t i = 0; i < angles.frequencies.size(); ++i) {
    const double ramp = (static_cast<double>(i) - first) / (last == first ? 0.001 : last - first);
    angles.frequencies[i] = slowed(angles.frequencies[i], factor, 1 - ramp);
  }

  const auto amplitude = [factor](double weight) { return yarn_amplitude(factor, weight); };
  const double weight = rope.get("mscale", 0.0);
  const double all_dim_weight = rope.get("mscale_all_dim", 0.0);
  const bool has_both = weight != 0 && all_dim_weight != 0;
  angles.amplitude =
      rope.get("attention_factor", has_both ? amplitude(weight) / amplitude(all_dim_weight) : amplitude(1));
}

op::RopeAngles angles_for(const Config& config, int rotary_dim, double default_base) {
  const Config rope = rope_parameters(config);
  if (rope.has("full_attention")) {
    rope.reject("full_attention", "gives a rope for each kind of layer, which is not supported");
  }

  // In floats, as transformers has them: at a late position the last bit of a frequency shows.
  const double base = rope_base(config, rope, default_base);
  op::RopeAngles angles;
  for (int i = 0; i < rotary_dim; i += 2) {
    angles.frequencies.push_back(1 / std::pow(static_cast<float>(base), static_cast<float>(i) / rotary_dim));
  }

  const std::string type = rope_type(rope);
  if (type == "linear") {
    for (float& frequency : angles.frequencies) frequency = slowed(frequency, positive(rope, "factor"), 0);
  } else if (type == "llama3") {
    apply_llama3(config, rope, angles);
  } else if (type == "yarn") {
    apply_yarn(config, rope, base, angles);
  } else if (type != "default") {
    rope.reject(
        rope.has("rope_type") ? "rope_type" : "type",
        fmt::format("is \"{}\"; the rope types that moraine knows are default, linear, llama3 and yarn",
                    type));
  }
  return angles;
}

}  // namespace

op::RopeAngles rope_angles(const Config& config, int head_dim, double default_base) {
  const Config rope = rope_parameters(config);
  for (const Config* place : {&rope, &config}) {
    if (place->get("partial_rotary_factor", 1.0) != 1) {
      place->reject("partial_rotary_factor", "must be 1 in this family");
    }
  }
  if (head_dim % 2 != 0) {
    config.reject("head_dim", fmt::format("comes to {}, but rotary positions need an even size", head_dim));
  }
  return angles_for(config, head_dim, default_base);
}

op::RopeAngles partial_rope_angles(const Config& config, int head_dim, double default_part) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  const Config rope = rope_parameters(config);
  const Config& place = rope.has(kKey) ? rope : config;
  const double part = place.get(kKey, default_part);
  const int rotary_dim = part > 0 && part <= 1 ? static_cast<int>(head_dim * part) : 0;
  if (rotary_dim == 0 || round_up(rotary_dim, 2) > head_dim) {
    place.reject(kKey,
                 fmt::format("is {}, which makes no pairs to rotate within a head of {}", part, head_dim));
  }
  return angles_for(config, rotary_dim, kUsualRopeBase);
}

op::RopeAngles on_three_axes(op::RopeAngles angles, const Config& config,
                             const std::vector<int>& default_sections) {
  const Config rope = rope_parameters(config);
  const std::vector<int> sections = rope.get("mrope_section", default_sections);
  if (sections.size() != 3 || std::ranges::min(sections) < 0) {
    rope.reject("mrope_section", "must be three counts, for time, rows and columns");
  }
  for (int i = 0; i < std::ssize(angles.frequencies); ++i) {
    angles.axes.push_back(i / 3 < sections[i % 3] ? i % 3 : 0);
  }
  return angles;
}

float axial_rope_base(const Config& config) {
  const Config rope = rope_parameters(config);
  if (const std::string type = rope_type(rope); type != "axial" && type != "default") {
    rope.reject("rope_type", fmt::format(R"(is "{}", but an encoder has only "axial")", type));
  }
  return static_cast<float>(rope.has("rope_theta") ? positive(rope, "rope_theta") : kUsualRopeBase);
}

double yarn_score_factor(const Config& config) {
  const Config rope = rope_parameters(config);
  if (rope_type(rope) == "default") return 1;
  return std::pow(yarn_amplitude(yarn_factor(config, rope), rope.get("mscale_all_dim", 0.0)), 2);
}

int max_positions(const Config& config) {
  const Config rope = rope_parameters(config);
  const double stated = config.size("max_position_embeddings");
  double scaled = stated;
  if (rope_type(rope) == "linear") scaled = stated * positive(rope, "factor");
  if (rope_type(rope) == "yarn") scaled = trained_positions(config, rope) * yarn_factor(config, rope);
  constexpr double kLastExactFloat = 1 << 24;
  return static_cast<int>(std::clamp(scaled, stated, kLastExactFloat));
}

}  // namespace moraine
