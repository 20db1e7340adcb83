#include "api/model_cards.h"

#include <ctime>

#include "base/json.h"

namespace moraine {

Json model_cards(std::span<const std::string> names, const std::string& source,
                 const ModelCapabilities& model) {
  static const std::time_t created = std::time(nullptr);
  Json cards = Json::array();
  const auto add = [&](const std::string& name, const std::string& root, const Json& parent) {
    cards.push_back({{"id", name},
                     {"object", "model"},
                     {"created", created},
                     {"owned_by", "moraine"},
                     {"root", root},
                     {"parent", parent},
                     {"max_model_len", model.max_model_len},
                     {"generates", model.generates && !model.pooling}});
  };
  for (const std::string& name : names) add(name, source, nullptr);
  for (const LoraModule& adapter : model.lora_modules) add(adapter.name, adapter.path, names.front());
  return cards;
}

}  // namespace moraine
