#pragma once

#include <optional>
#include <string>
#include <string_view>

// The two ways in which a vocabulary, which is text, spells bytes.
namespace moraine::tokenization {

// GPT-2's alphabet has a printable character for each byte: " the\n" is "ĠtheĊ".
std::string to_byte_alphabet(std::string_view bytes);
std::optional<std::string> from_byte_alphabet(std::string_view piece);

// SentencePiece has a token for each byte: "\n" is "<0x0A>".
std::string to_byte_piece(char byte);
std::optional<char> from_byte_piece(std::string_view piece);

}  // namespace moraine::tokenization
