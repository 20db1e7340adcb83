#include "device/ascend/simulator/operators/attention.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/numbers.h"

namespace moraine::simulator {
namespace {

constexpr int64_t kTriangle = 2048;

// Reading all 4 MiB would dwarf a small model's attention, so a mask that has passed is only sampled.
void check_triangle(const Tensor& mask) {
  static const std::string steps = std::string(kTriangle, 0) + std::string(kTriangle, 1);
  thread_local const std::byte* passed = nullptr;
  const std::byte* bytes = mask.bytes();
  for (int64_t row = 0; row < kTriangle; row += mask.address == passed ? 89 : 1) {
    REQUIRE(std::memcmp(bytes + row * kTriangle, &steps[kTriangle - 1 - row], kTriangle) == 0,
            "attenMask must be 1 above the diagonal and 0 elsewhere, and its row ", row, " is not");
  }
  passed = mask.address;
}

struct Position {
  int64_t page;
  int64_t offset;
};

// Writes one head of the keys at `positions` as rows that are `stride` apart.
void gather(const Tensor& pages, const std::vector<Position>& positions, int64_t head, float* rows,
            int64_t stride) {
  if (!pages) return;
  const std::byte* bytes = pages.bytes();
  const int64_t size = size_of(pages.type);
  const size_t width = pages[3];
  for (const auto& [page, offset] : positions) {
    const int64_t element = page * pages.strides[0] + offset * pages.strides[1] + head * pages.strides[2];
    widen(pages.type, bytes + element * size, 1, std::span(rows, width));
    rows += stride;
  }
}

// Each head's query, with its rotary part behind it.
Floats joined_queries(const Sequence& sequence) {
  Floats plain = sequence.query.floats();
  if (!sequence.query_rope) return plain;
  const Floats rope = sequence.query_rope.floats();
  const int64_t width = sequence.query[2];
  const int64_t rope_width = sequence.query_rope[2];
  Floats joined;
  for (size_t row = 0; row < plain.size() / width; ++row) {
    joined.insert(joined.end(), plain.begin() + row * width, plain.begin() + (row + 1) * width);
    joined.insert(joined.end(), rope.begin() + row * rope_width, rope.begin() + (row + 1) * rope_width);
  }
  return joined;
}

// A query that sees no key gives zeros; one whose keys are all masked gives NaN.
void attend(const Attention& attention, const Sequence& sequence, const std::vector<Position>& positions) {
  const int64_t tokens = sequence.query[0];
  const int64_t heads = sequence.query[1];
  const int64_t group = heads / attention.key[2];
  const int64_t width = attention.key[3] + (attention.key_rope ? attention.key_rope[3] : 0);
  const int64_t value_width = attention.value[3];
  const Floats queries = joined_queries(sequence);
  Floats keys((sequence.keys + 1) * width);
  Floats values(sequence.keys * value_width);
  Floats scores(group * sequence.keys);
  Floats out(tokens * heads * value_width);
  for (int64_t kv_head = 0; kv_head < attention.key[2]; ++kv_head) {
    gather(attention.key, positions, kv_head, keys.data(), width);
    gather(attention.key_rope, positions, kv_head, keys.data() + attention.key[3], width);
    gather(attention.value, positions, kv_head, values.data(), value_width);
    for (int64_t token = 0; token < tokens; ++token) {
      const int64_t seen = std::clamp<int64_t>(token + sequence.ahead + 1, 0, sequence.keys);
      const int64_t first_row = token * heads + kv_head * group;
      const Ints hidden = sequence.mask.at(token).rows(0, seen).indices(2);
      dot_rows(&queries[first_row * width], group, keys.data(), seen, width, scores.data(), seen);
      for (int64_t member = 0; member < group; ++member) {
        const auto weights = std::span(scores).subspan(member * seen, seen);
        for (float& weight : weights) weight *= attention.scale;
        for (size_t i = 0; i < hidden.size(); ++i) weights[i] = hidden[i] ? -INFINITY : weights[i];
        softmax(weights);
        add_weighted(weights, values.data(),
                     std::span(out).subspan((first_row + member) * value_width, value_width));
      }
    }
  }
  sequence.out.store(out);
}

}  // namespace

void Attention::set_block_table(const Tensor& table) {
  block_table = table.of({ACL_INT32}).ranked(2).contiguous().not_empty();
  table.shaped({std::ssize(sequences), table[1]});
  for (const Sequence& sequence : sequences) {
    REQUIRE(sequence.keys <= table[1] * key[1], "blockTable is too narrow for ", sequence.keys, " keys");
  }
}

void Attention::set_triangle(const Tensor& mask) {
  REQUIRE(mask, "a causal sparseMode needs attenMask");
  mask.of(kMasks).contiguous().ranked(2, 4).shaped(
      with(with(Dims(mask.rank(), 1), -1, kTriangle), -2, kTriangle));
  triangle = mask;
}

void Attention::operator()() const {
  if (triangle) check_triangle(triangle);
  const int64_t page_size = key[1];
  for (size_t i = 0; i < sequences.size(); ++i) {
    const Sequence& sequence = sequences[i];
    if (sequence.query[0] == 0) continue;
    const Ints blocks = block_table.at(i).rows(0, ceil_div(sequence.keys, page_size)).indices(key[0]);
    std::vector<Position> positions(sequence.keys);
    for (int64_t at = 0; at < sequence.keys; ++at) {
      positions[at] = block_table ? Position{blocks[at / page_size], at % page_size}
                                  : Position{sequence.page, sequence.first_key + at};
    }
    attend(*this, sequence, positions);
  }
}

int64_t check_heads(int64_t heads, int64_t kv_heads) {
  REQUIRE(heads > 0 && heads <= 256, "numHeads must be 1 to 256, not ", heads);
  REQUIRE(kv_heads == 0 || (kv_heads > 0 && heads % kv_heads == 0), "numKeyValueHeads must divide numHeads");
  REQUIRE(kv_heads == 0 || !on_310p(), "on 310P numKeyValueHeads must be 0");
  return kv_heads == 0 ? heads : kv_heads;
}

Tensor as_bsnd(const Tensor& tensor, const std::string& layout, int64_t heads) {
  tensor.contiguous().not_empty().ranked(layout == "BSH" ? 3 : 4);
  if (layout == "BSH") {
    REQUIRE(tensor[2] % heads == 0, "H of ", tensor.name, " is ", tensor[2], ", not a multiple of ", heads,
            " heads");
    return tensor.reshaped({tensor[0], tensor[1], heads, tensor[2] / heads});
  }
  if (layout == "BNSD") return tensor.shaped(with(tensor.shape, 1, heads)).transposed(1, 2);
  return tensor.shaped(with(tensor.shape, 2, heads));
}

Tensor as_pages(const Tensor& cache, int64_t block_size, int64_t heads) {
  if (!cache) return {};
  if (cache.rank() == 5) lacks("caches in the NZ layout");
  REQUIRE(cache.rank() != 3 || cache[2] <= 65535, "H of ", cache.name, " is above 65535");
  Tensor pages = as_bsnd(cache, cache.rank() == 3 ? "BSH" : "BNSD", heads);
  REQUIRE(pages[1] == block_size, "the blocks of ", cache.name, " have ", pages[1], " tokens, not blockSize");
  return pages;
}

Ints batch_lengths(const Ints& lengths, int64_t batch, int64_t limit, const char* name) {
  REQUIRE(lengths.size() == 1 || std::ssize(lengths) >= batch, name, " has ", lengths.size(), " entries for ",
          batch, " sequences");
  Ints each = lengths;
  each.resize(batch, lengths[0]);
  for (const int64_t length : each) {
    REQUIRE(length >= 0 && length <= limit, name, " holds ", length, ", which is outside [0, ", limit, "]");
  }
  return each;
}

}  // namespace moraine::simulator
