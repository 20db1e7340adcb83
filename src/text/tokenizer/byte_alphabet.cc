#include "text/tokenizer/byte_alphabet.h"

#include <fmt/core.h>

#include <array>
#include <charconv>
#include <cstdint>

namespace moraine::tokenization {
namespace {

// A byte that is printable in Latin-1 stands for itself. The others take the code points from 256 up.
constexpr auto kCodePointOfByte = [] {
  std::array<int, 256> code_points{};
  int spare = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    code_points[byte] = printable ? byte : spare++;
  }
  return code_points;
}();

// For every code point that UTF-8 writes in one or two bytes; -1 outside the alphabet.
constexpr auto kByteOfCodePoint = [] {
  std::array<int16_t, 0x800> bytes{};
  bytes.fill(-1);
  for (int16_t byte = 0; byte < 256; ++byte) bytes[kCodePointOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

std::string to_byte_alphabet(std::string_view bytes) {
  std::string piece;
  for (const char byte : bytes) {
    const int code_point = kCodePointOfByte[static_cast<uint8_t>(byte)];
    if (code_point < 0x80) {
      piece += byte;
    } else {
      piece += static_cast<char>(0xC0 | code_point >> 6);
      piece += static_cast<char>(0x80 | (code_point & 0x3F));
    }
  }
  return piece;
}

std::optional<std::string> from_byte_alphabet(std::string_view piece) {
  std::string bytes;
  for (size_t i = 0; i < piece.size(); ++i) {
    int code_point = static_cast<uint8_t>(piece[i]);
    if (code_point >= 0xE0) return std::nullopt;
    if (code_point >= 0x80) code_point = (code_point & 0x1F) << 6 | (piece.at(++i) & 0x3F);
    if (kByteOfCodePoint[code_point] < 0) return std::nullopt;
    bytes += static_cast<char>(kByteOfCodePoint[code_point]);
  }
  return bytes;
}

std::string to_byte_piece(char byte) { return fmt::format("<0x{:02X}>", static_cast<uint8_t>(byte)); }

std::optional<char> from_byte_piece(std::string_view piece) {
  if (piece.size() != 6 || !piece.starts_with("<0x") || !piece.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&piece[3], &piece[5], byte, 16).ptr != &piece[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace moraine::tokenization
