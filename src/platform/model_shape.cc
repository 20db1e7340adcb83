#include "platform/model_shape.h"

#include <algorithm>
#include <initializer_list>

#include "base/json.h"

namespace moraine {
namespace {

using Keys = std::initializer_list<const char*>;

bool has_object(const Config& config, const std::string& key) {
  return config.has(key) && config.json().at(key).is_object();
}

// The first of `keys` that holds `least` or more. A family may mean something else by another's key, so a
// value of another type is passed over.
int first_size(const Config& config, Keys keys, int least = 1) {
  for (const char* key : keys) {
    if (config.has(key) && config.json().at(key).is_number() && config.get<double>(key) >= least) {
      return config.size(key);
    }
  }
  return 0;
}

int count_layers(const Config& config) {
  if (const int layers = first_size(config, {"num_hidden_layers", "n_layers", "num_layers"})) return layers;
  int most = 0;
  for (const Config& part : config.objects()) most = std::max(most, count_layers(part));
  return most;
}

// Dense Gemma 4 and Doge keep an expert count beside a switch that turns it off.
bool experts_are_off(const Config& text) {
  const auto is_false = [&](const char* key) { return text.has(key) && text.json().at(key) == false; };
  return is_false("enable_moe_block") || is_false("is_moe");
}

}  // namespace

Config text_config(const Config& config) {
  for (const char* key : {"text_config", "llm_config", "language_config", "thinker_config"}) {
    if (has_object(config, key)) return text_config(config.get<Config>(key));
  }
  return config;
}

ModelShape guess_model_shape(const Config& config) {
  const Config text = text_config(config);
  ModelShape shape{.num_layers = count_layers(config),
                   .num_mtp_layers = first_size(text, {"num_nextn_predict_layers", "mtp_num_hidden_layers"}),
                   .hidden_size = first_size(text, {"hidden_size", "d_model"})};
  const Config ffn = has_object(text, "ffn_config") ? text.get<Config>("ffn_config") : text;  // DBRX
  const int experts =
      first_size(ffn, {"num_experts", "n_routed_experts", "num_local_experts", "moe_num_experts"}, 2);
  if (experts > 0 && !experts_are_off(text)) {
    shape.num_experts = experts;
    shape.top_k = first_size(ffn, {"num_experts_per_tok", "top_k_experts", "moe_top_k", "moe_k"});
  }
  return shape;
}

}  // namespace moraine
