#pragma once

#include <optional>
#include <string_view>

namespace moraine::cli {

// What to do instead, if `name` is a flag of llama.cpp's llama-server.
std::optional<std::string_view> llama_cpp_advice(std::string_view name);

}  // namespace moraine::cli
