#pragma once

#include <optional>
#include <string>

#include "server/http.h"
#include "server/request_record.h"

// A request on its way from the router to a model's process. It has none of the client's headers, so no key
// reaches a model, and no client can write what a model believes.
namespace moraine {

// Up to its body. `tenant` is as find_tenant() gives it.
std::string forwarded_head(const HttpRequest& request, const Provenance& provenance,
                           const std::optional<std::string>& tenant, size_t num_body_bytes);

std::optional<std::string> forwarded_tenant(const HttpRequest& request);
Provenance forwarded_provenance(const HttpRequest& request);

}  // namespace moraine
