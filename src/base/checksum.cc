#include "base/checksum.h"

#include <fmt/format.h>
#include <openssl/evp.h>

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "base/numbers.h"
#include "base/progress.h"

namespace moraine {

// Under a fixed key Poly1305 is a checksum, and several times as fast as SHA-256.
PieceSum sum_piece(std::span<const std::byte> piece) {
  constexpr std::string_view kKey = "moraine: a checksum, no password";
  PieceSum sum{};
  if (EVP_Q_mac(nullptr, "POLY1305", nullptr, nullptr, nullptr, kKey.data(), kKey.size(),
                reinterpret_cast<const unsigned char*>(piece.data()), piece.size(), sum.data(), sum.size(),
                nullptr) == nullptr) {
    throw Error(
        "OpenSSL has no Poly1305, which resuming and the weight cache need; redirect stdout in place of -o, "
        "and leave out --weight-cache-dir");
  }
  return sum;
}

std::string checksum_of(std::span<const PieceSum> pieces) {
  return fmt::format("{:02x}", fmt::join(sum_piece(std::as_bytes(pieces)), ""));
}

std::string checksum_of(const File& file, ThreadPool& pool) {
  std::vector<PieceSum> sums(ceil_div(file.size(), kChecksumPieceBytes));
  std::vector<std::vector<std::byte>> pieces(pool.size());
  Progress progress("checking " + file.path().filename().string(), file.size(), Progress::Unit::bytes);
  pool.for_each(static_cast<int>(sums.size()), [&](int index, int thread) {
    const int64_t offset = index * kChecksumPieceBytes;
    pieces[thread].resize(std::min(kChecksumPieceBytes, file.size() - offset));
    file.read(offset, pieces[thread]);
    sums[index] = sum_piece(pieces[thread]);
    progress.advance(std::ssize(pieces[thread]));
  });
  return checksum_of(sums);
}

}  // namespace moraine
