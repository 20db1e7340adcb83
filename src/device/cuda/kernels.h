#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "checkpoint/pooling_mode.h"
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

enum class Type { f32, bf16, f16, fp8, int8, int4, fp4, e8m0, coded };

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

// Where the parts of weights lie that have a Coding (checkpoint/blocks/coding.h), and what they mean.
//
// Eight outputs make a panel, and 32 inputs a run. A panel has four planes: the codes' low bits, their high
// bits, the blocks' scales, and the groups' factors. Each is [run or block][output], so that a warp reads
// consecutive bytes. A word of codes has its bytes for four consecutive inputs, and the next four above
// those.
struct CodingView {
  static constexpr int kPanelRows = 8;
  static constexpr int kRunInputs = 32;

  enum class Factors { none, bytes, nibbles, fp8 };
  enum class Minimums { none, scaled, offsets };

  int num_runs;
  int low_bits;   // 2, 4 or 8
  int high_bits;  // 0, 1 or 2
  int high_at;    // in bytes, from the start of the panel
  int scales_at;
  int factors_at;
  int block_shift;  // from a run to its block
  Type scale_type;
  int scale_bytes;      // of one of a block's floats
  int factor_bytes;     // of a run
  bool has_two_groups;  // in a run
  Factors factors;
  Minimums minimums;
  bool has_book;
  uint32_t book[4];  // a byte for each code, with `zero` added
  float zero;
  float unit;
};

// Row after row, so that cuBLASLt, our own products and embeddings all read one copy; or coded, in panels.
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
  CodingView coding;
};

// The inputs of a product. Each row ends in a line of its own, which starts with its scale.
struct Operand {
  static constexpr int kScaleBytes = 128;

  std::byte* data = nullptr;
  int64_t row_bytes = 0;
  Type type = Type::f32;
};

struct Rounding {
  enum class Kind { none, per_token, fixed, per_block };

  Kind kind = Kind::none;
  float scale = 1;
  float offset = 0;
  bool rotate = false;
  int block_size = 0;
  float least_block_share = 0;
  const int* order = nullptr;  // the column of each input, unless that is its own

  bool operator==(const Rounding&) const = default;
};

// height * f(slope * x), or as a gate: see op::GatedActivation.
struct Activation {
  enum class Function { swish, gelu_tanh, sigmoid, tanh, relu };

  Function function = Function::swish;
  float slope = 1;
  float height = 1;
  float limit = 0;
  float up_offset = 0;
};

struct Rotation {
  int head_dim = 0;
  int first_column = 0;
  bool interleaved = false;
  bool backwards = false;
};

// A block makes one row of floats, and then, while those are near, the operand of the next product.
struct RowOp {
  enum class Kind {
    none,  // the operand is made from x
    input,
    integer_input,
    token_id,
    embed,
    embed_position,
    embed_input,
    add_grid_embedding,
    merge_input,
    cast,
    scale,
    scale_columns,
    add,
    add_norm,
    group_norm,
    pick,  // y[i] = x[columns[i]]
    silu_mul,
    sigmoid_mul,
    gelu,
    gated_activation,
    squash,
    rope_angles,
    rotate,
    mix_streams,
    pool_sequence,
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
  const float* other = nullptr;  // the second input, or the frequencies or factors
  int other_width = 0;
  float* y = nullptr;
  int width = 0;
  int y_stride = 0;
  float* sum = nullptr;

  int input = 0;            // of the graph, if the op reads one
  Type x_type = Type::f32;  // of a cast, or of what an expert's product left
  Type y_type = Type::f32;

  int number = 0;  // a first token or column, a side, a padding token, or the size of a group
  float factor = 1;
  bool flag = false;  // adds, by_tanh, or that each column has a factor or gain of its own
  const int* columns = nullptr;
  NormView norm;
  Activation activation;
  Rotation rotation;
  PoolingMode pooling = PoolingMode::mean;
  const MatrixView* table = nullptr;
  Operand codes;

  Operand operand;                     // if it has data
  const Rounding* rounding = nullptr;  // one, or one for each expert
  bool rounds_by_expert = false;
  const float* multipliers = nullptr;
};

void launch(const Queue& queue, const RowOp& op, int num_rows);

// See op::StreamWeights. Without `post` there is only `pre`.
struct StreamWeighing {
  const int* num_live = nullptr;
  const float* logits = nullptr;
  const float* scales = nullptr;
  const float* biases = nullptr;
  float* pre = nullptr;
  float* post = nullptr;
  float* mix = nullptr;
  int count = 0;
  int num_iterations = 0;
  float epsilon = 0;
};

void launch(const Queue& queue, const StreamWeighing& weighing, int num_rows);

struct StreamMatching {
  const int* num_live = nullptr;
  const float* keys = nullptr;
  const float* queries = nullptr;
  float* y = nullptr;
  int count = 0;
  int width = 0;  // of a stream
  float least_magnitude = 0;
};

void launch(const Queue& queue, const StreamMatching& matching, int num_rows);

struct NgramLookup {
  struct Head {
    int length;
    int first_row;
    int num_rows;
  };

