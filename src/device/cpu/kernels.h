#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/strided.h"
#include "device/cpu/kv_cache.h"
#include "device/cpu/latent_span.h"
#include "device/cpu/packed_matrix.h"
#include "device/cpu/row_span.h"
#include "device/cpu/state_store.h"
#include "device/sampling_kernels.h"

namespace moraine::cpu {

// Some rows times some panels of a matrix. Output rows are padded to whole panels.
struct Product {
  // The widest tile takes this many panels, and as many are prefetched side by side: see lookahead-inl.h.
  static constexpr int kPanelsPerSet = 4;

  const PackedMatrix& matrix;
  int first_panel;
  int panel_stride;                          // between the panels that it takes
  std::span<const std::byte* const> inputs;  // floats, or rows from Kernels::quantize
  std::span<float* const> outputs;
  const std::byte* upcoming = matrix.panel(0);  // the first panel of the product that is likely to follow

  int num_rows() const { return static_cast<int>(inputs.size()); }
  int num_panels() const { return ceil_div(matrix.layout().num_panels - first_panel, panel_stride); }
  int panel(int index) const { return first_panel + index * panel_stride; }
  int64_t stride_bytes() const { return panel_stride * matrix.layout().panel_bytes; }
};

// Some queries of one sequence, against one span of a key/value head. Spans, and the batches of keys in them,
// start at multiples of their length, so that a query meets the same arithmetic in prefill and in decode.
struct KeySpan {
  static constexpr int kLength = 512;
  static constexpr int kKeysPerBatch = 128;
  static constexpr int kWorkspaceFloats = 5 << 15;

  // Enough to pay for reading a batch of keys, and few enough that their scores stay near the L1 cache.
  static constexpr int kMaxQueries = 48;

  const CacheLayer& cache;
  const int* blocks;
  int head;
  int first_key;
  int window;
  std::span<const int> query_positions;  // ascending
  SpanSums sums;
  float* scratch;  // scratch_floats_per_query() for each query, beginning with the query, scaled
  float* workspace;

  KeySpan of_queries(Range queries) const {
    KeySpan part = *this;
    part.query_positions = query_positions.subspan(queries.begin, queries.size());
    part.sums.data = sums.values(queries.begin);
    part.scratch += queries.begin * scratch_floats_per_query(cache.head_dim);
    return part;
  }

  // The query; its scores, with a panel of slack, as short runs are stored 16 wide; and its int16 form, with
  // steps.
  static int codes_offset(int head_dim) {
    return round_up(head_dim, kPanelWidth) + kKeysPerBatch + kPanelWidth;
  }
  static int scratch_floats_per_query(int head_dim) {
    return codes_offset(head_dim) + round_up(head_dim, 2 * kPanelWidth) / 2 + kPanelWidth;
  }
};

// Some queries of one head, with all the keys and values of their sequence. None has been rotated.
struct EncoderTile {
  // Enough to pay for copying and rotating each key once for each tile, and few enough for the L2 cache.
  static constexpr int kMaxQueries = 256;
  static constexpr int kKeysPerSpan = 96;

  int head_dim;
  float scale;
  Range query_rows;
  Range key_rows;
  Strided<const float> queries;
  Strided<const float> keys;
  Strided<const float> values;
  Strided<const float> angles;
  Strided<float> outputs;
  float* scratch;

  static int64_t scratch_floats(int64_t head_dim) {
    return kMaxQueries * (2 * head_dim + 2) + kKeysPerSpan * (2 * head_dim + kPanelWidth + kMaxQueries);
  }
};

struct NormWeights {
  const float* gain = nullptr;
  const float* bias = nullptr;  // may be null
  float epsilon = 0;
  bool centered = false;
};

// For each column, a mean by the softmax of the scores so far.
struct RunningMean {
  float* values;
  float* largest_scores;
  float* total_weights;
};

// One value head of op::GatedDelta.
struct DeltaHead {
  const StateSpec& spec;
  std::array<int, 3> columns;  // of its query, key and value, in a token's projections and in each tap
  Strided<const float> taps;
  NormWeights norm;
  bool has_sigmoid_gates;
};

// A token of such a head. Its state before is that of the token before it.
struct DeltaToken {
  const float* projected;
  const float* gates;
  const float* decays;  // for each row of the matrix
  float strength;       // of the correction
  const float* before;  // the head's state, as state_store.h lays it out
  float* after;         // may be the same
  float* output;
  float* scratch;  // scratch_floats()

  static int scratch_floats(const StateSpec& spec) {
    return spec.key_dim + spec.channels_per_head() + kPanelWidth;
  }
};

// Everything that is compiled once for each instruction set. An output may be the same row as an input.
struct Kernels {
  std::string_view name;
  WordFormat word_format;

  void (*multiply)(const Product& product);
  void (*attend)(const KeySpan& span);
  void (*round_query)(float* query, int dim);  // before that, if the cache has steps
  void (*write_cache)(const CacheLayer& cache, int slot, const float* keys, const float* values);
  void (*attend_latents)(const LatentSpan& span);
  void (*round_latent_queries)(float* panel, int dim);  // if their cache multiplies integers
  void (*write_rows)(const CacheLayer& cache, int slot, const float* heads);
  void (*score_index_keys)(const RowSpan& span, const float* weights, float* sums);  // in whole panels
  void (*attend_rows)(const RowSpan& span, int first_value, SpanSums sums);
  void (*attend_encoder)(const EncoderTile& tile);
  void (*advance_delta)(const DeltaHead& head, std::span<const DeltaToken> tokens);
  void (*quantize)(const float* x, const PanelLayout& layout, std::byte* row);

  // quantize() in two halves, for rows that travel in between. The first returns the row's scale.
  float (*round_row)(const float* x, const InputQuantization& rounding, int size, int8_t* codes);
  void (*lay_out_codes)(const float* codes, float row_scale, const PanelLayout& layout, std::byte* row);

  void (*add_scaled)(const float* x, const float* update, float factor, int size, float* y);
  void (*scale)(const float* x, float factor, int size, float* y);
  void (*multiply_each)(const float* x, const float* factors, int size, float* y);
  void (*rotate_blocks)(const float* x, int size, float* y);
  void (*rms_norm)(const float* x, const NormWeights& norm, int size, float* y);
  void (*silu_mul)(const float* gate, const float* up, int size, float* y);
  void (*sigmoid_mul)(const float* gate, const float* x, int size, float* y);
  void (*gelu)(const float* x, bool by_tanh, int size, float* y);
  void (*gate)(const float* gate, const float* up, const op::GatedActivation& op, int size, float* y);
  void (*squash)(const float* x, const op::Squash& op, int size, float* y);
  float (*dot)(const float* x, const float* other, int size);
  void (*pool)(const float* x, const float* gates, const float* bias, int size, const RunningMean& mean);
  void (*rotate_halves)(const float* x, const float* angles, int size, float* y);

  SamplingKernels sampling;
};

// Those that this CPU can run, the best first.
std::vector<const Kernels*> supported_kernels();

// By name, or the best for "auto", among those that pass a quick check. Throws an Error that lists the
// choices.
const Kernels& kernels_named(std::string_view name);

}  // namespace moraine::cpu
