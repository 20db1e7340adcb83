#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "device/step_view.h"

// The kernels' arguments and their launchers. Every pointer is to device memory. A launch covers the rows
// that a plan is sized for, and kernels read how many of those are live, so that a CUDA graph serves any
// step.
namespace moraine::cuda {

// Throws an Error that names `what`.
void check(cudaError_t status, const char* what);

// Where kernels go, and what they may count on there.
struct Queue {
  cudaStream_t stream = nullptr;
  int num_multiprocessors = 0;
  int max_shared_bytes = 0;  // of a block

  // For one launcher at a time.
  std::byte* workspace = nullptr;
  int64_t workspace_bytes = 0;
};

enum class Type { f32, bf16, f16, fp8, int8, int4 };

// One of a token's routes. A place that holds none has a negative expert.
struct Route {
  int expert;
  float weight;
};

// x / sqrt(mean(x^2) + epsilon) * gain + bias, or x itself without a gain.
struct NormView {
  const float* gain = nullptr;
  const float* bias = nullptr;
  float epsilon = 0;
  bool centered = false;
};

// Rows of weights and of operands are padded with zeros to a multiple of this many inputs.
inline constexpr int kInputStep = 64;

// Row after row, so that cuBLASLt, our own products and embeddings all read one copy.
struct MatrixView {
  const std::byte* values;
  const float* scales;   // [outputs, groups], or null
  const float* offsets;  // the same
  const int* sum_bias;   // or null
  const float* bias;     // or null
  int64_t row_bytes;
  Type type;
  int outputs;
  int group_size;
  int num_groups;
  bool is_rotated;
};

// The inputs of a product. Each row ends in a line of its own, which starts with its scale.
struct Operand {
  static constexpr int kScaleBytes = 128;

  std::byte* data = nullptr;
  int64_t row_bytes = 0;
  Type type = Type::f32;
};

struct Rounding {
  enum class Kind { none, per_token, fixed };

  Kind kind = Kind::none;
  float scale = 1;
  float offset = 0;
  bool rotate = false;

  bool operator==(const Rounding&) const = default;
};

// A block makes one row of floats, and then, while those are near, the operand of the next product.
struct RowOp {
  enum class Kind {
    none,  // the operand is made from x
    input,
    embed,
    add_grid_embedding,
    merge_input,
    cast,
    scale,
    add,
    add_norm,
    pick,  // y[i] = x[columns[i]]
    silu_mul,
    sigmoid_mul,
    gelu,
    rope_angles,
    combine,
    select,  // `width` floats from the start of each output's row of x
    unpack_gathered,
    recode,  // from `codes` to the operand
  };

  Kind kind = Kind::none;
  const StepView* step = nullptr;
  const int* num_live = nullptr;  // tokens; null if all are
  int copies = 1;                 // rows of a token
  const Route* routes = nullptr;  // for each row, if the op or the rounding depends on them

  const float* x = nullptr;
  int x_width = 0;
  int rows_per_x = 1;
  const float* other = nullptr;  // the second input, or the frequencies
  int other_width = 0;
  float* y = nullptr;
  int width = 0;
  int y_stride = 0;
  float* sum = nullptr;

  int input = 0;            // of the graph, if the op reads one
  Type x_type = Type::f32;  // of a cast
  Type y_type = Type::f32;

  int number = 0;  // the op's first token, side, first column, or routes for a token
  float factor = 1;
  bool flag = false;  // adds, or by_tanh
  const int* columns = nullptr;
  NormView norm;
  const MatrixView* table = nullptr;
  Operand codes;

  Operand operand;                     // if it has data
  const Rounding* rounding = nullptr;  // one, or one for each expert
  bool rounds_by_expert = false;
  const float* multipliers = nullptr;
};

void launch(const Queue& queue, const RowOp& op, int num_rows);

// Some of the copies of tokens that go to one expert.
struct ExpertTile {
  int expert;
  int first;  // in SortedRoutes::copies
  int count;
};

struct SortedRoutes {
  int* num_tiles = nullptr;
  ExpertTile* tiles = nullptr;
  int* copies = nullptr;
};

// A product takes its rows in tiles of either size: the first streams weights, the second reuses them.
inline constexpr int kFewRows = 16;
inline constexpr int kManyRows = 64;

struct Product {
  // What multiplies. All but the first use tensor cores.
  enum class Method { plain, bf16, f16, int8, dequantized };

  Method method = Method::plain;
  const MatrixView* matrices = nullptr;  // one, or one for each expert or head
  int outputs = 0;
  int inputs = 0;  // padded
  Operand x;
  float* y = nullptr;

