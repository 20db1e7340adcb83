#pragma once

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

  bool is_paged() const { return kind != Kind::recurrent; }

  // Of a sliding group: the most blocks that one token reads.
  int blocks_in_window(int block_size) const { return ceil_div(window - 1, block_size) + 1; }

  auto operator<=>(const Retention&) const = default;
};

inline constexpr Retention kRecurrent{Retention::Kind::recurrent};

// The paged state of one attention layer: keys and values for each head, or one latent for all of them.
struct CacheSpec {
  struct Scales {
    CacheQuantization keys;
    CacheQuantization values;
  };

  int num_heads = 0;
  int head_dim = 0;
  std::optional<Scales> int8;  // if the checkpoint asks for that, whatever the other layers hold

  // If set, there is one head and no values: a key is a latent of this size, then its rotary part.
  std::optional<int> latent_rank;

  std::optional<Scales> fp16;  // what keeps each channel within that type's narrow range

  std::optional<int> window;  // how many keys a query sees, its own included

  int width() const { return num_heads * head_dim; }
  int values_per_token() const { return (latent_rank ? 1 : 2) * width(); }
  Retention retention() const { return window ? Retention{Retention::Kind::sliding, *window} : Retention(); }

  // In a model whose caches are of the type `usual`.
  Element element(Element usual) const { return int8 ? Element::int8 : usual; }
  const Scales* scales(Element usual) const {
    if (int8) return &*int8;
    return usual == Element::f16 && fp16 ? &*fp16 : nullptr;
  }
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
