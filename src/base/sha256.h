#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ranges>
#include <span>

struct evp_md_ctx_st;

namespace moraine {

using Digest = std::array<uint8_t, 32>;

class Sha256 {
 public:
  Sha256();

  // The bytes of a string, or of any other run of plain values.
  Sha256& add(const std::ranges::contiguous_range auto& values) {
    return add_bytes(std::as_bytes(std::span(values)));
  }

  Digest finish();

 private:
  Sha256& add_bytes(std::span<const std::byte> bytes);

  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace moraine
