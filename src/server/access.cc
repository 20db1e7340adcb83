#include "server/access.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <sstream>

#include "api/reply.h"

namespace moraine {
namespace {

bool is_listed(std::string_view value, std::span<const std::string> allowed) {
  return std::ranges::any_of(
      allowed, [value](const std::string& entry) { return entry == "*" || boost::iequals(entry, value); });
}

void require_listed(std::string_view value, std::span<const std::string> allowed, const char* flag) {
  if (is_listed(value, allowed)) return;
  throw RequestError({.status = 403, .message = fmt::format("\"{:.200}\" is not among {}", value, flag)});
}

}  // namespace

bool has_api_key(const HttpRequest& request, std::span<const std::string> keys) {
  const auto is_key = [keys](std::string_view given) {
    return std::ranges::any_of(keys, [given](const std::string& key) {
      return key.size() == given.size() && CRYPTO_memcmp(key.data(), given.data(), key.size()) == 0;
    });
  };
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view authorization = request.header("authorization");
  return keys.empty() || is_key(request.header("x-api-key")) ||
         (boost::istarts_with(authorization, kScheme) && is_key(authorization.substr(kScheme.size())));
}

HttpHeaders cors_headers(const HttpRequest& request, const CorsOptions& cors) {
  if (cors.origins.empty()) return {};
  HttpHeaders headers = {{"Vary", "Origin"}};
  const std::string_view origin = request.header("origin");
  if (origin.empty() || !is_listed(origin, cors.origins)) return headers;

  // Browsers take no wildcard together with credentials.
  const bool is_for_all = is_listed("*", cors.origins) && !cors.allow_credentials;
  headers.emplace_back("Access-Control-Allow-Origin", is_for_all ? "*" : origin);
  headers.emplace_back("Access-Control-Expose-Headers", "Retry-After");
  if (cors.allow_credentials) headers.emplace_back("Access-Control-Allow-Credentials", "true");
  return headers;
}

bool is_preflight(const HttpRequest& request, const CorsOptions& cors) {
  return !cors.origins.empty() && request.method == "OPTIONS" && request.headers.contains("origin") &&
         request.headers.contains("access-control-request-method");
}

HttpHeaders grant_preflight(const HttpRequest& request, const CorsOptions& cors) {
  const std::string method(request.header("access-control-request-method"));
  const std::string names(request.header("access-control-request-headers"));
  require_listed(request.header("origin"), cors.origins, "--allowed-origins");
  require_listed(method, cors.methods, "--allowed-methods");
  std::istringstream list(names);
  for (std::string name; std::getline(list >> std::ws, name, ',');) {
    if (!boost::iequals(name, "content-type")) require_listed(name, cors.headers, "--allowed-headers");
  }
  return {{"Access-Control-Allow-Methods", method},
          {"Access-Control-Allow-Headers", names},
          {"Access-Control-Max-Age", "600"}};
}

void refuse_foreign_form(const HttpRequest& request, const CorsOptions& cors) {
  if (request.method != "POST" || !request.headers.contains("origin")) return;
  const std::string_view type = request.header("content-type");
  // Of a list of types, a browser goes by the last.
  const bool was_announced = boost::istarts_with(type, "application/json") && type.find(',') == type.npos;
  if (!was_announced) require_listed(request.header("origin"), cors.origins, "--allowed-origins");
}

}  // namespace moraine
