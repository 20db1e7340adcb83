#include "base/base64.h"

#include <openssl/evp.h>

#include "base/numbers.h"

namespace moraine {

std::string to_base64(std::string_view bytes) {
  std::string text(ceil_div(bytes.size(), 3) * 4 + 1, '\0');  // OpenSSL ends it with a zero
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()));
  return text;
}

std::optional<std::string> from_base64(std::string_view text) {
  const size_t num_digits = text.find_last_not_of('=') + 1;
  if (text.size() % 4 != 0 || num_digits + 2 < text.size()) return std::nullopt;
  std::string bytes(text.size(), '\0');
  const int size = EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                                   reinterpret_cast<const unsigned char*>(text.data()), text.size());
  if (size < 0) return std::nullopt;
  bytes.resize(num_digits * 3 / 4);
  return bytes;
}

}  // namespace moraine
