#include "checkpoint/overrides.h"

#include <fmt/core.h>

#include "base/json.h"

namespace moraine {
namespace {

enum class Objects { replace, merge };

bool names_rope(std::string_view key) { return key == "rope_scaling" || key == "rope_parameters"; }

bool has_object(const Json& config, const std::string& key) {
  return config.contains(key) && config[key].is_object();
}

// transformers 4 keeps some of these beside a rope's scaling, and transformers 5 among it. They outlast a new
// scaling either way.
bool is_apart_from_scaling(std::string_view key) {
  return key == "rope_theta" || key == "partial_rotary_factor" || key.starts_with("mrope_");
}

// A rope has two names, and an override under either must win over the file under both.
void override_rope(Json& config, const Json& given, Objects objects) {
  Json rope = Json::object();
  for (const char* name : {"rope_parameters", "rope_scaling"}) {
    const Json stored = has_object(config, name) ? config[name] : Json::object();
    for (const auto& [key, value] : stored.items()) {
      if ((objects == Objects::merge && !given.is_null()) || is_apart_from_scaling(key)) rope[key] = value;
    }
    config.erase(name);
  }
  if (given.contains("type") || given.contains("rope_type")) {
    for (const char* key : {"type", "rope_type"}) rope.erase(key);
  }
  if (!given.is_null()) rope.update(given, /*merge_objects=*/true);
  config["rope_parameters"] = std::move(rope);
}

void override_key(Json& config, const std::string& key, const Json& value, Objects objects) {
  const bool is_inner_config = key == "text_config" || key == "vision_config" || key == "audio_config";
  if (names_rope(key) && (value.is_object() || value.is_null())) {
    override_rope(config, value, objects);
  } else if (value.is_object() && has_object(config, key) && (objects == Objects::merge || is_inner_config)) {
    for (const auto& [inner, setting] : value.items()) {
      override_key(config[key], inner, setting, Objects::merge);
    }
  } else {
    config[key] = value;
    for (const char* name : {"rope_parameters", "rope_scaling"}) {
      if (is_apart_from_scaling(key) && has_object(config, name)) config[name][key] = value;
    }
  }
}

// In a model with images, a setting of the language model has an effect only in text_config.
bool belongs_to_text_config(const Json& config, const std::string& key) {
  return has_object(config, "text_config") &&
         (names_rope(key) || is_apart_from_scaling(key) ||
          (config["text_config"].contains(key) && key != "model_type" && key != "architectures"));
}

}  // namespace

void override_config(Checkpoint& checkpoint, const std::string& overrides) {
  if (overrides.empty()) return;
  const Config given = Config::parse(overrides, "--hf-overrides");
  Json config = checkpoint.config.json();
  for (const auto& [key, value] : given.json().items()) {
    const bool is_for_text = belongs_to_text_config(config, key);
    if (is_for_text) override_key(config["text_config"], key, value, Objects::replace);
    if (!is_for_text || config.contains(key)) override_key(config, key, value, Objects::replace);
  }
  checkpoint.config =
      Config::parse(to_text(config), fmt::format("the config of {} with --hf-overrides", checkpoint.name));
  checkpoint.overrides = overrides;
  add_eos_tokens(checkpoint);
}

void override_sampling(GenerationDefaults& defaults, const Config& overrides) {
  const GenerationDefaults given = read_generation_defaults(overrides);
  const auto take = [&](const char* key, auto member) {
    if (overrides.json().contains(key)) defaults.*member = given.*member;
  };
  take("temperature", &GenerationDefaults::temperature);
  take("top_p", &GenerationDefaults::top_p);
  take("top_k", &GenerationDefaults::top_k);
  take("min_p", &GenerationDefaults::min_p);
  take("repetition_penalty", &GenerationDefaults::repetition_penalty);
  take("max_new_tokens", &GenerationDefaults::max_new_tokens);
}

}  // namespace moraine
