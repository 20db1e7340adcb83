#pragma once

#include <string_view>

#include "server/http.h"

// The page at "/", which is the same for every model and holds nothing of the server's.
namespace moraine {

std::string_view page_html();

// They let the page run its own script and style, talk to its own server, and nothing else.
const HttpHeaders& page_headers();

}  // namespace moraine
