#pragma once

#include <string_view>
#include <variant>

#include "api/job.h"
#include "api/reply.h"

namespace moraine {

// Images and a producer's blocks come over the network, so a thread that others need leaves a request with
// any to another.
enum class FetchPolicy { fetch, defer };
struct Deferred {};

// What a route knows of a request, beside its fields.
struct RouteContext {
  std::string_view tenant;
  std::string_view id;  // what its path has in the place of {id} or {model}
  FetchPolicy fetching = FetchPolicy::fetch;
};

using Outcome = std::variant<Reply, Job, PoolingJob, Deferred>;

}  // namespace moraine
