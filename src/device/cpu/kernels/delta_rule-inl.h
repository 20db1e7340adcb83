#pragma once

#include "device/cpu/kernels/rows-inl.h"
#include "device/cpu/kernels/tile-inl.h"

// The gated delta rule. Its form in chunks would give other bits than decoding does, so it goes token by
// token. But the columns of the matrix are independent: one panel of them goes through a run of tokens while
// it is in the L1 cache, and is read and written once for each.
namespace moraine::cpu::MORAINE_ISA {

class DeltaRule {
 public:
  explicit DeltaRule(const DeltaHead& head)
      : head_(head), key_dim_(head.spec.key_dim), value_dim_(head.spec.value_dim) {}

  void run(std::span<const DeltaToken> tokens) const {
    for (const DeltaToken& token : tokens) prepare(token);
    for (int panel = 0; panel < ceil_div(value_dim_, kPanelWidth); ++panel) advance_panel(tokens, panel);
    for (const DeltaToken& token : tokens) {
      rms_norm(row(token), head_.norm, value_dim_, row(token));
      (head_.has_sigmoid_gates ? sigmoid_mul : silu_mul)(token.gates, row(token), value_dim_, token.output);
    }
  }

 private:
  // Of a vector times a panel. Even and odd lines are summed apart, so that no addition waits for the last.
  struct Sums {
    MORAINE_INLINE void add(int parity, int v, float factor, Floats line) {
      parts[parity][v] = multiply_add(broadcast(factor), line, parts[parity][v]);
    }
    MORAINE_INLINE Floats total(int v) const { return parts[0][v] + parts[1][v]; }

    Floats parts[2][kVectorsPerPanel] = {};
  };

  // In a token's scratch. The row has its values, and then its outputs.
  static float* query(const DeltaToken& token) { return token.scratch; }
  float* key(const DeltaToken& token) const { return token.scratch + key_dim_; }
  float* row(const DeltaToken& token) const { return token.scratch + 2 * key_dim_; }
  float* decayed_key(const DeltaToken& token) const { return row(token) + value_dim_ + kPanelWidth; }

  // A head's channels are short runs in long rows, which the CPU cannot foresee. So with each panel of a
  // token goes a line of the rows that will take its place in the next run. There are at least two tokens.
  MORAINE_INLINE void fetch_next_run(std::span<const DeltaToken> tokens, const DeltaToken& token,
                                     int panel) const {
    const int64_t inputs =
        (tokens[1].projected - tokens[0].projected) * std::ssize(tokens) + panel * kPanelWidth;
    const int64_t outputs = (tokens[1].output - tokens[0].output) * std::ssize(tokens) + panel * kPanelWidth;
    for (const int column : head_.columns) __builtin_prefetch(token.projected + column + inputs, 0, kIntoL2);
    __builtin_prefetch(token.gates + inputs, 0, kIntoL2);
    __builtin_prefetch(token.output + outputs, 0, kIntoL2);
  }

  void prepare(const DeltaToken& token) const {
    convolve(token, head_.columns[0], 0, key_dim_);
    convolve(token, head_.columns[1], key_dim_, key_dim_);
    convolve(token, head_.columns[2], 2 * key_dim_, value_dim_);
    std::fill_n(row(token) + value_dim_, kPanelWidth, 0.0F);

    constexpr float kEpsilon = op::GatedDelta::kLengthEpsilon;
    float* q = query(token);
    float* k = key(token);
    scale(q, 1 / std::sqrt((sum_of_squares(q, key_dim_) + kEpsilon) * key_dim_), key_dim_, q);
    scale(k, 1 / std::sqrt(sum_of_squares(k, key_dim_) + kEpsilon), key_dim_, k);
    multiply_each(k, token.decays, key_dim_, decayed_key(token));
  }

