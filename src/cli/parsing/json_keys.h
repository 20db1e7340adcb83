#pragma once

#include <functional>
#include <string>

#include "base/json_fwd.h"

// The keys of flags that take a JSON object.
namespace moraine::cli {

// Visits each value that is no object and not null, under a path such as "a.b".
void for_each_key(const Json& object,
                  const std::function<void(const std::string& path, const Json& value)>& visit);

// False for what asks for nothing: false, 0 and what is empty, in Python's spelling too.
bool is_on(const Json& value);

}  // namespace moraine::cli
