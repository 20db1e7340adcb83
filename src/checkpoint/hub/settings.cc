#include "checkpoint/hub/settings.h"

#include <pwd.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "base/file.h"

namespace moraine::hub {
namespace {

namespace fs = std::filesystem;

std::string variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

// ~ or ~USER at the start, as Python's os.path.expanduser.
std::string expand_user(std::string path) {
  if (!path.starts_with('~')) return path;
  const std::string user = path.substr(1, path.find('/') - 1);
  std::string home = user.empty() ? variable("HOME") : "";
  if (home.empty()) {
    const passwd* entry = user.empty() ? getpwuid(getuid()) : getpwnam(user.c_str());
    if (entry == nullptr) return path;
    home = entry->pw_dir;
  }
  return path.replace(0, 1 + user.size(), home);
}

// $NAME and ${NAME} where they are set, as os.path.expandvars. wordexp() would also split, unquote and glob.
std::string expand_variables(std::string path) {
  const auto is_in_name = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  for (size_t at = path.find('$'); at != std::string::npos; at = path.find('$', at)) {
    const bool is_braced = path[at + 1] == '{';
    const size_t begin = at + 1 + is_braced;
    const size_t end = std::find_if_not(path.begin() + begin, path.end(), is_in_name) - path.begin();
    const char* value = std::getenv(path.substr(begin, end - begin).c_str());
    if (value == nullptr || (is_braced && path[end] != '}')) {
      ++at;
      continue;
    }
    path.replace(at, end + is_braced - at, value);
    at += std::string_view(value).size();
  }
  return path;
}

fs::path path_variable(const char* name, const fs::path& fallback) {
  return expand_variables(expand_user(variable(name, fallback)));
}

bool is_true(const std::string& value) {
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* word) { return strcasecmp(word, value.c_str()) == 0; });
}

std::chrono::seconds timeout_variable(const char* name, std::chrono::seconds fallback) {
  const std::string text = variable(name, "0");
  int seconds = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), seconds);
  if (error != std::errc() || *end != '\0' || seconds < 0) {
    throw Error("{} must be a whole number of seconds, not \"{:.100}\"", name, text);
  }
  return seconds == 0 ? fallback : std::chrono::seconds(seconds);
}

std::string find_token(const fs::path& home) {
  const auto cleaned = [](std::string token) {
    std::erase_if(token, [](unsigned char c) { return c <= ' '; });
    return token;
  };
  if (is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return "";
  std::string token = cleaned(variable("HF_TOKEN", variable("HUGGING_FACE_HUB_TOKEN")));
  const fs::path file = path_variable("HF_TOKEN_PATH", home / "token");
  std::error_code ignored;
  return token.empty() && is_regular_file(file, ignored) ? cleaned(read_text(file)) : token;
}

}  // namespace

Settings Settings::from_environment() {
  const fs::path home =
      path_variable("HF_HOME", fs::path(variable("XDG_CACHE_HOME", "~/.cache")) / "huggingface");
  Settings settings{.endpoint = variable("HF_ENDPOINT", "https://huggingface.co"),
                    .cache = path_variable("HF_HUB_CACHE", variable("HUGGINGFACE_HUB_CACHE", home / "hub")),
                    .token = find_token(home),
                    .is_offline = is_true(variable("HF_HUB_OFFLINE", variable("TRANSFORMERS_OFFLINE"))),
                    .uses_symlinks = !is_true(variable("HF_HUB_DISABLE_SYMLINKS")),
                    .ca_file = variable("SSL_CERT_FILE")};
  if (settings.ca_file.empty()) settings.ca_folder = variable("SSL_CERT_DIR");
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  settings.etag_timeout = timeout_variable("HF_HUB_ETAG_TIMEOUT", settings.etag_timeout);
  settings.stall_timeout = timeout_variable("HF_HUB_DOWNLOAD_TIMEOUT", settings.stall_timeout);
  return settings;
}

}  // namespace moraine::hub
