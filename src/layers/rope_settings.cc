#include "layers/rope_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

namespace moraine {
namespace {

using RopeKeys = std::vector<std::string_view>;

const std::map<std::string_view, RopeKeys>& keys_by_rope_type() {
  static const std::map<std::string_view, RopeKeys> keys = {
      {"axial", {}},
      {"default", {}},
      {"linear", {"factor"}},
      {"llama3", {"factor", "low_freq_factor", "high_freq_factor"}},
      {"proportional", {"factor"}},
      // "finetuned" only matters to a YaRN whose factor follows the length.
      {"yarn",
       {"factor", "beta_fast", "beta_slow", "truncate", "extrapolation_factor", "attention_factor",
        "attn_factor", "apply_yarn_scaling", "mscale", "mscale_all_dim", "finetuned"}},
  };
  return keys;
}

const RopeKeys& keys_of_any_rope() {
  static const RopeKeys keys = {"rope_type",
                                "type",
                                "rope_theta",
                                "partial_rotary_factor",
                                "freq_factors",
                                "mrope_section",
                                "mrope_interleaved",
                                "max_position_embeddings",
                                "original_max_position_embeddings"};
  return keys;
}

}  // namespace

RopeSettings::RopeSettings(const Config& config) : config_(config) {
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    if (const auto place = config.find<Config>(key); place && !place->keys().empty()) {
      places_.push_back(*place);
    }
  }
  for (const Config& place : places_ | std::views::reverse) {
    const char* key = place.has("rope_type") ? "rope_type" : "type";
    type_ = place.get(key, type_);
    if (place.get("type", type_) != type_ && place.get<std::string>("type") != "mrope") {
      place.reject("type", fmt::format(R"(disagrees with "rope_type", which is "{}"; keep one)", type_));
    }
    if (!keys_by_rope_type().contains(type_)) {
      place.reject(
          key,
          fmt::format(
              R"(is "{}"; the rope types that moraine knows are default, linear, llama3, proportional and yarn)",
              type_));
    }
  }
  for (const Config& place : places_) refuse_unused_keys(place);
}

void RopeSettings::refuse_unused_keys(const Config& place) const {
  for (const std::string& key : place.keys()) {
    if (std::ranges::count(keys_of_any_rope(), key) + std::ranges::count(keys_by_rope_type().at(type_), key) >
        0) {
      continue;
    }
    if (key == "factor" && place.get<double>(key) == 1) continue;
    if (key.ends_with("_attention")) {
      place.reject(key, "gives a rope for each kind of layer, which this family does not have");
    }
    place.reject(key,
                 fmt::format(R"(has no meaning here in a rope of the type "{}", and passing over it could )"
                             "change the results; correct the type, or remove the key",
                             type_));
  }
}

const Config& RopeSettings::place_of(std::string_view key) const {
  if (places_.empty()) return config_;
  if (places_.front().has(key)) return places_.front();
  if ((key == "rope_theta" || key == "partial_rotary_factor") && config_.has(key)) return config_;
  return places_.back().has(key) ? places_.back() : places_.front();
}

double RopeSettings::positive(std::string_view key) const {
  const auto value = place_of(key).get<double>(key);
  if (value <= 0) place_of(key).reject(key, fmt::format("is {}, but must be above 0", value));
  return value;
}

}  // namespace moraine
