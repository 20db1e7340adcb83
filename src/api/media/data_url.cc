#include "api/media/data_url.h"

#include <curl/curl.h>

#include <algorithm>
#include <cctype>
#include <memory>

#include "base/base64.h"
#include "base/error.h"
#include "base/numbers.h"

namespace moraine {
namespace {

std::string decode_base64(std::string text) {
  std::erase_if(text, [](unsigned char c) { return std::isspace(c) != 0; });
  text.erase(text.find_last_not_of('=') + 1);
  std::ranges::replace(text, '-', '+');
  std::ranges::replace(text, '_', '/');
  const size_t num_bytes = text.size() * 3 / 4;
  text.resize(round_up(text.size(), 4), 'A');
  std::optional<std::string> bytes = from_base64(text);
  if (!bytes) throw Error("the data URL is not valid base64");
  bytes->resize(num_bytes);
  return std::move(*bytes);
}

}  // namespace

std::string unescape_url(std::string_view text) {
  if (text.empty()) return {};  // to libcurl, a length of 0 means a C string
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> bytes(
      curl_easy_unescape(nullptr, text.data(), text.size(), &size), curl_free);
  if (!bytes) throw std::bad_alloc();
  return {bytes.get(), static_cast<size_t>(size)};
}

std::string read_data_url(std::string_view url) {
  const size_t comma = url.find(',');
  if (comma == std::string_view::npos) {
    throw Error("the data URL has no comma; write data:image/png;base64,...");
  }
  // No client spells an image out in percent escapes, so one that leaves out ";base64" still means it.
  return decode_base64(unescape_url(url.substr(comma + 1)));
}

std::string to_data_url(std::string_view bytes) { return "data:;base64," + to_base64(bytes); }

}  // namespace moraine
