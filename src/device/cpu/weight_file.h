#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/mapped_file.h"
#include "base/thread_pool.h"
#include "device/cpu/packed_matrix.h"
#include "device/weight_files.h"

namespace moraine::cpu {

// Where a graph's weights lie in a file: the panels of the dense matrices, of the experts and of the tables,
// and then lists of floats. An expert's matrices are neighbours, so that it is one read.
//
// The lists are an index of byte ranges, each matrix's bias, and the scales of fp16 caches, which would
// otherwise take a reading of the key and value projections at each start.
class WeightFile {
 public:
  struct Entry {
    MatrixId id;
    PanelLayout layout;
    ByteRange panels;
  };

  // Of the matrices `own`.
  WeightFile(const Graph& graph, std::span<const MatrixId> own, WordFormat word_format);

  // Takes a window of memory for each thread, and the biases.
  PackedWeights contents(ThreadPool& pool) const;

  const std::vector<Entry>& entries() const { return entries_; }
  ByteRange dense() const { return dense_; }
  ByteRange experts() const { return experts_; }
  ByteRange tables() const { return tables_; }

  // The experts of each layer, by the value that holds its sorted routes.
  const std::map<Value, std::vector<ByteRange>>& expert_layers() const { return expert_layers_; }

  // Empty if it has none.
  std::span<const float> bias(const MappedFile& file, int entry) const { return list(file, entry); }

  // The graph's cache specs, changed to read their scales from the file.
  std::vector<CacheSpec> caches(const MappedFile& file) const;

 private:
  class Writer;

  void append(MatrixId id);
  void append_experts(std::vector<bool>& is_due);
  ByteRange end_section(int64_t begin);
  std::string describe() const;
  std::span<const float> list(const MappedFile& file, int index) const;

  const Graph& graph_;
  WordFormat word_format_;
  std::vector<Entry> entries_;  // in the file's order
  std::map<Value, std::vector<ByteRange>> expert_layers_;
  ByteRange dense_;
  ByteRange experts_;
  ByteRange tables_;
  int64_t end_ = 0;  // of the panels
};

}  // namespace moraine::cpu
