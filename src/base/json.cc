#include "base/json.h"

#include "base/error.h"
#include "base/file.h"

namespace moraine {

Json parse_json(std::string_view text, std::string_view source) {
  // Copying and printing a value recurse, so depth is bounded here, once.
  const auto limit_depth = [source](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxJsonDepth) throw Error("{} nests deeper than {} levels", source, kMaxJsonDepth);
    return true;
  };
  try {
    return Json::parse(text, limit_depth);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();  // "[json.exception.parse_error.101] parse error at ..."
    throw Error("{} is not valid JSON: {:.300}", source, message.substr(message.find(' ') + 1));
  }
}

Json read_json(const std::filesystem::path& path) { return parse_json(read_text(path), path.string()); }

std::string to_text(const Json& json, int indent) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace moraine
