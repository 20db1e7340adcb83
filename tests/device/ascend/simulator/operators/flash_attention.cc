#include "device/ascend/simulator/operators/attention.h"

// The two older operators, which are all that 310P has.
namespace moraine::simulator {
namespace {

std::string padded_layout(const char* name) {
  std::string layout = text_or(name, "");
  if (layout == "TND" || layout == "BNSD_BSND") lacks("this operator's layout " + layout);
  REQUIRE(among(layout, {"BSH", "BSND", "BNSD"}), "inputLayout must be BSH, BSND or BNSD, not '", layout,
          "'");
  return layout;
}

void check_padded_keys(const Attention& attention, const Tensor& query, bool is_paged) {
  attention.key.of({query.type}).shaped(with(attention.key.shape, 3, query[3]));
  attention.value.like(attention.key);
  REQUIRE(is_paged || attention.key[0] == query[0], "query and key differ in B");
  REQUIRE(query[3] <= 512, "heads must be at most 512 wide, not ", query[3]);
}

void check_prompt_limits(const Tensor& query, int64_t keys, const std::string& layout, bool has_mask) {
  REQUIRE(layout == "BNSD" || query[2] * query[3] < 65535, "N * D must be under 65535");
  if (!on_310p()) return REQUIRE(query[0] <= (query[3] % 16 == 0 ? 65536 : 128), "B is too large");
  REQUIRE(query[0] <= (layout == "BSH" ? 300 : 128), "on 310P B must be at most 128, or 300 with BSH");
  REQUIRE(query[1] <= 65535 && keys <= 65535, "on 310P S must be at most 65535");
  REQUIRE(!has_mask || (query[1] == keys && keys % 128 == 0),
          "on 310P a mask needs as many queries as keys, and a multiple of 128");
}

// A whole mask as [B, queries, keys].
Tensor full_mask(const Tensor& mask, const Tensor& query, int64_t keys) {
  if (!mask) return {};
  mask.of(on_310p() ? Types{ACL_BOOL} : kMasks).contiguous().ranked(2, 4).not_empty();
  const int64_t batch = mask.rank() == 2 ? 1 : mask[0];
  REQUIRE(among(batch, {1, query[0]}) && mask[-2] >= query[1] && mask[-1] >= keys &&
              (mask.rank() < 4 || mask[1] == 1),
          "attenMask of shape ", mask.shape, " does not cover ", query[1], " queries and ", keys, " keys");
  return mask.reshaped({batch, mask[-2], mask[-1]}).broadcast_to({query[0], mask[-2], mask[-1]});
}

}  // namespace

OPERATOR(IncreFlashAttentionV4, TensorArg query_arg, ListArg key_arg, ListArg value_arg, TensorArg pse,
         TensorArg mask, IntsArg lengths, TensorArg dequant_scale1, TensorArg quant_scale1,
         TensorArg dequant_scale2, TensorArg quant_scale2, TensorArg quant_offset2, TensorArg antiquant_scale,
         TensorArg antiquant_offset, TensorArg block_table, TensorArg key_padding, int64_t heads,
         double scale, const char* layout_arg, int64_t kv_heads, int64_t block_size, int64_t inner_precise,
         TensorArg out_arg) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    lacks_any({{"pseShift", pse},
               {"attenMask", mask},
               {"dequantScale1", dequant_scale1},
               {"quantScale1", quant_scale1},
               {"dequantScale2", dequant_scale2},
               {"quantScale2", quant_scale2},
               {"quantOffset2", quant_offset2},
               {"antiquantScale", antiquant_scale},
               {"antiquantOffset", antiquant_offset},
               {"kvPaddingSize", key_padding}});
    if (!block_table) lacks("keys that are not paged");
    const std::string layout = padded_layout(layout_arg);
    kv_heads = check_heads(heads, kv_heads);
    REQUIRE(among(inner_precise, {0, 1}), "innerPrecise must be 0 or 1");
    REQUIRE(block_size > 0 && block_size % 16 == 0 && block_size <= 512,
            "blockSize must be a multiple of 16 up to 512, not ", block_size);

