#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace moraine::simulator {

// A device, from the first aclrtSetDevice to the last aclrtResetDevice.
struct Context {
  int device = 0;
  int64_t card = 0;  // its number on the machine, whatever ASCEND_RT_VISIBLE_DEVICES hides
  std::atomic<int> references = 0;
  std::atomic<int64_t> streams = 0;
};

// Fails if the calling thread has none.
const std::shared_ptr<Context>& current_context();

}  // namespace moraine::simulator
