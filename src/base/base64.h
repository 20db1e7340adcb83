#pragma once

#include <optional>
#include <string>
#include <string_view>

// In the standard alphabet, with padding.
namespace moraine {

std::string to_base64(std::string_view bytes);

std::optional<std::string> from_base64(std::string_view text);

}  // namespace moraine
