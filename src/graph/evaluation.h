#pragma once

#include <any>
#include <map>
#include <optional>
#include <vector>

#include "graph/scalar.h"
#include "graph/step.h"

namespace moraine {

// What a cache holds for one token.
struct CacheEntry {
  Row keys;
  Row values;
};

// What a block holds for one layer of the gated delta rule. Both start empty.
struct DeltaState {
  std::vector<Row> inputs;                    // of the convolution, the latest last
  std::vector<std::vector<double>> matrices;  // for each head, [key][value]
};

// Runs a lowered graph of one rank by its ops' definitions, row by row. It is slow, and what kernels are
// compared with. A quantized row, or one of codes, holds its integers, then its scale. A row of routes holds
// expert and weight. A selection has no padding.
class Evaluation {
 public:
  Evaluation(const Graph& graph, Capacity capacity) : graph_(graph), capacity_(std::move(capacity)) {}

  // Returns the rows of each result.
  std::vector<std::vector<Row>> run(const Step& step, std::span<const Binding> inputs);

  // The rest is for the op that is being evaluated.
  const Graph& graph() const { return graph_; }
  const Matrix& matrix(MatrixId id) const { return graph_.matrices[id]; }
  const Step& step() const { return *step_; }
  int row() const { return row_; }
  int position() const { return step_->positions[row_]; }
  Range sequence() const { return step_->sequences[step_->sequence_of(row_)]; }

  int num_inputs() const { return static_cast<int>(node_->inputs.size()); }
  const ValueType& input_type(int index) const { return graph_.type(node_->inputs[index]); }
  const Row& input(int index) const { return input(index, row_); }
  const Row& input(int index, int row) const { return values_.at(node_->inputs[index])[row]; }
  void set_output(int index, Row row) { values_[node_->outputs[index]].push_back(std::move(row)); }

  // Where the output has copies of tokens: the row of the first input that this one is made from, and its
  // expert by the second.
  const Row& source() const;
  int expert() const { return static_cast<int>(input(1)[0]); }

  // Integers come as floats.
  std::optional<Row> bound_row(InputId input, int token) const;

  // Kept from one row of a sequence to the next.
  template <typename T>
  T& carried() {
    if (row_ == sequence().begin) carried_ = T();
    return std::any_cast<T&>(carried_);
  }

  void write_cache(CacheId cache, CacheEntry entry);
  const CacheEntry& cached(CacheId cache, int entry) const;
  std::vector<const CacheEntry*> visible_entries(CacheId cache) const;

  DeltaState state_at_start(StateId state) const;
  void save_state(StateId state, const DeltaState& after_this_row);

 private:
  using States = std::map<std::pair<StateId, int>, DeltaState>;  // by layer and block

  const BlockTables& tables(Retention group) const { return step_->caches[capacity_.find_group(group)]; }

  const Graph& graph_;
  Capacity capacity_;
  std::map<std::pair<CacheId, int>, CacheEntry> cache_;  // by layer and slot
  States states_;

  const Step* step_ = nullptr;
  BoundInputs bound_;
  States states_before_;
  std::map<Value, std::vector<Row>> values_;
  const Node* node_ = nullptr;
  int row_ = 0;
  std::any carried_;
};

}  // namespace moraine
