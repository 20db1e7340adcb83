#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>

struct evp_md_ctx_st;

namespace moraine {

template <size_t kDigestBytes>
class Sha {
 public:
  Sha();

  // The bytes of a string, or of any other run of plain values.
  Sha& add(const std::ranges::contiguous_range auto& values) {
    return add_bytes(std::as_bytes(std::span(values)));
  }

  std::array<uint8_t, kDigestBytes> finish();

 private:
  Sha& add_bytes(std::span<const std::byte> bytes);

  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

using Sha256 = Sha<32>;
using Digest = std::array<uint8_t, 32>;

using Sha1 = Sha<20>;  // only to check what git has named

}  // namespace moraine
