#pragma once

#include <optional>
#include <span>
#include <string>

#include "server/http.h"
#include "server/options.h"

// Who may use the server: by API key, by the name that it is reached under, and in a browser by the site that
// a page came from.
namespace moraine {

// Names the keys that let `request` in by their digests, since what is cached for a key may outlast the
// server. Nothing if none does, and an empty name if there are no keys.
std::optional<std::string> find_tenant(const HttpRequest& request, std::span<const std::string> keys);

// A site can point its own name at 127.0.0.1, and a browser then takes this server for that site's. Only the
// Host header tells. This throws a RequestError unless that names this machine, or `allowed` has it or is
// empty.
void refuse_foreign_host(const HttpRequest& request, std::span<const std::string> allowed);

// "[::1]:80" gives "::1", and "a.example.:80" gives "a.example".
std::string_view host_name(std::string_view host_and_port);

// What every response to `request` carries.
HttpHeaders cors_headers(const HttpRequest& request, const CorsOptions& cors);

// Whether a browser asks, without a key, if it may send a request. Never while CORS is off.
bool is_preflight(const HttpRequest& request, const CorsOptions& cors);

// What a preflight gets beside cors_headers(), or a RequestError that names the flag in its way.
HttpHeaders grant_preflight(const HttpRequest& request, const CorsOptions& cors);

// A browser lets any site post a form or plain text without asking first. That site could not read the reply,
// but it could keep the model busy, so this throws a RequestError.
void refuse_foreign_form(const HttpRequest& request, const CorsOptions& cors);

}  // namespace moraine
