#include "comm/tensor_ranks.h"

#include <algorithm>
#include <numeric>

namespace moraine {
namespace {

Round::Shape among_the_replica(const Ranks& ranks, int64_t max_bytes) {
  std::vector<int> peers(ranks.layout.tensor);
  std::iota(peers.begin(), peers.end(), ranks.layout.leader_of(ranks.replica()));
  std::erase(peers, ranks.rank());
  return {"an all-gather", peers, peers, max_bytes};
}

const float* floats_of(Bytes message) { return reinterpret_cast<const float*>(message.data()); }

}  // namespace

TensorRanks::TensorRanks(const Ranks& ranks, int64_t max_floats)
    : index_(ranks.tensor_rank()),
      packed_(max_floats * 4, "an all-gather"),
      round_(ranks, among_the_replica(ranks, max_floats * 4)),
      outgoing_(ranks.layout.tensor - 1) {}

void TensorRanks::gather_columns(Strided<const float> part, std::span<const int> widths, int num_rows,
                                 Strided<float> whole, bool to_leader_only) {
  const auto place = [&](int index, Strided<const float> columns) {
    const int first = std::accumulate(widths.begin(), widths.begin() + index, 0);
    for (int row = 0; row < num_rows; ++row) std::copy_n(columns[row], widths[index], whole[row] + first);
  };
  if (num_rows == 0) return;
  float* end = packed();
  if (!to_leader_only || index_ != 0) {
    for (int row = 0; row < num_rows; ++row) end = std::copy_n(part[row], widths[index_], end);
  }
  const std::span<const Bytes> incoming = share_packed(end, to_leader_only);
  if (!to_leader_only || index_ == 0) {
    place(index_, part);
    for (int peer = 0; peer < std::ssize(incoming); ++peer) {
      place(index_of_peer(peer), {floats_of(incoming[peer]), widths[index_of_peer(peer)]});
    }
  }
  round_.release();
}

void TensorRanks::gather_rows(Strided<float> rows, int width, std::span<const int> owners) {
  if (owners.empty() || outgoing_.empty()) return;
  float* end = packed();
  for (int row = 0; row < std::ssize(owners); ++row) {
    if (owners[row] == index_) end = std::copy_n(rows[row], width, end);
  }
  const std::span<const Bytes> incoming = share_packed(end, false);
  for (int peer = 0; peer < std::ssize(incoming); ++peer) {
    const Strided<const float> theirs{floats_of(incoming[peer]), width};
    for (int row = 0, taken = 0; row < std::ssize(owners); ++row) {
      if (owners[row] == index_of_peer(peer)) std::copy_n(theirs[taken++], width, rows[row]);
    }
  }
  round_.release();
}

std::span<const Bytes> TensorRanks::share_packed(const float* end, bool to_leader_only) {
  const Bytes message = std::as_bytes(std::span<const float>(packed(), end));
  for (int peer = 0; peer < std::ssize(outgoing_); ++peer) {
    outgoing_[peer] = !to_leader_only || index_of_peer(peer) == 0 ? message : Bytes();
  }
  return round_.exchange(outgoing_);
}

}  // namespace moraine
