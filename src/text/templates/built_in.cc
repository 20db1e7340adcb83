#include "text/templates/built_in.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "text/model_type.h"

namespace moraine {
namespace {

// Each file is one raw string, so that embedding it takes no build step.
constexpr std::string_view kDeepseekV32Source =
#include "text/templates/dsml.jinja"
// and then
#include "text/templates/deepseek_v32.jinja"
    ;
constexpr std::string_view kDeepseekV4Source =
#include "text/templates/dsml.jinja"  // NOLINT(readability-duplicate-include)
// and then
#include "text/templates/deepseek_v4.jinja"
    ;
constexpr std::string_view kQwen4Source =
#include "text/templates/qwen4.jinja"
    ;

constexpr auto kBuiltInTemplates = std::to_array<BuiltInTemplate>({
    {"deepseek_v32", "DeepseekV32For", kDeepseekV32Source, "deepseek_v32"},
    {"deepseek_v4", "DeepseekV4For", kDeepseekV4Source, "deepseek_v4"},
    {"qwen4", "Qwen4", kQwen4Source, "qwen4",
     "chats get Qwen3.6's format, which has not been compared with Qwen4's own encoder"},
});

}  // namespace

const BuiltInTemplate* find_built_in_template(const Json& config) {
  const Json architectures = config.value("architectures", Json());
  const auto* found = std::ranges::find_if(kBuiltInTemplates, [&](const BuiltInTemplate& one) {
    return has_model_type(config, one.model_type) ||
           std::any_of(architectures.begin(), architectures.end(), [&](const Json& name) {
             return name.is_string() && name.get_ref<const std::string&>().starts_with(one.architecture);
           });
  });
  return found == kBuiltInTemplates.end() ? nullptr : found;
}

}  // namespace moraine
