#include <algorithm>
#include <bit>

#include "device/ascend/simulator/operators/attention.h"

namespace moraine::simulator {
namespace {

// Where each sequence of a TND tensor begins, and where the last ends.
Ints boundaries(Ints ends, int64_t tokens, const char* name) {
  ends.insert(ends.begin(), 0);
  REQUIRE(std::ranges::is_sorted(ends), name, " must be running sums, but it decreases");
  REQUIRE(ends.back() == tokens, name, " must end at T, ", tokens, ", not at ", ends.back());
  return ends;
}

// Checks keys and values against the queries, and makes pages of them.
void set_keys(Attention& attention, const Tensor& query, int64_t kv_heads, bool is_paged,
              int64_t block_size) {
  for (Tensor* tensor : {&attention.key, &attention.value, &attention.key_rope}) {
    if (!*tensor) continue;
    tensor->of({query.type}).contiguous().not_empty();
    if (is_paged) {
      *tensor = as_pages(*tensor, block_size, kv_heads);
    } else {
      const Dims shape = tensor->ranked(3).shaped(with(tensor->shape, 1, kv_heads)).shape;
      *tensor = tensor->reshaped({1, shape[0], shape[1], shape[2]});
    }
  }
  REQUIRE(attention.key[3] == query[2], "the heads of key are ", attention.key[3],
          " wide, and those of query ", query[2]);
  attention.value.shaped(with(attention.key.shape, 3, attention.value[3]));
  attention.key_rope.shaped(with(attention.key.shape, 3, 64));
}

void check_mla(const Attention& attention, int64_t heads) {
  const int64_t width = attention.key[3];
  REQUIRE(among(width, {128, 512}) && attention.value[3] == width,
          "with queryRope, the heads of query, key and value must all be 128 or 512 wide");
  REQUIRE(width == 128 || (attention.key[2] == 1 && heads <= 128 && std::has_single_bit<uint64_t>(heads)),
          "heads of 512 need one head of keys, and a power of two up to 128 of queries, not ", heads);
}

// The document gives three limits for the blocks of other widths. The tiling takes up to 512 tokens.
void check_gqa(const Attention& attention, int64_t heads, int64_t inner_precise, int64_t block_size) {
  const int64_t width = attention.key[3];
  const int64_t value_width = attention.value[3];
  const bool may_be_fast = heads == attention.key[2] && attention.key.type == ACL_FLOAT16;
  REQUIRE(inner_precise == 0 || (inner_precise == 1 && may_be_fast), "innerPrecise must be 0 here");
  if (among(Dims{width, value_width}, {{64, 64}, {128, 128}, {192, 128}})) return;
  REQUIRE(width == value_width && width <= 256 && width % 16 == 0, "heads of ", width, " with values of ",
          value_width, " are not supported: they must be equal multiples of 16 up to 256, or 192 and 128");
  REQUIRE(!attention.block_table || (block_size <= 512 && attention.key.is_contiguous()), "heads of ", width,
          " need a BnBsH cache with blocks of up to 512");
}

}  // namespace

OPERATOR(FusedInferAttentionScoreV4, TensorArg query_arg, ListArg key, ListArg value, TensorArg pse,
         TensorArg mask_arg, IntsArg query_lengths, IntsArg key_lengths, TensorArg dequant_scale1,
         TensorArg quant_scale1, TensorArg dequant_scale2, TensorArg quant_scale2, TensorArg quant_offset2,
         TensorArg antiquant_scale, TensorArg antiquant_offset, TensorArg block_table,
         TensorArg query_padding, TensorArg key_padding, TensorArg key_scale, TensorArg key_offset,
         TensorArg value_scale, TensorArg value_offset, TensorArg key_prefix, TensorArg value_prefix,
         IntsArg prefix_length, TensorArg query_rope_arg, TensorArg key_rope, TensorArg key_rope_scale,
         TensorArg query_scale, TensorArg sink, int64_t heads, double scale, int64_t /*pre_tokens*/,
         int64_t /*next_tokens*/, const char* layout, int64_t kv_heads, int64_t sparse_mode,
         int64_t inner_precise, int64_t block_size, int64_t antiquant_mode, bool wants_lse, int64_t key_mode,
         int64_t value_mode, int64_t query_mode, TensorArg out_arg, TensorArg /*lse*/) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    not_on_310p();
    if (text_or(layout, "") != "TND") lacks("layouts other than TND");
    lacks_any({{"pseShift", pse},
               {"deqScale1", dequant_scale1},
               {"quantScale1", quant_scale1},
               {"deqScale2", dequant_scale2},
               {"quantScale2", quant_scale2},
               {"quantOffset2", quant_offset2},
               {"antiquantScale", antiquant_scale},
               {"antiquantOffset", antiquant_offset},
               {"queryPaddingSize", query_padding},
               {"kvPaddingSize", key_padding},
               {"keyAntiquantScale", key_scale},
               {"keyAntiquantOffset", key_offset},
               {"valueAntiquantScale", value_scale},
               {"valueAntiquantOffset", value_offset},
               {"keySharedPrefix", key_prefix},
               {"valueSharedPrefix", value_prefix},
               {"actualSharedPrefixLen", prefix_length},
               {"keyRopeAntiquantScale", key_rope_scale},
               {"dequantScaleQuery", query_scale},
               {"learnableSink", sink}});
    if (antiquant_mode || key_mode || value_mode || !among(query_mode, {0, 3})) lacks("quantised attention");
    if (wants_lse) lacks("softmaxLse");
    if (sparse_mode == 4) lacks("sparseMode 4");
    REQUIRE(among(sparse_mode, {0, 3}), "with TND, sparseMode must be 0, 3 or 4");
    REQUIRE(inner_precise >= 0 && inner_precise <= 3, "innerPrecise must be 0 to 3");
    REQUIRE(!query_rope_arg == !key_rope, "queryRope and keyRope must be given together");
    REQUIRE(!block_table || (block_size > 0 && block_size % 16 == 0 && block_size <= 1024),
            "blockSize must be a multiple of 16 up to 1024, not ", block_size);

