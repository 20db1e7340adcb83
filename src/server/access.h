#pragma once

#include <span>
#include <string>

#include "server/http.h"
#include "server/options.h"

// Who may use the server: by API key, and in a browser by the site that a page came from.
namespace moraine {

// True too if there are no keys.
bool has_api_key(const HttpRequest& request, std::span<const std::string> keys);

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
