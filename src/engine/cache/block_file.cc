#include "engine/cache/block_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>

#include "base/checksum.h"
#include "base/error.h"
#include "base/file_writing.h"

namespace moraine {
namespace {

struct BlockHeader {
  std::array<char, 16> version = {'m', 'o', 'r', 'a', 'i', 'n', 'e', ' ',
                                  'b', 'l', 'o', 'c', 'k', ' ', '1', '\n'};
  PieceSum checksum{};
  int64_t num_shards = 0;

  bool operator==(const BlockHeader&) const = default;
};

BlockHeader header_of(const std::filesystem::path& path, const Shards& shards) {
  const std::string name = path.filename();
  std::vector<PieceSum> sums = {sum_piece(std::as_bytes(std::span(name)))};
  for (const std::vector<std::byte>& shard : shards) sums.push_back(sum_piece(shard));
  return {.checksum = sum_piece(std::as_bytes(std::span(sums))), .num_shards = std::ssize(shards)};
}

}  // namespace

int64_t block_file_bytes(const Shards& shards) {
  int64_t bytes = sizeof(BlockHeader);
  for (const std::vector<std::byte>& shard : shards) bytes += sizeof(int64_t) + shard.size();
  return bytes;
}

std::error_code write_block_file(const std::filesystem::path& path, const Shards& shards) {
  const BlockHeader header = header_of(path, shards);
  std::vector<int64_t> sizes;
  for (const std::vector<std::byte>& shard : shards) sizes.push_back(std::ssize(shard));

  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) return {errno == EEXIST ? 0 : errno, std::generic_category()};
  bool is_whole = write_all(descriptor, std::as_bytes(std::span(&header, 1))) &&
                  write_all(descriptor, std::as_bytes(std::span(sizes)));
  for (const std::vector<std::byte>& shard : shards) is_whole = is_whole && write_all(descriptor, shard);
  const std::error_code error(is_whole ? 0 : errno, std::generic_category());
  close(descriptor);
  if (error) unlink(path.c_str());
  return error;
}

std::optional<Shards> read_block_file(const File& file) try {
  int64_t offset = 0;
  const auto read_next = [&]<typename T>(T /*kind*/, int64_t count) {
    if (count < 0 || count > (file.size() - offset) / int64_t{sizeof(T)}) throw Error("cut short");
    std::vector<T> values(count);
    file.read(offset, std::as_writable_bytes(std::span(values)));
    offset += count * sizeof(T);
    return values;
  };
  const BlockHeader header = read_next(BlockHeader(), 1)[0];
  Shards shards;
  for (const int64_t size : read_next(int64_t(), header.num_shards)) {
    shards.push_back(read_next(std::byte(), size));
  }
  if (offset != file.size() || header != header_of(file.path(), shards)) return std::nullopt;
  return shards;
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace moraine
