#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>

#include "comm/ranks.h"
#include "device/ascend/queue.h"
#include "graph/step.h"

namespace moraine::ascend {

// Some ranks that HCCL joins. All tensors are contiguous.
class Group {
 public:
  // Of this rank alone, which nothing is called on.
  Group() = default;

  // All ranks make theirs at once. The members are `stride` apart.
  Group(const Ranks& ranks, int size, int stride);

  int size() const { return size_; }
  int index() const { return index_; }
  const std::string& name() const { return name_; }

  void all_reduce(Queue& queue, const View& own, const View& total) const;
  void all_gather(Queue& queue, const View& own, const View& all) const;
  void reduce_scatter(Queue& queue, const View& all, const View& own) const;

  // Returns a temporary with the rows of all members.
  View all_gather(Queue& queue, const View& own) const;

  // The counts are of rows, by member.
  void all_to_all(Queue& queue, const View& outgoing, std::span<const int> sent, const View& incoming,
                  std::span<const int> received) const;

 private:
  int size_ = 1;
  int index_ = 0;
  std::shared_ptr<void> communicator_;
  std::string name_;
};

// Each group takes memory on the NPU, so only those are made that the dispatchers in use need.
struct Links {
  // All ranks call it together.
  void connect(const Ranks& ranks, const Capacity& capacity, bool dispatches);

  Group tensor_ranks;
  Group replicas;  // the ranks that have this one's place in each
  Group world;
  Group mc2;  // all ranks again: no other collective may share the window of those operators
};

}  // namespace moraine::ascend
