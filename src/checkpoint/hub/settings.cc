#include "checkpoint/hub/settings.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/file.h"

namespace moraine::hub {
namespace {

namespace fs = std::filesystem;

std::string variable(const char* name, const std::string& fallback = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : fallback;
}

fs::path path_variable(const char* name, const fs::path& fallback) {
  std::string path = variable(name, fallback);
  if (path.starts_with("~/")) path.replace(0, 1, variable("HOME", "."));
  return path;
}

bool is_true(const std::string& value) {
  return std::ranges::any_of(std::array{"1", "on", "yes", "true"},
                             [&](const char* word) { return strcasecmp(word, value.c_str()) == 0; });
}

}  // namespace

Settings Settings::from_environment() {
  const fs::path home = path_variable("HF_HOME", path_variable("XDG_CACHE_HOME", "~/.cache") / "huggingface");
  Settings settings{.endpoint = variable("HF_ENDPOINT", "https://huggingface.co"),
                    .cache = path_variable("HF_HUB_CACHE", home / "hub"),
                    .token = variable("HF_TOKEN"),
                    .is_offline = is_true(variable("HF_HUB_OFFLINE"))};
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);

  const fs::path token_file = path_variable("HF_TOKEN_PATH", home / "token");
  std::error_code ignored;
  if (settings.token.empty() && is_regular_file(token_file, ignored)) settings.token = read_text(token_file);
  std::erase_if(settings.token, [](unsigned char c) { return c <= ' '; });
  return settings;
}

}  // namespace moraine::hub
