#include "base/model_file.h"

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/numbers.h"

namespace moraine {

std::string read_model_file(const std::filesystem::path& path) {
  std::error_code absent;  // which read_text() explains
  if (is_other(path, absent)) throw Error("{} is a device or a pipe, not a file", path.string());
  if (const uintmax_t size = file_size(path, absent); !absent && size > kMaxModelFileBytes) {
    throw Error("{} has {} bytes, and the limit is {}", path.string(), size,
                format_bytes(kMaxModelFileBytes));
  }
  std::string text = read_text(path);
  refuse_lfs_pointer(text, path);
  if (text.substr(0, 4).find('\0') != std::string::npos) {
    throw Error("{} is UTF-16, or is not text; save it as UTF-8", path.string());
  }
  return text;
}

Json read_object_if_any(const std::filesystem::path& path) {
  if (std::error_code ignored; !exists(path, ignored)) return Json::object();
  Json json = read_json(path);
  if (!json.is_object()) throw Error("{} must hold a JSON object", path.string());
  return json;
}

void refuse_lfs_pointer(std::string_view first_bytes, const std::filesystem::path& path) {
  if (!first_bytes.starts_with("version https://git-lfs")) return;
  throw Error("{} is a Git LFS pointer, not the file itself; run `git lfs pull` in its folder",
              path.string());
}

}  // namespace moraine
