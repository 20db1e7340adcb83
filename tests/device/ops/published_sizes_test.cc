#include "device/ops/published_sizes.h"

#include "device/ops/suite.h"

namespace moraine::testing {

Trial published_attention(std::vector<int> lengths, Random& random) {
  constexpr int kDim = 128;
  GraphBuilder builder;
  const op::RopeCache write{builder.add_cache({2, kDim}), random.norm(kDim), random.norm(kDim)};
  const Value angles = builder.apply(op::RopeAngles{random.floats(kDim / 2, 0.3F), 1.1F});
  const Value queries = builder.apply(write, builder.input(kInput, 8 * kDim), angles);
  return {builder, builder.apply(op::Attention{write.cache, 0.07F}, queries), std::move(lengths), random};
}

Trial published_latent_attention(std::vector<int> lengths, Random& random) {
  constexpr int kHeads = 2;
  constexpr int kRank = 512;
  constexpr int kRotary = 64;
  constexpr int kPlain = 16;
  constexpr int kQueries = kHeads * (kPlain + kRotary);
  GraphBuilder builder;
  const CacheId cache =
      builder.add_cache({.num_heads = 1, .head_dim = kRank + kRotary, .latent_rank = kRank});
  op::MultiHeadLatentAttention attention{{cache, kHeads, random.norm(kRank), /*interleaved=*/true}, 0.04F};
  for (const auto& [outputs, inputs] : {std::pair(kRank, kPlain), {8, kRank}}) {
    for (int head = 0; head < kHeads; ++head) {
      attention.matrices.push_back(builder.add_matrix(random.matrix(outputs, inputs, {Element::bf16})));
    }
  }
  const Value x = builder.input(kInput, kQueries + kRank + kRotary);
  const Value y = builder.apply(attention, pick(builder, x, {{0, kQueries}}),
                                pick(builder, x, {{kQueries, builder.width(x)}}),
                                builder.apply(op::RopeAngles{random.floats(kRotary / 2)}));
  return {builder, y, std::move(lengths), random};
}

namespace {

// Those that every accelerator has.
std::vector<NamedFormat> common_formats() {
  std::vector<NamedFormat> formats = all_formats();
  std::erase_if(formats, [](const NamedFormat& one) {
    const bool is_w8a8 = one.format.element == Element::int8 && narrowings(one.format) == 0;
    return one.format.has_scales() && !is_w8a8;
  });
  return formats;
}

// The logits are columns of the input, so that no rounding changes a choice.
Trial experts_of_published_sizes(const op::Route& route, const MatrixFormat& format, Random& random) {
  constexpr int kExperts = 8;
  constexpr int kWidth = 96;
  constexpr int kChannels = 32;
  GraphBuilder builder;
  op::Experts experts{.split = {0, {{0, kChannels}}, {{0, kWidth}}}};
  for (const auto& [outputs, inputs] : {std::pair(2 * kChannels, kWidth), {kWidth, kChannels}}) {
    MatrixFormat own = format;
    for (int expert = 0; expert < kExperts; ++expert) {
      if (own.input.kind == InputQuantization::Kind::fixed) {
        own.input = {own.input.kind, 1.1F * own.input.scale, own.input.offset + 1};
      }
      experts.matrices.push_back(builder.add_matrix(random.matrix(outputs, inputs, own)));
    }
  }
  const Value x = builder.input(kInput, kWidth);
  const Value routes = builder.apply(route, pick(builder, x, {{0, kExperts}}));
  return {builder, builder.apply(experts, x, routes), {7, 2}, random};
}

OP_CASE(AttentionOfPublishedSizes) { check(published_attention({37, 1, 18}, random), {128 + 37, 1, {5, 1}}); }

OP_CASE(LatentAttentionOfPublishedSizes) { check(published_latent_attention({21, 2}, random), {1200, 3}); }

// 96 inputs are a rotated block and a tail.
OP_CASE(AnMlpOfPublishedSizes) {
  for (const auto& [name, format] : common_formats()) {
    SCOPED_TRACE(name);
    GraphBuilder builder;
    const Value gate_up = times(builder, builder.input(kInput, 96), random.matrix(64, 96, format));
    check({builder, builder.apply(op::SiluMul{}, builder.scale(gate_up, 0.25F)), {5, 1}, random},
          {2 * 96, 2 * narrowings(format)});
  }
}

OP_CASE(ExpertsOfPublishedSizes) {
  for (const auto& [name, format] : common_formats()) {
    SCOPED_TRACE(name);
    if (format.input.kind != InputQuantization::Kind::none) continue;
    check(experts_of_published_sizes({.top_k = 3, .renormalize = format.element == Element::f16}, format,
                                     random),
          {4 * 128, 2 * narrowings(format)});
  }
}

OP_CASE(ExpertsOfPublishedSizesInW8A8) {
  for (const auto& [name, format] : common_formats()) {
    SCOPED_TRACE(name);
    if (format.input.kind != InputQuantization::Kind::per_token) continue;
    check(experts_of_published_sizes({.top_k = 2, .renormalize = true}, format, random), {4 * 128});
  }
}

OP_CASE(ExpertsOfPublishedSizesInStaticW8A8) {
  const MatrixFormat format{.element = Element::int8, .input = {InputQuantization::Kind::fixed, 0.03F, -4}};
  check(experts_of_published_sizes({.top_k = 2}, format, random), {4 * 128});
}

OP_CASE(ExpertsOfPublishedSizesInGroups) {
  using enum op::Route::Scoring;
  for (const op::Route& route : {op::Route{3, true, 2.5F, sigmoid, random.vector(8, 0.3F, 0), 4, 2},
                                 {2, false, 16, softmax, std::nullopt, 2, 1}}) {
    check(experts_of_published_sizes(route, {Element::bf16}, random), {4 * 128, 2});
  }
}

}  // namespace
}  // namespace moraine::testing
