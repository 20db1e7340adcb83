#include "base/mapped_file.h"

#include <gtest/gtest.h>

#include <fstream>

#include "base/checksum.h"
#include "support/page_cache.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

constexpr int64_t kMappedBytes = 3 * Pages::kHugeBytes + 100;

std::string counting_text() {
  std::string text;
  for (int number = 0; std::ssize(text) < kMappedBytes; ++number) text += std::to_string(number);
  return text.substr(0, kMappedBytes);
}

TEST(MappedFile, HeldPagesAreACopyInTheSamePlace) {
  const TempDir folder;
  const std::string text = counting_text();
  const std::filesystem::path path = folder.write("file", text);
  const MappedFile file(std::make_unique<File>(path));
  const std::string_view mapped(reinterpret_cast<const char*>(file.data()), kMappedBytes);
  file.hold({Pages::kHugeBytes, 2 * Pages::kHugeBytes});
  EXPECT_TRUE(mapped == text);
  EXPECT_FALSE(file.has_changed());

  std::ofstream(path, std::ios::in) << std::string(kMappedBytes + 1, 'x');
  EXPECT_TRUE(file.has_changed());
  EXPECT_EQ(mapped.find_first_not_of('x'), Pages::kHugeBytes);
  EXPECT_EQ(mapped.find_last_not_of('x'), 2 * Pages::kHugeBytes - 1);
}

TEST(MappedFile, ATableIsNotReadAhead) {
  const TempDir folder;
  const std::string text = counting_text();
  const std::unique_ptr<MappedFile> file = map_cold(folder.write("file", text));
  if (!file) GTEST_SKIP() << "temporary files are in memory";
  file->expect({0, kMappedBytes}, MappedFile::Reading::single_pages);
  constexpr int64_t kRow = 1 << 20;
  EXPECT_EQ(static_cast<char>(file->data()[kRow]), text[kRow]);
  EXPECT_TRUE(file->is_resident({kRow, kRow + 1}));
  EXPECT_FALSE(file->is_resident({kRow - 1, kRow}));
  EXPECT_FALSE(file->is_resident({kRow, kRow + 2 * sysconf(_SC_PAGESIZE)}));
}

// RFC 8439's Poly1305, of each MiB and then of those sums, as Python's integers give it.
TEST(Checksum, IsStoredAndSoStaysAsItIs) {
  const TempDir folder;
  ThreadPool pool(2);
  EXPECT_EQ(checksum_of(File(folder.write("file", counting_text())), pool),
            "4de543d8d9701907179d1640a048650f");
}

}  // namespace
}  // namespace moraine::testing
