#pragma once

#include <deque>
#include <thread>

#include "device/cpu/expert_pager.h"
#include "device/cpu/weight_file.h"

namespace moraine::cpu {

struct WeightMapping {
  WeightFiles* files = nullptr;  // null if weights are read into memory
  Residency residency;
};

// A graph's weights in a mapped file, of which as much is kept in memory as there is room for.
class MappedWeights {
 public:
  MappedWeights(const Graph& graph, std::span<const MatrixId> own, WordFormat word_format, ThreadPool& pool,
                const WeightMapping& mapping);

  // Gives each own matrix its place in `matrices`, which are by id.
  void list_matrices(std::vector<const PackedMatrix*>& matrices) const;

  std::vector<CacheSpec> caches() const { return layout_.caches(file_); }
  ExpertPager& pager() { return pager_; }

  // Throws an Error if the file can be trusted no more.
  void begin_step();

 private:
  void bring_in_all(int64_t own_bytes, ThreadPool& pool);
  void bring_in_dense(int64_t own_bytes, ThreadPool& pool);

  WeightFile layout_;
  MappedFile file_;
  std::deque<PackedMatrix> matrices_;  // of the layout's entries
  ExpertPager pager_;
  std::jthread copier_;
};

}  // namespace moraine::cpu
