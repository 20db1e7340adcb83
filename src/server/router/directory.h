#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "api/reply.h"
#include "api/responses/store.h"
#include "server/http.h"
#include "server/router/model_pool.h"

// Which of several models a request is for. It has passed require_route().
namespace moraine {

// The answer on /v1/models and below it, and nothing on any other route.
std::optional<Reply> describe_models(const ModelPool& pool, const HttpRequest& request);

// The name in its "model", or else that of the stored response which it continues. Empty if it has neither.
// This takes time in proportion to the body, and throws an Error if that is no JSON object.
std::string named_model(const HttpRequest& request, std::string_view body, responses::ResponseStore& store,
                        std::string_view tenant);

// Without a name, it is the first that is made for the route. Throws a RequestError for an unknown one.
int choose_model(const ModelPool& pool, const HttpRequest& request, std::string_view name);

}  // namespace moraine
