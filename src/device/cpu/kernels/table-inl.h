#pragma once

#include "device/cpu/kernels/attention-inl.h"
#include "device/cpu/kernels/block_product-inl.h"
#include "device/cpu/kernels/cache_write-inl.h"
#include "device/cpu/kernels/code_product-inl.h"
#include "device/cpu/kernels/delta_rule-inl.h"
#include "device/cpu/kernels/distant_attention-inl.h"
#include "device/cpu/kernels/encoder_attention-inl.h"
#include "device/cpu/kernels/float_product-inl.h"
#include "device/cpu/kernels/integer_latent_attention-inl.h"
#include "device/cpu/kernels/integer_product-inl.h"
#include "device/cpu/kernels/latent_attention-inl.h"
#include "device/cpu/kernels/pair_product-inl.h"
#include "device/cpu/kernels/rows-inl.h"
#include "device/cpu/kernels/sparse_attention-inl.h"
#include "device/cpu/kernels/whole_scale_product-inl.h"

namespace moraine::cpu::MORAINE_ISA {

inline void multiply(const Product& product) {
  const PanelLayout& layout = product.matrix.layout();
  if (layout.blocks) return multiply_blocks(product);
  if (layout.whole_scales) return multiply_whole_scales(product);
  switch (layout.format.element) {
    case Element::f32: return multiply_floats<float>(product);
    case Element::bf16: return multiply_floats<BFloat16>(product);
    case Element::f16: return multiply_floats<Float16>(product);
    case Element::fp8: return multiply_floats<Float8>(product);
    case Element::fp4: return multiply_codes(product);
    case Element::int8:
      return layout.is_integer() ? multiply_integers<8>(product) : multiply_floats<int8_t>(product);
    case Element::int4: return layout.is_integer() ? multiply_integers<4>(product) : multiply_codes(product);
    case Element::int16: return multiply_pairs(product);
    case Element::blocks: return;
  }
}

inline void write_row(const float* x, RowRounding rounding, const PanelLayout& layout, std::byte* row) {
  (layout.format.element == Element::int4 ? quantize_row<4> : quantize_row<8>)(x, rounding, layout, row);
  if (layout.whole_scales) bundle_groups(layout, row);
}

inline void quantize(const float* x, const PanelLayout& layout, std::byte* row) {
  if (layout.blocks) return quantize_to_runs(x, *layout.blocks, row);
  if (layout.format.element == Element::int16) return quantize_to_pairs(x, layout, row);
  write_row(x, rounding_of(x, layout.format.input, layout.inputs), layout, row);
}

inline void lay_out_codes(const float* codes, float row_scale, const PanelLayout& layout, std::byte* row) {
  write_row(codes, {.row_scale = row_scale}, layout, row);
}

template <typename Body>
void with_float_cache_type(const CacheLayer& cache, const Body& body) {
  switch (cache.element) {
    case Element::bf16: return body(BFloat16());
    case Element::f16: return body(Float16());
    default: return body(0.0F);
  }
}

template <typename Body>
void with_cache_type(const CacheLayer& cache, const Body& body) {
  cache.element == Element::int8 ? body(int8_t{0}) : with_float_cache_type(cache, body);
}

template <typename Body>
void with_code_type(const CacheLayer& cache, const Body& body) {
  cache.element == Element::int8 ? body(int8_t{0}) : body(int16_t{0});
}

template <typename Body>
void with_row_type(const CacheLayer& cache, const Body& body) {
  cache.element == Element::fp8 ? body(Float8()) : with_float_cache_type(cache, body);
}

inline void attend(const KeySpan& span) {
  if (span.cache.has_steps) {
    return with_code_type(span.cache, [&]<typename T>(T) { attend_in_integers<T>(span); });
  }
  with_cache_type(span.cache, [&]<typename T>(T) { FloatAttention<T>(span).run(); });
}

inline void write_cache(const CacheLayer& cache, int slot, const float* keys, const float* values) {
  if (cache.has_steps) {
    return with_code_type(cache, [&]<typename T>(T) { write_codes_as<T>(cache, slot, keys, values); });
  }
  with_cache_type(cache, [&]<typename T>(T) { write_cache_as<T>(cache, slot, keys, values); });
}

inline void attend_latents(const LatentSpan& span) {
  if (!span.cache.multiplies_integers) {
    return with_float_cache_type(span.cache, [&]<typename T>(T) { FloatLatentAttention(span).run<T>(); });
  }
  IntegerLatentAttention attention(span);
  span.cache.element == Element::fp8 ? attention.run<Float8>() : attention.run<Float16>();
}

inline void write_rows(const CacheLayer& cache, int slot, const float* heads) {
  with_row_type(cache, [&]<typename T>(T) { write_rows_as<T>(cache, slot, heads); });
}

inline void score_index_keys(const RowSpan& span, const float* weights, float* sums) {
  with_row_type(span.cache, [&]<typename T>(T) { RowProducts<T>(span).sum_relus(weights, sums); });
}

inline void attend_rows(const RowSpan& span, int first_value, SpanSums sums) {
  with_row_type(span.cache, [&]<typename T>(T) { RowProducts<T>(span).attend(first_value, sums); });
}

inline void attend_encoder(const EncoderTile& tile) { EncoderTileAttention(tile).run(); }

constexpr Kernels kTable = {
    .name = kName,
    .word_format = {.byte_planes = Words<8>::kPlanes,
                    .nibble_planes = Words<4>::kPlanes,
                    .groups_per_bundle = kGroupsPerBundle,
                    .signed_bytes = ByteDot::kSignedWeights,
                    .pairs_saturate = kPairsSaturate},
    .multiply = multiply,
    .attend = attend,
    .round_query = round_query,
    .write_cache = write_cache,
    .attend_latents = attend_latents,
    .round_latent_queries = round_latent_queries,
    .write_rows = write_rows,
    .score_index_keys = score_index_keys,
    .attend_rows = attend_rows,
    .attend_encoder = attend_encoder,
    .advance_delta = advance_delta,
    .quantize = quantize,
    .round_row = round_row,
    .lay_out_codes = lay_out_codes,
    .add_scaled = add_scaled,
    .scale = scale,
    .multiply_each = multiply_each,
    .rotate_blocks = rotate_blocks,
    .rms_norm = rms_norm,
    .silu_mul = silu_mul,
    .sigmoid_mul = sigmoid_mul,
    .gelu = gelu,
    .gate = gate,
    .squash = squash,
    .dot = dot,
    .pool = pool,
    .rotate_halves = rotate_halves,
    .sampling = {largest, exponentiate, sum_from},
};

// NOLINTNEXTLINE(misc-definitions-in-headers): each instruction set has its own namespace.
extern constinit const Kernels kernels = kTable;

}  // namespace moraine::cpu::MORAINE_ISA
