#pragma once

#include <optional>
#include <string_view>
#include <variant>

#include "api/job.h"
#include "api/reply.h"
#include "api/served_model.h"

namespace moraine {

// Images may wait for a download, so a thread that others need leaves a request with any to another.
enum class ImagePolicy { read, defer };
struct Deferred {};

using Outcome = std::variant<Reply, Job, Deferred>;

// Reads a request to any route of the API. Throws an Error for a bad one.
Outcome route(ServedModel& model, std::string_view method, std::string_view path, std::string_view body,
              ImagePolicy images = ImagePolicy::read);

// The route that `path` belongs to, with a name in braces for a part that varies.
std::optional<std::string_view> route_pattern(std::string_view path);

// The 405 of a route that only takes `allowed`.
Failure wrong_method(std::string_view path, std::string_view allowed);

Failure body_too_large();

}  // namespace moraine