  // Puts `size` channels through the convolution and silu, and moves their history on. They start at `column`
  // of the token's row, and at `first` of the head's own channels.
  void convolve(const DeltaToken& token, int column, int first, int size) const {
    const int last_tap = head_.spec.num_taps - 1;
    const int stride = head_.spec.channels_per_head();
    const Strided<const float> taps = head_.taps;
    const float* newest = token.projected + column;
    const float* before = token.before + matrix_floats(head_.spec) + first;
    float* after = token.after + matrix_floats(head_.spec) + first;
    float* result = token.scratch + first;
    for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
      Floats sum{};
      for (int tap = 0; tap <= last_tap; ++tap) {
        const Floats x = load(tap < last_tap ? before + tap * stride + i : newest + i, count);
        sum = multiply_add(x, load(taps[tap] + column + i, count), sum);
        if (tap > 0) store(after + (tap - 1) * stride + i, x, count);
      }
      store(result + i, sum / (1 + exp(-sum)), count);
    });
  }

  // Calls body(line, parity of the line).
  template <typename Body>
  MORAINE_INLINE void for_each_line(const Body& body) const {
    const int64_t count = key_dim_;
    for (int64_t line = 0; line + 1 < count; line += 2) {
      body(line, 0);
      body(line + 1, 1);
    }
    if (count % 2 == 1) body(count - 1, 0);
  }

  void advance_panel(std::span<const DeltaToken> tokens, int panel) const {
    const float* start = tokens[0].before + int64_t{panel} * key_dim_ * kPanelWidth;
    const float* first_key = decayed_key(tokens[0]);
    Sums recalled;
    for_each_line([&](int64_t line, int parity) MORAINE_INLINE_LAMBDA {
      MORAINE_UNROLL
      for (int v = 0; v < kVectorsPerPanel; ++v) {
        recalled.add(parity, v, first_key[line], load(start + line * kPanelWidth + v * kLanes));
      }
    });
    for (size_t i = 0; i + 1 < tokens.size(); ++i) {
      fetch_next_run(tokens, tokens[i], panel);
      recalled = update</*kIsLast=*/false>(tokens[i], panel, recalled, decayed_key(tokens[i + 1]));
    }
    update</*kIsLast=*/true>(tokens.back(), panel, recalled, start + key_dim_ * kPanelWidth);
  }

  // Returns what the `next` token's key recalls from the result. For the last token, that is the panel to
  // fetch.
  template <bool kIsLast>
  MORAINE_INLINE Sums update(const DeltaToken& token, int panel, const Sums& recalled,
                             const float* next) const {
    const int64_t offset = int64_t{panel} * key_dim_ * kPanelWidth;
    const float* before = token.before + offset;
    float* after = token.after + offset;
    const float* decays = token.decays;
    const float* q = query(token);
    const float* k = key(token);
    float* values = row(token) + panel * kPanelWidth;

    Floats corrections[kVectorsPerPanel];
    MORAINE_UNROLL
    for (int v = 0; v < kVectorsPerPanel; ++v) {
      corrections[v] = (load(values + v * kLanes) - recalled.total(v)) * token.strength;
    }
    Sums outputs;
    Sums recalled_next;
    for_each_line([&](int64_t line, int parity) MORAINE_INLINE_LAMBDA {
      if constexpr (kIsLast) __builtin_prefetch(next + line * kPanelWidth);
      const float decay = decays[line];
      const float key_part = k[line];
      const float query_part = q[line];
      const float next_part = kIsLast ? 0 : next[line];
      MORAINE_UNROLL
      for (int v = 0; v < kVectorsPerPanel; ++v) {
        const int64_t entry = line * kPanelWidth + v * kLanes;
        const Floats updated =
            multiply_add(broadcast(key_part), corrections[v], load(before + entry) * decay);
        store(after + entry, updated);
        outputs.add(parity, v, query_part, updated);
        if constexpr (!kIsLast) recalled_next.add(parity, v, next_part, updated);
      }
    });
    MORAINE_UNROLL
    for (int v = 0; v < kVectorsPerPanel; ++v) store(values + v * kLanes, outputs.total(v));
    return recalled_next;
  }

  const DeltaHead& head_;
  const int key_dim_;
  const int value_dim_;
};

inline void advance_delta(const DeltaHead& head, std::span<const DeltaToken> tokens) {
  DeltaRule(head).run(tokens);
}

}  // namespace moraine::cpu::MORAINE_ISA
