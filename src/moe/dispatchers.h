#pragma once

#include <array>
#include <memory>

#include "moe/dispatcher.h"
#include "platform/dispatch_method.h"

namespace moraine {

// All four, ready for whichever a step chooses. Their buffers are address space until they are used.
class Dispatchers {
 public:
  Dispatchers(const Ranks& ranks, const DispatchShape& shape, int mc2_capacity) {
    DispatchShape small = shape;
    small.max_tokens = std::min(shape.max_tokens, mc2_capacity);
    by_method_ = {make_allgather(ranks, shape), make_all2allv(ranks, shape), make_mc2(ranks, small),
                  make_hierarchical_mc2(ranks, small)};
  }

  Dispatcher& operator[](DispatchMethod method) const { return *by_method_[static_cast<int>(method)]; }

  Traffic traffic() const {
    Traffic total;
    for (const auto& dispatcher : by_method_) total += dispatcher->traffic();
    return total;
  }

 private:
  std::array<std::unique_ptr<Dispatcher>, kDispatchMethodNames.size()> by_method_;
};

}  // namespace moraine
