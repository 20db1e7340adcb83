#pragma once

#include <string_view>
#include <variant>

#include "api/job.h"
#include "api/reply.h"

namespace moraine {

// Images may wait for a download, so a thread that others need leaves a request with any to another.
enum class ImagePolicy { read, defer };
struct Deferred {};

// What a route knows of a request, beside its fields.
struct Visit {
  std::string_view tenant;
  std::string_view id;  // what its path has in the place of {id} or {model}
  ImagePolicy images = ImagePolicy::read;
};

using Outcome = std::variant<Reply, Job, PoolingJob, Deferred>;

}  // namespace moraine