    const Tensor query = call.input("query", query_arg).of(kHalves).ranked(3).contiguous().not_empty();
    query.shaped(with(query.shape, 1, heads));
    const Tensor query_rope = call.optional_input("queryRope", query_rope_arg)
                                  .of({query.type})
                                  .shaped(with(query.shape, 2, 64))
                                  .contiguous();
    Attention attention{.key = call.input("key", call.only("key", key)),
                        .key_rope = call.optional_input("keyRope", key_rope),
                        .value = call.input("value", call.only("value", value)),
                        .scale = static_cast<float>(scale)};
    set_keys(attention, query, check_heads(heads, kv_heads), block_table != nullptr, block_size);
    const Tensor out = call.output("attentionOut", out_arg)
                           .of({query.type})
                           .shaped(with(query.shape, 2, attention.value[3]))
                           .contiguous();

    // The lengths of keys are running sums too, unless the keys are paged.
    const Ints starts =
        boundaries(call.ints("actualSeqLengths", query_lengths), query[0], "actualSeqLengths");
    Ints keys = call.ints("actualSeqLengthsKv", key_lengths);
    REQUIRE(keys.size() + 1 == starts.size(), "actualSeqLengths and actualSeqLengthsKv differ in size");
    keys = block_table ? batch_lengths(keys, std::ssize(keys), Sequence::kAll, "actualSeqLengthsKv")
                       : boundaries(keys, attention.key[1], "actualSeqLengthsKv");
    for (size_t i = 0; i + 1 < starts.size(); ++i) {
      const int64_t begin = starts[i];
      const int64_t end = starts[i + 1];
      Sequence sequence{query.rows(begin, end), query_rope.rows(begin, end), out.rows(begin, end)};
      sequence.first_key = keys[i];
      sequence.keys = block_table ? keys[i] : keys[i + 1] - keys[i];
      if (sparse_mode == 3) sequence.ahead = sequence.keys - (end - begin);
      attention.sequences.push_back(std::move(sequence));
    }

    if (block_table) attention.set_block_table(call.input("blockTable", block_table));
    REQUIRE(sparse_mode == 3 || !mask_arg, "with TND and sparseMode 0, attenMask must be null");
    if (sparse_mode == 3) attention.set_triangle(call.optional_input("attenMask", mask_arg));
    key_rope ? check_mla(attention, heads) : check_gqa(attention, heads, inner_precise, block_size);
    call.add_workspace(out.count() * size_of(ACL_FLOAT));
    call.runs(std::move(attention));
  });
}

}  // namespace moraine::simulator
