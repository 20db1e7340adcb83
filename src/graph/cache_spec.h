#pragma once

#include <algorithm>
#include <compare>
#include <optional>

#include "base/numbers.h"
#include "checkpoint/weights.h"

// What layers remember of a sequence from one step to the next.
namespace moraine {

// How much of a sequence a layer keeps. Layers that agree in this are a cache group, and share a block table.
struct Retention {
  enum class Kind {
    full,       // blocks of positions, all of them
    sliding,    // blocks of positions, as long as they are in the window
    recurrent,  // one state for all positions so far, which is the group's block
  };

  Kind kind = Kind::full;
  int window = 0;
  int compress_ratio = 1;  // of a full group: so many positions make one entry, which lies with their last

  bool is_paged() const { return kind != Kind::recurrent; }

  // Of a sliding group: the most blocks that one token reads.
  int blocks_in_window(int block_size) const { return ceil_div(window - 1, block_size) + 1; }

  int entries_per_block(int block_size) const { return ceil_div(block_size, compress_ratio); }

  // Where entries lie further apart than a block is long, a table has no block for the places in between.
  int positions_per_block(int block_size) const { return std::max(block_size, compress_ratio); }
  int count_blocks(int table_length, int block_size) const {
    return static_cast<int>(int64_t{table_length} * block_size / positions_per_block(block_size));
  }
  bool has_block(int index, int block_size) const {
    return count_blocks(index + 1, block_size) > count_blocks(index, block_size);
  }

  auto operator<=>(const Retention&) const = default;
};

inline constexpr Retention kRecurrent{Retention::Kind::recurrent};

// The paged state of one layer: for each head keys and values, or plain rows.
struct CacheSpec {
  struct Scales {
    CacheQuantization keys;
    CacheQuantization values;
  };

  static constexpr int kNarrowestInt16Head = 16;
  static constexpr int kWidestIntegerHead = 1024;

  int num_heads = 0;
  int head_dim = 0;
  std::optional<Scales> int8;  // if the checkpoint asks for that, whatever the other layers hold

  // If set, there is one head and no values: a key is a latent of this size, then its rotary part.
  std::optional<int> latent_rank;

  std::optional<Scales> narrow;  // what keeps each channel within the range of fp16, fp8 or an integer

  std::optional<int> window;  // how many keys a query sees, its own included

  bool holds_rows = false;  // which op::CacheRows writes, and whose meaning is up to those that read them
  int compress_ratio = 1;   // of such rows; see Retention
  bool is_exact = false;    // fp32, whatever the other layers hold

  bool has_values() const { return !holds_rows && !latent_rank; }
  int width() const { return num_heads * head_dim; }
  int values_per_entry() const { return (has_values() ? 2 : 1) * width(); }
  Retention retention() const {
    return {window ? Retention::Kind::sliding : Retention::Kind::full, window.value_or(0), compress_ratio};
  }

  bool ends_entry(int position) const { return (position + 1) % compress_ratio == 0; }
  int last_position_of(int entry) const { return (entry + 1) * compress_ratio - 1; }
  Range visible_entries(int position) const {
    const int end = (position + 1) / compress_ratio;
    return {std::max(end - window.value_or(end), 0), end};
  }

  // In a model whose caches are of the type `usual`. Integers are for keys and values, so plain rows take the
  // float of that size.
  Element element(Element usual) const {
    if (is_exact) return Element::f32;
    if (int8) return Element::int8;
    if (usual != Element::int8 && usual != Element::int16) return usual;
    if (!has_values()) return usual == Element::int8 ? Element::fp8 : Element::f16;
    const bool fits =
        head_dim <= kWidestIntegerHead && (usual == Element::int8 || head_dim >= kNarrowestInt16Head);
    return fits ? usual : Element::f16;
  }
  const Scales* scales(Element usual) const {
    if (int8) return &*int8;
    return usual != Element::f32 && usual != Element::bf16 && narrow ? &*narrow : nullptr;
  }

  // Whether it holds integers, with a step for each token's key and value in each head. Those of int8 are
  // floats beside the codes, and those of int16 are among the codes' bits.
  bool has_steps(Element usual) const {
    return !int8 && (element(usual) == Element::int8 || element(usual) == Element::int16);
  }
  int step_bytes_per_head(Element usual) const { return has_steps(usual) && usual == Element::int8 ? 8 : 0; }
};

// What one layer of the gated delta rule remembers of a sequence. Each value head has a matrix, and its own
// copy of the last inputs of its convolution, so that heads depend on nothing but themselves.
struct StateSpec {
  int num_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int num_taps = 1;

  int channels_per_head() const { return 2 * key_dim + value_dim; }
  int history_floats() const { return (num_taps - 1) * channels_per_head(); }
  int64_t floats() const { return num_heads * (int64_t{key_dim} * value_dim + history_floats()); }
};

}  // namespace moraine
