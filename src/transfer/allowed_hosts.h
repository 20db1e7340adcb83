#pragma once

#include <span>
#include <string>

namespace moraine::transfer {

// Throws an Error unless it is a name, an address, or a network such as 10.0.0.0/24.
void check_allowed_host(const std::string& entry);

// Whether `host` is this machine or among the entries. A name counts only as it is listed, and none is
// resolved.
bool is_allowed(const std::string& host, std::span<const std::string> entries);

}  // namespace moraine::transfer