  const StepView* step = nullptr;
  const float* ids = nullptr;
  const Head* heads = nullptr;
  const int64_t* multipliers = nullptr;
  const MatrixView* table = nullptr;
  float* y = nullptr;
  int num_ids = 0;
  int num_heads = 0;
  int width = 0;  // of the table
  int separator = 0;
};

void launch(const Queue& queue, const NgramLookup& lookup, int num_tokens);

// What each row's adapter adds to a product.
struct LoraUpdate {
  struct Factor {
    int64_t at;  // in `factors`
    Type type;
    int first;  // of the inputs or outputs
    int size;
  };
  // `a` is [rank][input], or [token][rank] for lookups, and `b` is [rank][output].
  struct Term {
    Factor a;
    Factor b;
    int rank;
  };

  const int* num_live = nullptr;
  const float* x = nullptr;
  const Route* routes = nullptr;  // or null
  const float* ids = nullptr;
  float* y = nullptr;
  int copies = 1;
  int rows_per_x = 1;
  int x_width = 0;
  int width = 0;
  bool looks_up = false;

  const std::byte* factors = nullptr;
  const Term* terms = nullptr;
  const int* first_terms = nullptr;  // [expert][id], and then their end
  int num_ids = 0;
  int most_terms = 0;  // of one of those
  int most_rank = 0;
};

void launch(const Queue& queue, const LoraUpdate& update, int num_rows);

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
  enum class Method { plain, bf16, f16, int8, dequantized, coded };

  Method method = Method::plain;
  const MatrixView* matrices = nullptr;  // one, or one for each expert or head
  int outputs = 0;
  int inputs = 0;  // padded
  Operand x;
  float* y = nullptr;
  Type y_type = Type::f32;  // or bf16, for experts

  const int* num_live = nullptr;
  int num_heads = 1;
  SortedRoutes sorted;  // for experts, in place of those two
  int rows_per_x = 1;
};

void launch(const Queue& queue, const Product& product, int num_tiles, int tile_rows);

// Applies scales and biases to the bare sums, floats or integers, that cuBLASLt left in y.
void finish_sums(const Queue& queue, const Product& product, int num_rows);

struct Routing {
  enum class Scoring { softmax, sigmoid, sqrt_softplus };

  const int* num_live = nullptr;
  const float* logits = nullptr;
  const float* bias = nullptr;
  const float* expert_scales = nullptr;
  const int* experts_by_token = nullptr;  // if set, nothing is ranked
  const float* token_ids = nullptr;
  Route* routes = nullptr;
  int num_experts = 0;
  int top_k = 0;
  int num_groups = 1;
  int top_groups = 1;
  float scale = 1;
  float least_total = 0;
  Scoring scoring = Scoring::softmax;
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

// [slot][head][row_dim]. The values of a cache of latents or of plain rows are columns of its keys' rows.
struct CacheView {
  struct Side {
    std::byte* data = nullptr;
    const float* scales = nullptr;  // [head][row_dim], as CacheQuantization has them, or null
    const float* offsets = nullptr;
  };

  Side keys;
  Side values;
  Type type = Type::f32;
  int group = 0;
  int num_heads = 0;
  int row_dim = 0;
  int key_dim = 0;
  int value_dim = 0;
  int compress_ratio = 1;
  int window = 0;      // or 0 for none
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

// Each token that ends an entry puts its row there.
struct RowsWrite {
  const StepView* step = nullptr;
  CacheView cache;
  const float* x = nullptr;
};

void launch(const Queue& queue, const RowsWrite& write, int num_tokens);

struct RecentRows {
  const StepView* step = nullptr;
  CacheView history;
  const int* lags = nullptr;
  int num_lags = 0;
  float* y = nullptr;
};

void launch(const Queue& queue, const RecentRows& recent, int num_tokens);

struct RowPooling {
  const StepView* step = nullptr;
  CacheView history;
  const float* bias = nullptr;  // or null
  float* y = nullptr;
  int width = 0;
  int ratio = 1;
  bool overlaps = false;
};

void launch(const Queue& queue, const RowPooling& pooling, int num_tokens);

struct KeySelection {
  struct alignas(8) Candidate {
    uint32_t rank;  // ascends with the score
    int key;        // or -1 for none
  };

  const StepView* step = nullptr;
  CacheView cache;
  const float* queries = nullptr;
  const float* weights = nullptr;  // or null
  int* selection = nullptr;
  int num_heads = 0;
  int top_k = 0;
  int width = 0;           // of a selection
  int positions_each = 1;  // that a key stands for there
  bool with_tail = false;
  bool may_narrow = false;

  // The launcher sets these.
  int num_splits = 1;
  Candidate* shortlists = nullptr;  // [token][split][top_k]
};

void launch(const Queue& queue, KeySelection selection, int num_tokens);

// Over one cache. A second launch, over another, goes on from the first's y and log_weights.
struct Attention {
  const StepView* step = nullptr;
  CacheView cache;
  const float* queries = nullptr;         // query_dim for each head
  const float* rotary_queries = nullptr;  // the rest of key_dim
  float* y = nullptr;
  int num_heads = 0;
  int query_dim = 0;
  float scale = 1;
  bool may_narrow = false;  // queries and weights to 16 bits, for tensor cores

  const int* selection = nullptr;  // of the entries, if not all that are visible
  int selection_width = 0;
  const float* sinks = nullptr;
  float* log_weights = nullptr;  // if set, it gets the binary logarithm of each query's total weight
  const float* earlier_log_weights = nullptr;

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
  int decays_per_head = 1;
  float length_epsilon = 0;
  bool has_sigmoid_gates = false;
  bool has_least_log_decay = false;
  float least_log_decay = 0;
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
