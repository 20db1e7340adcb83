#include <cmath>

#include "device/ops/suite.h"

namespace moraine::testing {
namespace {

CacheId cached(GraphBuilder& builder, Value x, CacheSpec spec) {
  spec.num_heads = std::max(spec.num_heads, 1);
  spec.head_dim = builder.width(x) / spec.num_heads;
  spec.holds_rows = true;
  const CacheId cache = builder.add_cache(spec);
  builder.apply(op::CacheRows{cache}, x);
  return cache;
}

CacheId history_of(GraphBuilder& builder, Value x, int window) {
  return cached(builder, x, {.window = window, .is_exact = true});
}

// Cuts the input into runs of these widths.
template <size_t kCount>
std::array<Value, kCount> input_parts(GraphBuilder& builder, const std::array<int, kCount>& widths) {
  const Value x = builder.input(kInput, std::reduce(widths.begin(), widths.end()));
  std::array<Value, kCount> parts;
  for (int i = 0, first = 0; i < int{kCount}; first += widths[i++]) {
    parts[i] = pick(builder, x, {Range{0, widths[i]} + first});
  }
  return parts;
}

// Small whole numbers have exact products in any order, and many equal scores.
void make_whole(Trial& trial) {
  for (float& value : trial.input) value = std::round(value);
}

OP_CASE(RecentRows) {
  GraphBuilder builder;
  const CacheId history = history_of(builder, builder.input(kInput, 19), 10);
  Trial trial(builder, builder.apply(op::RecentRows{history, {9, 0, 3}}), {40, 2}, random);
  trial.block_size = 4;
  trial.cache_element = Element::bf16;
  check(trial, {0});
}

OP_CASE(PoolRows) {
  for (const auto& [ratio, parts] : {std::pair(4, 1), {1, 2}, {3, 2}, {4, 4}, {21, 2}}) {
    GraphBuilder builder;
    op::PoolRows pool{.ratio = ratio, .overlaps = parts == 4};
    pool.history = history_of(builder, builder.input(kInput, parts * 19), pool.num_pooled());
    if (parts > 1) pool.bias = random.vector(ratio * parts * 19 / 2, 1, 0);
    Trial trial(builder, builder.apply(pool), {50, 7}, random, 3);
    trial.block_size = 5;
    check(trial, {4 * pool.num_pooled()});
  }
}

OP_CASE(NgramEmbed) {
  GraphBuilder builder;
  const CacheId history = history_of(builder, builder.apply(op::TokenId{}), 3);
  const op::NgramEmbed embed{.table = builder.add_matrix(random.matrix(42, 9, {})),
                             .heads = {{2, {0, 11}}, {3, {11, 24}}, {3, {24, 41}}},
                             .multipliers = {0x1234'5678'9abc'def1, 77, -5},
                             .separator = 6};
  check({builder, builder.apply(embed, builder.apply(op::RecentRows{history, {0, 1, 2}})), {20, 5}, random},
        {0});
}

OP_CASE(Rotate) {
  for (const op::Rotate rotation :
       {op::Rotate{40}, {43, 5, true}, {43, 3, true, true}, {38, 0, false, true}}) {
    GraphBuilder builder;
    const Value angles = builder.apply(op::RopeAngles{random.floats(19, 0.3F)});
    check(
        {builder, builder.apply(rotation, builder.input(kInput, 3 * rotation.head_dim), angles), {9}, random},
        {2});
  }
}

// Attention that weighs all keys alike shows which are selected: it gives the mean of their values.
OP_CASE(SelectKeys) {
  struct Shape {
    int heads, dim, ratio, block_size, tokens;
    op::SelectKeys select;
  };
  for (auto [heads, dim, ratio, block_size, tokens, select] :
       {Shape{5, 19, 1, 16, 150, {.top_k = 7}},
        {1, 2, 1, 16, 1100, {.top_k = 3}},
        {4, 32, 4, 6, 90, {.top_k = 5, .gives_positions = true, .with_tail = true}},
        {2, 3, 3, 16, 40, {.top_k = 1, .gives_positions = true}},
        {3, 5, 7, 4, 90, {.top_k = 4}}}) {
    SCOPED_TRACE(::testing::Message() << heads << " heads of " << dim);
    GraphBuilder builder;
    const auto [queries, weights, keys, values] = input_parts<4>(builder, {heads * dim, heads, dim, 6});
    select.cache = cached(builder, keys, {.compress_ratio = ratio});
    const Value selection =
        heads == 4 ? builder.apply(select, queries) : builder.apply(select, queries, weights);
    const CacheId cache = cached(builder, values, {.compress_ratio = select.gives_positions ? 1 : ratio});
    Trial trial(builder, builder.apply(op::SparseAttention{{cache}, 6, {0, 6}, 0}, values, selection),
                {tokens, 9}, random, 2);
    trial.block_size = block_size;
    trial.cache_element = heads == 5 ? Element::f16 : Element::f32;
    make_whole(trial);
    check(trial, {select.top_k * ratio});
  }
}

// On a GPU these are scored by tensor cores. One sequence in small steps has its keys split among blocks, and
// a long one fills a block's shortlist.
OP_CASE(SelectKeysOfSixteenBits) {
  for (const auto& [heads, dim, tokens, top_k, element] : {std::tuple(3, 8, 640, 40, Element::f16),
                                                           {70, 136, 20, 5, Element::bf16},
                                                           {9, 40, 60, 9, Element::f16}}) {
    SCOPED_TRACE(::testing::Message() << heads << " heads of " << dim);
    GraphBuilder builder;
    const auto [queries, weights, keys, values] = input_parts<4>(builder, {heads * dim, heads, dim, 2});
    const Value selection = builder.apply(op::SelectKeys{cached(builder, keys, {}), top_k}, queries, weights);
    const op::SparseAttention mean{{cached(builder, values, {})}, 2, {0, 2}, 0};
    Trial trial(builder, builder.apply(mean, values, selection), {tokens}, random, 2);
    trial.cache_element = element;
    make_whole(trial);
    check(trial, {top_k, 0, {2}});
  }
}

TEST_P(Ops, OfEqualKeysTheEarliestAreSelected) {
  GraphBuilder builder;
  const Value ids = builder.apply(op::TokenId{});
  const Value selection = builder.apply(op::SelectKeys{cached(builder, builder.scale(ids, 0), {}), 3}, ids);
  const op::SparseAttention mean{{cached(builder, ids, {})}, 1, {0, 1}, 0};
  const Trial trial(builder, builder.apply(mean, ids, selection), {200}, random);
  if (can_run(trial.graph)) {
    EXPECT_EQ(trial.run(target()).back(), Row{1});
  }
}

OP_CASE(SparseAttention) {
  struct Shape {
    int kv_heads, group, row, key_dim;
    Range values;
    int tokens;
    Element element = Element::f32;
  };
  for (const auto [kv_heads, group, row, key_dim, values, tokens, element] :
       {Shape{2, 3, 34, 17, {17, 34}, 140},
        {1, 70, 9, 9, {0, 5}, 20},
        {3, 1, 2, 1, {1, 2}, 300, Element::bf16},
        {2, 2, 40, 16, {16, 40}, 40, Element::f16},
        {1, 8, 80, 80, {0, 64}, 30, Element::f16}}) {
    SCOPED_TRACE(::testing::Message() << "rows of " << row);
    GraphBuilder builder;
    const auto [queries, rows] = input_parts<2>(builder, {kv_heads * group * key_dim, kv_heads * row});
    const CacheQuantization scales{random.vector(kv_heads * row, 0.1F), random.vector(kv_heads * row, 0, 0)};
    const CacheId cache = cached(builder, rows, {.num_heads = kv_heads, .narrow = {{scales, scales}}});
    const op::SparseAttention attend{{cache}, key_dim, values, 1 / std::sqrt(static_cast<float>(key_dim))};
    Trial trial(builder, builder.apply(attend, queries), {tokens, 3}, random);
    trial.cache_element = element;
    check(trial, {key_dim + tokens, element == Element::f32 || key_dim % 8 != 0 ? 0 : 1});
  }
}

OP_CASE(SparseAttentionOverAWindowAndCompressedRows) {
  for (const auto& [window, ratio] : {std::pair(5, 4), {130, 20}}) {
    GraphBuilder builder;
    const auto [queries, near, far] = input_parts<3>(builder, {3 * 20, 20, 20});
    const op::SparseAttention attend{
        {cached(builder, near, {.window = window}), cached(builder, far, {.compress_ratio = ratio})},
        20,
        {0, 20},
        0.25F,
        random.vector(3, 1, 2)};
    check({builder, builder.apply(attend, queries), {170, 3}, random}, {20 + 170});
  }
}

// As DeepSeek-V4: each cache has its own scales, and the first tokens see no compressed row. The second has
// more heads than a GPU's tile, and the first selects enough to be split.
OP_CASE(SparseAttentionOverAWindowAndASelection) {
  for (const auto& [heads, dim, top_k, tokens] : {std::tuple(2, 16, 135, 290), {18, 512, 3, 12}}) {
    SCOPED_TRACE(dim);
    GraphBuilder builder;
    const auto [queries, near, far] = input_parts<3>(builder, {heads * dim, dim, dim});
    const auto scales = [&, dim = dim] {
      const CacheQuantization own{random.vector(dim, 0.1F), random.vector(dim, 0, 0)};
      return CacheSpec::Scales{own, own};
    };
    // A head's product with a key is exact, so both sides select alike.
    const Value ids = builder.apply(op::TokenId{});
    const Value selection =
        builder.apply(op::SelectKeys{cached(builder, ids, {.compress_ratio = 2}), top_k}, ids);
    const op::SparseAttention attend{{cached(builder, near, {.narrow = scales(), .window = 5}),
                                      cached(builder, far, {.narrow = scales(), .compress_ratio = 2})},
                                     dim,
                                     {0, dim},
                                     1 / std::sqrt(static_cast<float>(dim)),
                                     random.vector(heads, 1, 2)};
    Trial trial(builder, builder.apply(attend, queries, selection), {tokens}, random);
    trial.cache_element = Element::f16;
    check(trial, {dim + top_k, 1, {2}});
  }
}

}  // namespace
}  // namespace moraine::testing
