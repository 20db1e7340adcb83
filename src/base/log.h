#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace moraine {

enum class LogLevel { info, warning, error };

// One line on stderr. spdlog stays out of this header, which nearly every file includes.
void log_line(LogLevel level, std::string_view message);

void log_errors_only();

template <typename... Args>
void log_info(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::info, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_warning(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::warning, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void log_error(fmt::format_string<Args...> format, Args&&... args) {
  log_line(LogLevel::error, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace moraine
