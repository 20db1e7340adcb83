#include "text/model_type.h"

#include <string>

#include "base/json.h"

namespace moraine {

bool has_model_type(const Json& config, std::string_view type) {
  const auto named = config.find("model_type");
  return named != config.end() && named->is_string() &&
         (named->get<std::string>() + "_").starts_with(std::string(type) + "_");
}

}  // namespace moraine
