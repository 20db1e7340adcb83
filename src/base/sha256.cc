#include "base/sha256.h"

#include <openssl/evp.h>

#include <stdexcept>

namespace moraine {
namespace {

void require_openssl(bool has_succeeded) {
  if (!has_succeeded) throw std::runtime_error("OpenSSL cannot compute SHA-256");
}

}  // namespace

Sha256::Sha256() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  static const EVP_MD* const method = EVP_MD_fetch(nullptr, "SHA256", nullptr);  // a lookup is slow
  require_openssl(context_ && EVP_DigestInit_ex(context_.get(), method, nullptr) == 1);
}

Sha256& Sha256::add_bytes(std::span<const std::byte> bytes) {
  require_openssl(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
  return *this;
}

Digest Sha256::finish() {
  Digest digest{};
  require_openssl(EVP_DigestFinal_ex(context_.get(), digest.data(), nullptr) == 1);
  return digest;
}

}  // namespace moraine
