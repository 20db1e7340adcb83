#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

namespace moraine {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("moraine", std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    made.set_pattern("%T %^%l%$ %v");
    return made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  switch (level) {
    case LogLevel::info: return spdlog::level::info;
    case LogLevel::warning: return spdlog::level::warn;
    case LogLevel::error: break;
  }
  return spdlog::level::err;
}

}  // namespace

void log_errors_only() { logger().set_level(spdlog::level::err); }

void log_line(LogLevel level, std::string_view message) { logger().log(to_spdlog(level), message); }

}  // namespace moraine
