#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "base/file.h"
#include "base/thread_pool.h"

// Checksums find changes, not forgeries. They are stored, so another way to compute them needs another
// version of the formats that hold them.
namespace moraine {

// A file is summed in pieces, which stay in a core's cache from reading to summing.
inline constexpr int64_t kChecksumPieceBytes = 1 << 20;

using PieceSum = std::array<unsigned char, 16>;

PieceSum sum_piece(std::span<const std::byte> piece);

// In hexadecimal digits. Both give the same for a file.
std::string checksum_of(std::span<const PieceSum> pieces);
std::string checksum_of(const File& file, ThreadPool& pool);

}  // namespace moraine
