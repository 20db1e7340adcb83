#pragma once

#include <exception>
#include <string>
#include <string_view>
#include <utility>

#include "base/error.h"
#include "base/json_fwd.h"

namespace moraine {

// A whole answer to a request.
struct Reply {
  int status = 200;
  std::string body;  // JSON
};

Reply json_reply(const Json& body);

// Why a request failed, in terms that each protocol puts in its own form.
struct Failure {
  int status = 400;
  std::string message;
  std::string param;  // the field at fault, if there is one
  std::string code;   // a word that clients act on, such as "model_not_found"
};

class RequestError : public Error {
 public:
  explicit RequestError(Failure failure) : Error("{}", failure.message), failure_(std::move(failure)) {}

  const Failure& failure() const { return failure_; }

 private:
  Failure failure_;
};

// An Error is the fault of the request. Any other exception is ours, and is logged.
Failure failure_of(const std::exception& exception);

// In the form that clients of the route expect: Anthropic's under /v1/messages, and OpenAI's anywhere else.
Reply error_reply(const Failure& failure, std::string_view path = {});

}  // namespace moraine
