#include "base/sha256.h"

#include <openssl/evp.h>

#include <stdexcept>

namespace moraine {
namespace {

void require_openssl(bool has_succeeded) {
  if (!has_succeeded) throw std::runtime_error("OpenSSL cannot compute a SHA digest");
}

}  // namespace

template <size_t kDigestBytes>
Sha<kDigestBytes>::Sha() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  // A lookup is slow.
  static const EVP_MD* const method = EVP_MD_fetch(nullptr, kDigestBytes == 32 ? "SHA256" : "SHA1", nullptr);
  require_openssl(context_ && EVP_DigestInit_ex(context_.get(), method, nullptr) == 1);
}

template <size_t kDigestBytes>
Sha<kDigestBytes>& Sha<kDigestBytes>::add_bytes(std::span<const std::byte> bytes) {
  require_openssl(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  return *this;
}

template <size_t kDigestBytes>
std::array<uint8_t, kDigestBytes> Sha<kDigestBytes>::finish() {
  std::array<uint8_t, kDigestBytes> digest{};
  require_openssl(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
  return digest;
}

template class Sha<20>;
template class Sha<32>;

}  // namespace moraine
