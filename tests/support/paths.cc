#include "support/paths.h"

#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace moraine::testing {

namespace fs = std::filesystem;

// The variable is for tests that were built in another folder.
fs::path fixture(std::string_view name) {
  const char* moved = std::getenv("MORAINE_FIXTURES");
  return (moved != nullptr ? fs::path(moved) : fs::path(MORAINE_SOURCE_DIR) / "tests/fixtures") / name;
}

fs::path shared(std::string_view name) { return fs::path(MORAINE_SOURCE_DIR) / "../shared" / name; }

fs::path moraine_binary() { return MORAINE_BINARY; }

TempDir::TempDir() {
  std::string pattern = fs::temp_directory_path() / "moraine-test-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw Error("cannot create {}: {}", pattern, errno_text());
  path_ = pattern;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::write(std::string_view name, std::string_view contents) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << contents;
  return file;
}

void TempDir::copy_fixture(std::string_view name) const {
  fs::copy(fixture(name), path_, fs::copy_options::recursive | fs::copy_options::overwrite_existing);
}

}  // namespace moraine::testing