    const Tensor given = call.input("query", query_arg).of(kHalves);
    const Tensor query = as_bsnd(given, layout, heads);
    const Tensor out = as_bsnd(call.output("attentionOut", out_arg).like(given), layout, heads);
    REQUIRE(query[1] == 1, "S of query must be 1, not ", query[1]);
    REQUIRE(query[0] <= (on_310p() ? 256 : 65536), "B is ", query[0], ", above 65536, or 256 on 310P");
    const Tensor key = call.input("key", call.only("key", key_arg)).ranked(3, layout == "BNSD" ? 4 : 3);
    const Tensor value = call.input("value", call.only("value", value_arg)).like(key);
    Attention attention{.key = as_pages(key, block_size, kv_heads),
                        .value = as_pages(value, block_size, kv_heads),
                        .scale = static_cast<float>(scale)};
    check_padded_keys(attention, query, true);
    const Ints keys = batch_lengths(call.ints("actualSeqLengths", lengths), query[0],
                                    on_310p() ? 65536 : Sequence::kAll, "actualSeqLengths");
    for (int64_t i = 0; i < query[0]; ++i) {
      attention.sequences.push_back({.query = query.at(i), .out = out.at(i), .keys = keys[i]});
    }
    attention.set_block_table(call.input("blocktable", block_table));
    call.add_workspace(out.count() * size_of(ACL_FLOAT));
    call.runs(std::move(attention));
  });
}

OPERATOR(PromptFlashAttentionV3, TensorArg query_arg, TensorArg key, TensorArg value, TensorArg pse,
         TensorArg mask_arg, IntsArg query_lengths, IntsArg key_lengths, TensorArg dequant_scale1,
         TensorArg quant_scale1, TensorArg dequant_scale2, TensorArg quant_scale2, TensorArg quant_offset2,
         int64_t heads, double scale, int64_t pre_tokens, int64_t next_tokens, const char* layout_arg,
         int64_t kv_heads, int64_t sparse_mode, int64_t inner_precise, TensorArg out_arg) {
  return prepare(__func__, workspace_size, executor, [&](Call& call) {
    lacks_any({{"pseShift", pse},
               {"deqScale1", dequant_scale1},
               {"quantScale1", quant_scale1},
               {"deqScale2", dequant_scale2},
               {"quantScale2", quant_scale2},
               {"quantOffset2", quant_offset2}});
    const std::string layout = padded_layout(layout_arg);
    kv_heads = check_heads(heads, kv_heads);
    REQUIRE(inner_precise >= 0 && inner_precise <= 3, "innerPrecise must be 0 to 3");
    REQUIRE(!on_310p() ||
                (sparse_mode == 0 && pre_tokens == Sequence::kAll && among(next_tokens, {0, Sequence::kAll})),
            "on 310P sparseMode must be 0, preTokens 2147483647, and nextTokens that or 0");
    if (!among(sparse_mode, {0, 3})) lacks(join({"sparseMode ", sparse_mode}));

    const Tensor given = call.input("query", query_arg).of(kHalves);
    const Tensor query = as_bsnd(given, layout, heads);
    const Tensor out = as_bsnd(call.output("attentionOut", out_arg).like(given), layout, heads);
    Attention attention{.key = as_bsnd(call.input("key", key), layout, kv_heads),
                        .value = as_bsnd(call.input("value", value), layout, kv_heads),
                        .scale = static_cast<float>(scale)};
    check_padded_keys(attention, query, false);
    check_prompt_limits(query, attention.key[1], layout, mask_arg != nullptr);
    Tensor mask = call.optional_input("attenMask", mask_arg);
    if (sparse_mode == 3) attention.set_triangle(std::exchange(mask, {}));
    mask = full_mask(mask, query, attention.key[1]);
    if (mask && pre_tokens < query[1]) lacks("a band that preTokens limits");

    const auto lengths = [&](const char* name, IntsArg array, int64_t most) {
      return batch_lengths(array ? call.ints(name, array) : Ints{most}, query[0], most, name);
    };
    const Ints tokens = lengths("actualSeqLengths", query_lengths, query[1]);
    const Ints keys = lengths("actualSeqLengthsKv", key_lengths, attention.key[1]);
    for (int64_t i = 0; i < query[0]; ++i) {
      Sequence sequence{query.at(i).rows(0, tokens[i]), {}, out.at(i).rows(0, tokens[i]), i, 0, keys[i]};
      sequence.mask = mask.at(i);
      if (mask) sequence.ahead = std::min(next_tokens, Sequence::kAll);
      if (sparse_mode == 3) sequence.ahead = keys[i] - tokens[i];
      attention.sequences.push_back(std::move(sequence));
    }
    call.add_workspace(out.count() * size_of(ACL_FLOAT));
    call.runs(std::move(attention));
  });
}

}  // namespace moraine::simulator
