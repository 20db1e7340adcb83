#pragma once

#include <map>
#include <span>
#include <vector>

#include "base/mapped_file.h"
#include "graph/value.h"

namespace moraine::cpu {

// Pages in the experts that routing has chosen from their mapped file, and keeps the most used resident.
//
// Left alone, the system would read an expert a fault at a time, and keep the latest: a long prompt, which
// visits all experts in turn, would then find none of them. So as many as there is room for are hot, and the
// rest are marked cold after each use. Nothing here allocates after the start.
class ExpertPager {
 public:
  // `layers` are by the value that holds their sorted routes. `share` of all their bytes can stay; if that is
  // all, they have been read already.
  ExpertPager(const MappedFile& file, const std::map<Value, std::vector<ByteRange>>& layers, double share);

  // The number of a layer's first expert.
  int first_expert(Value routes) const { return first_experts_.at(routes); }

  void begin_step();

  // A layer's experts have the rows from starts[e] to starts[e + 1]. Returns how many must be fetched. The
  // layer before is done.
  int choose(int first_expert, std::span<const int> starts);

  // One of those, on any thread.
  void fetch(int index) const { file_.fetch(experts_[missing_[index]].bytes); }

  bool is_hot(int expert) const { return experts_[expert].is_hot; }

 private:
  struct Expert {
    ByteRange bytes;
    float uses = 0;  // the steps that chose it, of which earlier ones count for less
    bool is_hot = false;
    bool was_fetched = false;  // and has been hot ever since
  };

  void cool(Expert& expert) const;
  void rank_experts();

  const MappedFile& file_;
  std::vector<Expert> experts_;
  std::map<Value, int> first_experts_;
  bool has_room_for_all_;
  int64_t room_bytes_ = 0;
  int64_t hot_bytes_ = 0;

  std::vector<int> ranking_;
  std::vector<int> missing_;  // of the last layer
  std::vector<int> passing_;  // its chosen experts that are not hot

  int num_steps_ = 0;  // since the last ranking
  int64_t num_faults_;
  bool may_have_lost_pages_ = false;
};

}  // namespace moraine::cpu
