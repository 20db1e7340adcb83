#include "api/reply.h"

#include "base/json.h"
#include "base/log.h"

namespace moraine {

Failure failure_of(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const RequestError*>(&exception)) return error->failure();
  if (dynamic_cast<const Error*>(&exception) != nullptr) return {.message = exception.what()};
  log_error("a request failed: {}", exception.what());
  return {.status = 500, .message = fmt::format("internal error: {}", exception.what())};
}

Reply error_reply(const Failure& failure) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  const Json error = {{"message", failure.message},
                      {"type", failure.status < 500 ? "invalid_request_error" : "server_error"},
                      {"param", or_null(failure.param)},
                      {"code", or_null(failure.code)}};
  return {failure.status, to_text({{"error", error}})};
}

}  // namespace moraine
