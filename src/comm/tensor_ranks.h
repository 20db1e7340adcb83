#pragma once

#include <span>
#include <vector>

#include "base/strided.h"
#include "comm/round.h"

namespace moraine {

// What the tensor-parallel ranks of one replica do together. They only ever put pieces side by side, so their
// number changes no bit. Each calls with the same number of rows.
class TensorRanks {
 public:
  // No rank brings more than `max_floats` to one call.
  TensorRanks(const Ranks& ranks, int64_t max_floats);

  // Rank i has widths[i] columns in `part`. Every rank gets them all, or only the first rank does.
  void gather_columns(Strided<const float> part, std::span<const int> widths, int num_rows,
                      Strided<float> whole, bool to_leader_only = false);

  // Row r is valid on rank owners[r], and afterwards on all.
  void gather_rows(Strided<float> rows, int width, std::span<const int> owners);

 private:
  float* packed() const { return reinterpret_cast<float*>(packed_.data()); }
  int index_of_peer(int peer) const { return peer + (peer >= index_ ? 1 : 0); }
  std::span<const Bytes> share_packed(const float* end, bool to_leader_only);

  int index_;
  Pages packed_;
  PostedRound round_;
  std::vector<Bytes> outgoing_;
};

}  // namespace moraine
