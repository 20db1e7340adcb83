#include "server/access.h"

#include <fmt/format.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/asio/ip/address.hpp>
#include <sstream>

#include "api/reply.h"
#include "base/sha256.h"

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

// Browsers resolve the names under "localhost" themselves.
bool names_this_machine(std::string_view name) {
  boost::system::error_code no_address;
  const auto address = boost::asio::ip::make_address(name, no_address);
  return no_address ? boost::iequals(name, "localhost") || boost::iends_with(name, ".localhost")
                    : address.is_loopback();
}

}  // namespace

// A request with two keys is a tenant apart from either: one of them may be a proxy's, which all its clients
// have.
std::optional<std::string> find_tenant(const HttpRequest& request, std::span<const std::string> keys) {
  constexpr std::string_view kScheme = "Bearer ";
  const std::string_view authorization = request.header("authorization");
  const std::string_view bearer =
      boost::istarts_with(authorization, kScheme) ? authorization.substr(kScheme.size()) : "";
  std::string tenant;
  for (const std::string& key : keys) {
    const auto is_key = [&key](std::string_view given) {
      return key.size() == given.size() && CRYPTO_memcmp(key.data(), given.data(), key.size()) == 0;
    };
    if (is_key(bearer) || is_key(request.header("x-api-key"))) {
      tenant += fmt::format("{:02x},", fmt::join(Sha256().add(key).finish(), ""));
    }
  }
  return keys.empty() || !tenant.empty() ? std::optional(tenant) : std::nullopt;
}

std::string_view host_name(std::string_view host_and_port) {
  std::string_view name = host_and_port;
  const size_t colon = name.find_last_not_of("0123456789");
  if (colon != name.npos && name[colon] == ':' && (name.starts_with('[') || name.find(':') == colon)) {
    name = name.substr(0, colon);
  }
  if (name.starts_with('[') && name.ends_with(']')) return name.substr(1, name.size() - 2);
  if (name.ends_with('.')) name.remove_suffix(1);
  return name;
}

void refuse_foreign_host(const HttpRequest& request, std::span<const std::string> allowed) {
  if (allowed.empty() || !request.headers.contains("host")) return;  // a browser always sends one
  const std::string_view name = host_name(request.header("host"));
  if (!names_this_machine(name)) {
    require_listed(name, allowed, "--allowed-hosts, the names that the Host header may have");
  }
}

HttpHeaders cors_headers(const HttpRequest& request, const CorsOptions& cors) {
  if (cors.origins.empty()) return {};
  HttpHeaders headers = {{"Vary", "Origin"}};
  const std::string_view origin = request.header("origin");
  if (origin.empty() || !is_listed(origin, cors.origins)) return headers;

  // Browsers take no wildcard together with credentials.
  const bool is_for_all = is_listed("*", cors.origins) && !cors.allow_credentials;
  headers.emplace_back("Access-Control-Allow-Origin", is_for_all ? "*" : origin);
  headers.emplace_back("Access-Control-Expose-Headers", "Retry-After, X-Request-Id");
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
