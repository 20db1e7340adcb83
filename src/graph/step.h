#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "graph/graph.h"
#include "platform/dispatch_method.h"

// What changes from one run of a graph to the next.
namespace moraine {

// Where the layers of one cache group find the past of a step's sequences, and put their tokens.
//
// In a paged group, a table starts at position 0, and a slot is block * block_size + position % block_size.
// In the recurrent group, a table is the block that the sequence starts from, and a slot is the block that
// gets the state after that token. Sequences start from what blocks held before the step, and no two save
// into one.
struct BlockTables {
  // For a block that has left its window or holds no entry, a state of zeros, and a state that is not saved.
  static constexpr int kNone = -1;

  std::vector<int> slots;   // by token
  std::vector<int> blocks;  // the tables, one after another
  std::vector<int> starts;  // of each sequence's in those

  const int* table_of(int sequence) const { return blocks.data() + starts[sequence]; }

  // These add a sequence.
  void add_paged(std::span<const int> table, Range positions, int block_size);
  void add_recurrent(int start, std::span<const int> saves);
};

struct Step {
  std::vector<Token> tokens;
  std::vector<int> positions;
  std::vector<Range> sequences;                                // each is consecutive tokens of one
  std::vector<int> output_rows;                                // the tokens that Rows::outputs stands for
  std::vector<BlockTables> caches;                             // by cache group
  DispatchMethod dispatch_method = DispatchMethod::allgather;  // the same on all ranks
  int max_tokens_across_dp = 0;

  int num_tokens() const { return static_cast<int>(tokens.size()); }
  int num_outputs() const { return static_cast<int>(output_rows.size()); }

  // The index of the one that has the token.
  int sequence_of(int token) const;

  // Without its tables. The last `num_outputs` of its tokens are outputs.
  void add_sequence(std::span<const Token> run, int first_position, int num_outputs);
};

struct CacheGroup {
  Retention retention;
  int num_blocks = 0;
};

// The most that any step will ask for.
struct Capacity {
  int num_tokens = 0;
  int num_outputs = 0;
  int block_size = 0;
  std::vector<CacheGroup> cache_groups;
  Element cache_element = Element::f32;
  int num_replicas = 1;                                      // that send tokens to this rank's experts
  int mc2_tokens = 0;                                        // of a replica, in a step that MC2 dispatches
  DispatchMethod method_within = DispatchMethod::allgather;  // mc2_tokens
  DispatchMethod method_above = DispatchMethod::allgather;
  int64_t mc2_window_mb = 0;  // on Ascend

  DispatchMethod method_for(int tokens) const { return tokens <= mc2_tokens ? method_within : method_above; }

  int num_rows(Rows rows) const {
    if (rows == Rows::received) return num_replicas * num_tokens;
    return rows == Rows::tokens ? num_tokens : num_outputs;
  }

  // Throws an Error if there is none.
  int find_group(Retention retention) const;
};

// For one sequence that has the cache to itself, and has been through all tokens before `positions`. Every
// token is an output. A sliding group's blocks serve in turn, so they must hold a window and a step.
Step lone_step(const Capacity& capacity, std::span<const Token> sequence, Range positions);

// Rows of any type, in the host's memory or in the device's.
struct RowsView {
  const std::byte* data = nullptr;
  int64_t row_bytes = 0;
  int num_rows = 0;
  bool is_on_device = false;
  int value_bytes = 4;

  template <typename T>
  static RowsView of(const std::vector<T>& values, int width) {
    return {std::as_bytes(std::span(values)).data(), width * int64_t{sizeof(T)},
            static_cast<int>(std::ssize(values) / width)};
  }
};

// What a step has for one of a graph's inputs.
struct Binding {
  std::string_view name;
  RowsView rows;
  std::span<const int> row_of_token;  // -1 for a token that has none; empty if token i has row i

  // Null if the token has none. The rows are on the host.
  template <typename T>
  const T* row(int token) const {
    const int index = row_of_token.empty() ? token : row_of_token[token];
    return index < 0 || rows.data == nullptr ? nullptr
                                             : reinterpret_cast<const T*>(rows.data + index * rows.row_bytes);
  }
};

using BoundInputs = std::array<Binding, kMaxInputs>;  // by InputId

// Throws an Error for a binding that does not fit its input. An optional one that is left out has no rows.
BoundInputs bind_inputs(const Graph& graph, const Step& step, std::span<const Binding> bindings);

}  // namespace moraine
