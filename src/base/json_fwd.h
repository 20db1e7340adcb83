#pragma once

#include <nlohmann/json_fwd.hpp>

namespace moraine {

// Keys keep their order, because chat templates print objects. Finding a key is linear in their number.
using Json = nlohmann::ordered_json;

}  // namespace moraine