  const int* num_live = nullptr;
  int num_heads = 1;
  SortedRoutes sorted;  // for experts, in place of those two
  int rows_per_x = 1;
};

void launch(const Queue& queue, const Product& product, int num_tiles, int tile_rows);

// Applies scales and biases to the bare sums, floats or integers, that cuBLASLt left in y.
void finish_sums(const Queue& queue, const Product& product, int num_rows);

struct Routing {
  const int* num_live = nullptr;
  const float* logits = nullptr;
  const float* bias = nullptr;
  Route* routes = nullptr;
  int num_experts = 0;
  int top_k = 0;
  int num_groups = 1;
  int top_groups = 1;
  float scale = 1;
  float least_total = 0;
  bool is_sigmoid = false;
  bool renormalize = false;
};

void launch(const Queue& queue, const Routing& routing, int num_tokens);

// Sorts copies by expert, and cuts them into tiles. The counts never leave the device.
struct Sorting {
  const int* num_live = nullptr;
  int num_tokens = 0;  // if that is null
  const Route* routes = nullptr;
  int top_k = 0;
  int num_experts = 0;
  int tile_rows = 0;
  SortedRoutes sorted;
  int64_t* loads = nullptr;  // by expert; they are added to
};

void launch(const Queue& queue, const Sorting& sorting);

// [slot][head][key_dim]. The values of a cache of latents are the start of its keys.
struct CacheView {
  struct Side {
    std::byte* data = nullptr;
    const float* scales = nullptr;  // [head][key_dim], as CacheQuantization has them, or null
    const float* offsets = nullptr;
  };

  Side keys;
  Side values;
  Type type = Type::f32;
  int group = 0;
  int num_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int block_size = 0;  // 0 in an encoder: a token's slot is its row, and it sees all of its sequence
};

struct CacheWrite {
  const StepView* step = nullptr;
  CacheView cache;
  const float* x = nullptr;           // [queries, keys, values], or the queries alone beside latents
  const float* compressed = nullptr;  // [latent, rotary key]
  const float* angles = nullptr;
  float* y = nullptr;
  int num_heads = 0;
  int query_dim = 0;
  int rotary_dim = 0;
  bool interleaved = false;
  NormView query_norm;
  NormView key_norm;  // or the latent's
};

void launch(const Queue& queue, const CacheWrite& write, int num_tokens);

struct Attention {
  const StepView* step = nullptr;
  CacheView cache;
  const float* queries = nullptr;         // value_dim for each head
  const float* rotary_queries = nullptr;  // the rest of key_dim
  float* y = nullptr;
  int num_heads = 0;
  int window = 0;
  float scale = 1;
  bool may_narrow = false;  // queries and weights to 16 bits, for tensor cores

  // The launcher sets these.
  int num_splits = 1;
  float* partials = nullptr;
};

void launch(const Queue& queue, Attention attention, int num_tokens, int num_sequences);

// A head's state is its matrix, as [key][value], then the last inputs of its convolution, as [tap][q, k, v].
struct DeltaRule {
  const StepView* step = nullptr;
  const float* projected = nullptr;
  const float* head_gates = nullptr;
  float* y = nullptr;
  float* states = nullptr;  // [slot][head]
  float* spares = nullptr;  // the same, for those that the step overwrites
  const float* taps = nullptr;
  const float* log_rates = nullptr;
  const float* step_biases = nullptr;
  NormView norm;
  int cache_group = 0;
  int num_heads = 0;
  int num_key_heads = 0;
  int key_dim = 0;
  int value_dim = 0;
  int num_taps = 0;
  float length_epsilon = 0;
};

int64_t shared_bytes_of(const DeltaRule& rule);
void launch(const Queue& queue, const DeltaRule& rule, int num_sequences);

struct Sampling {
  const float* logits = nullptr;
  int vocab_size = 0;
  const DrawRequest* requests = nullptr;
  int* tokens = nullptr;  // -1 where the logits are not finite
};

void launch(const Queue& queue, const Sampling& sampling, int num_draws);

// Tokens on their way between ranks, in values of their own or in messages. Strides count bytes.
struct Travellers {
  std::byte* routes = nullptr;
  int64_t routes_stride = 0;
  std::byte* rows = nullptr;
  int64_t rows_stride = 0;
};

// Fills a message of `num_tokens` places for each target, from its start, and marks the rest as empty.
struct Packing {
  Travellers from;
  int first_token = 0;
  int num_tokens = 0;
  int end_token = 0;  // of `from`, which may have fewer
  const int* num_live = nullptr;
  Travellers to;
  int top_k = 0;
  int row_bytes = 0;

  // Without these there is one message, in which every token keeps its place.
  const int* target_of_expert = nullptr;
  int* places = nullptr;  // [target][token], or -1
  int* counts = nullptr;  // by target
};

void launch(const Queue& queue, const Packing& packing, int num_targets);

// Takes arrivals out of their messages, each with the routes that end here.
struct Unpacking {
  Travellers from;
  Travellers to;
  int top_k = 0;
  int own_top_k = 0;
  int row_bytes = 0;
  int first_expert = 0;
  int num_experts = 0;
};

void launch(const Queue& queue, const Unpacking& unpacking, int num_arrivals);

// Adds what the targets sent back, in the order of TreeSum.
struct ReplySum {
  const float* replies = nullptr;  // [target][place][width]
  const int* places = nullptr;     // as packed
  const int* node_of_target = nullptr;
  float* sums = nullptr;
  int num_targets = 0;
  int num_tokens = 0;
  int width = 0;
};

void launch(const Queue& queue, const ReplySum& sum);

}  // namespace moraine::cuda
