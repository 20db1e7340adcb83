#pragma once

#include <map>
#include <string>

#include "support/http_client.h"

namespace moraine::testing {

// All that a reply says, in any protocol: for each place in its JSON, the values that stood there, end to
// end. It leaves out ids, times and cache hits, and does not show where a stream was cut into events.
using Transcript = std::map<std::string, std::string>;

Transcript transcript_of(const HttpResponse& response);

}  // namespace moraine::testing
