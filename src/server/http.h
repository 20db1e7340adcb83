#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace moraine {

struct HttpRequest {
  std::string method;  // GET for a HEAD too
  std::string path;    // without the query
  std::string target;  // with it

  std::map<std::string, std::string, std::less<>> headers;  // by names in lower case

  // Empty if it is absent.
  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
};

// Machines ask for these every few seconds. They need no key, and are neither logged nor counted.
inline bool is_probe(std::string_view path) { return path == "/health" || path == "/metrics"; }

using HttpHeaders = std::vector<std::pair<std::string_view, std::string>>;

}  // namespace moraine
