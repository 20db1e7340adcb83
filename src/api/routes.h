#pragma once

#include <optional>
#include <string_view>

#include "api/route_context.h"
#include "api/served_model.h"

namespace moraine {

// Reads a request to any route of the API. `target` is a path, and perhaps a query. Throws an Error for a bad
// one. A tenant finds only the responses that it has stored.
Outcome route(ServedModel& model, std::string_view method, std::string_view target, std::string_view body,
              FetchPolicy fetching = FetchPolicy::fetch, std::string_view tenant = {});

// The route that `path` belongs to, with a name in braces for a part that varies.
std::optional<std::string_view> route_pattern(std::string_view path);

// What route() refuses without a loaded model: the 404 or 405 of a route, and the 400 of a model that cannot
// answer it. They throw a RequestError.
void require_route(std::string_view method, std::string_view path);
void require_ability(std::string_view name, const ModelCapabilities& model, std::string_view method,
                     std::string_view path);

// Whether a model was made for the route of `path`. Any is for one that runs no model, or is unknown.
bool suits_route(const ModelCapabilities& model, std::string_view path);

// The 405 of a route that only takes `allowed`.
Failure wrong_method(std::string_view path, std::string_view allowed);

Failure body_too_large();

}  // namespace moraine
