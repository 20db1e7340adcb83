#include "api/reply.h"

#include "base/json.h"
#include "base/log.h"

namespace moraine {
namespace {

Json openai_error(const Failure& failure) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return {{"error",
           {{"message", failure.message},
            {"type", failure.status < 500 ? "invalid_request_error" : "server_error"},
            {"param", or_null(failure.param)},
            {"code", or_null(failure.code)}}}};
}

const char* anthropic_error_type(int status) {
  switch (status) {
    case 401: return "authentication_error";
    case 403: return "permission_error";
    case 404: return "not_found_error";
    case 413: return "request_too_large";
    case 429: return "rate_limit_error";
    case 503: return "overloaded_error";
    default: return status < 500 ? "invalid_request_error" : "api_error";
  }
}

Json anthropic_error(const Failure& failure) {
  // By these words Claude Code knows that it must shorten the conversation.
  const char* clue = failure.code == "context_length_exceeded" ? "prompt is too long: " : "";
  return {{"type", "error"},
          {"error", {{"type", anthropic_error_type(failure.status)}, {"message", clue + failure.message}}}};
}

}  // namespace

Reply json_reply(const Json& body) { return {.body = to_text(body)}; }

Failure failure_of(const std::exception& exception) {
  if (const auto* error = dynamic_cast<const RequestError*>(&exception)) return error->failure();
  if (dynamic_cast<const Error*>(&exception) != nullptr) return {.message = exception.what()};
  log_error("a request failed: {}", exception.what());
  return {.status = 500, .message = fmt::format("internal error: {}", exception.what())};
}

Reply error_reply(const Failure& failure, std::string_view path) {
  const bool is_anthropic = path.starts_with("/v1/messages");
  return {failure.status, to_text(is_anthropic ? anthropic_error(failure) : openai_error(failure))};
}

}  // namespace moraine
