#pragma once

#include <map>
#include <utility>

#include "device/ascend/feeds.h"

namespace moraine::ascend {

// The cosines and sines of a step. The host works them out: that takes microseconds, serves every kind of
// position, and has none of the limits that the NPU's cosine puts on its argument.
class RotaryTables {
 public:
  struct Tables {
    StepRows cosines;
    StepRows sines;

    // In place, and in halves. Both are [tokens, heads, head_dim].
    void rotate(Queue& queue, const View& queries, const View& keys) const;
  };

  RotaryTables(const Graph& graph, const RunningStep& running, Feeds& feeds)
      : graph_(graph), running_(running), feeds_(feeds) {}

  // `angles` is the result of a RopeAngles. Each half of a wider head has them at its start.
  const Tables& for_heads(Value angles, int head_dim);

 private:
  const Graph& graph_;
  const RunningStep& running_;
  Feeds& feeds_;
  std::map<std::pair<Value, int>, Tables> tables_;
};

}  // namespace moraine::ascend
