#pragma once

#include "device/cpu/kernels/rows-inl.h"
#include "device/cpu/kernels/tile-inl.h"

// The gated delta rule, one token at a time. Its form in chunks would be faster over a prompt, but would give
// other bits than decoding does, and the rule is a small part of a layer's work.
namespace moraine::cpu::MORAINE_ISA {

// Puts `size` channels through the convolution and silu, and moves their history on. They start at `column`
// of the token's row, and at `first` of the head's own channels.
inline void convolve(const DeltaToken& token, int column, int first, int size) {
  const int last_tap = token.spec.num_taps - 1;
  const int stride = token.spec.channels_per_head();
  const float* before = token.before + matrix_floats(token.spec) + first;
  float* after = token.after + matrix_floats(token.spec) + first;
  for_each_vector(size, [&](int i, int count) MORAINE_INLINE_LAMBDA {
    Floats sum{};
    for (int tap = 0; tap <= last_tap; ++tap) {
      const Floats x = load(tap < last_tap ? before + tap * stride + i : token.projected + column + i, count);
      sum = multiply_add(x, load(token.taps[tap] + column + i, count), sum);
      if (tap > 0) store(after + (tap - 1) * stride + i, x, count);
    }
    store(token.scratch + first + i, sum / (1 + exp(-sum)), count);
  });
}

// The columns of the matrix are independent. These panels of it take their values from `row`, and leave their
// outputs there.
template <int kPanels>
void advance_panels(const DeltaToken& token, const float* query, const float* key, const float* decayed_key,
                    int first_panel, float* row) {
  const int key_dim = token.spec.key_dim;
  const float* before = token.before;
  float* after = token.after;
  const float* decays = token.decays;
  const auto entry = [&](int64_t k, int panel, int v) MORAINE_INLINE_LAMBDA {
    return (int64_t{first_panel + panel} * key_dim + k) * kPanelWidth + v * kLanes;
  };
  const auto place = [&](int panel, int v) MORAINE_INLINE_LAMBDA {
    return row + (first_panel + panel) * kPanelWidth + v * kLanes;
  };

  const float* const keys[1] = {decayed_key};
  Floats corrections[1][kPanels][kVectorsPerPanel] = {};
  accumulate(corrections, keys, {0, key_dim}, [&](int64_t k, int panel, int v) MORAINE_INLINE_LAMBDA {
    return load(before + entry(k, panel, v));
  });
  for_each_sum<1, kPanels>([&](int, int panel, int v) MORAINE_INLINE_LAMBDA {
    corrections[0][panel][v] = (load(place(panel, v)) - corrections[0][panel][v]) * token.strength;
  });

  const float* const queries[1] = {query};
  Floats outputs[1][kPanels][kVectorsPerPanel] = {};
  accumulate(outputs, queries, {0, key_dim}, [&](int64_t k, int panel, int v) MORAINE_INLINE_LAMBDA {
    const Floats updated = multiply_add(broadcast(key[k]), corrections[0][panel][v],
                                        load(before + entry(k, panel, v)) * decays[k]);
    store(after + entry(k, panel, v), updated);
    return updated;
  });
  for_each_sum<1, kPanels>([&](int, int panel, int v)
                               MORAINE_INLINE_LAMBDA { store(place(panel, v), outputs[0][panel][v]); });
}

inline void advance_delta(const DeltaToken& token) {
  const int key_dim = token.spec.key_dim;
  const int value_dim = token.spec.value_dim;
  float* query = token.scratch;
  float* key = query + key_dim;
  float* row = key + key_dim;
  convolve(token, token.columns[0], 0, key_dim);
  convolve(token, token.columns[1], key_dim, key_dim);
  convolve(token, token.columns[2], 2 * key_dim, value_dim);
  std::fill_n(row + value_dim, kPanelWidth, 0.0F);

  constexpr float kEpsilon = op::GatedDelta::kLengthEpsilon;
  scale(query, 1 / std::sqrt((sum_of_squares(query, key_dim) + kEpsilon) * key_dim), key_dim, query);
  scale(key, 1 / std::sqrt(sum_of_squares(key, key_dim) + kEpsilon), key_dim, key);
  float* decayed_key = row + value_dim + kPanelWidth;
  multiply_each(key, token.decays, key_dim, decayed_key);

  // Each vector of a line needs two registers: for its correction and for its output.
  constexpr int kPanels = panels_per_tile(kFloatAccumulators, 2);
  const int num_panels = ceil_div(value_dim, kPanelWidth);
  int panel = 0;
  for (; panel + kPanels <= num_panels; panel += kPanels) {
    advance_panels<kPanels>(token, query, key, decayed_key, panel, row);
  }
  for (; panel < num_panels; ++panel) advance_panels<1>(token, query, key, decayed_key, panel, row);

  rms_norm(row, token.norm, value_dim, row);
  (token.has_sigmoid_gates ? sigmoid_mul : silu_mul)(token.gates, row, value_dim, token.output);
}

}  // namespace moraine::cpu::MORAINE_ISA
