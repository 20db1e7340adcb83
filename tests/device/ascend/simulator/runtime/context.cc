#include "device/ascend/simulator/runtime/context.h"

#include <mutex>
#include <numeric>
#include <sstream>

#include "device/ascend/simulator/runtime/handles.h"
#include "device/ascend/simulator/runtime/memory.h"
#include "device/ascend/simulator/runtime/settings.h"

namespace moraine::simulator {
namespace {

std::atomic<bool> initialised;
std::mutex opening;
thread_local std::shared_ptr<Context> thread_context;

// As in CANN, the list ends at its first entry that is not a card.
Dims visible_cards() {
  const int64_t count = number_setting("ASCEND_SIMULATOR_DEVICES", 16);
  std::istringstream list(setting("ASCEND_RT_VISIBLE_DEVICES"));
  Dims cards(list.str().empty() ? count : 0);
  std::iota(cards.begin(), cards.end(), 0);
  for (int64_t card = 0; list >> card && card >= 0 && card < count; list.ignore()) cards.push_back(card);
  REQUIRE_OR(ACL_ERROR_RT_NO_DEVICE, !cards.empty(), "no device is visible");
  return cards;
}

std::shared_ptr<Context> context_of(int device) {
  return Handles<Context>::find([&](const Context& context) { return context.device == device; });
}

}  // namespace

const std::shared_ptr<Context>& current_context() {
  REQUIRE_OR(ACL_ERROR_RT_CONTEXT_NULL, thread_context && thread_context->references > 0,
             "this thread has no context: it must call aclrtSetDevice or aclrtSetCurrentContext");
  return thread_context;
}

EXPORTED aclError aclInit(const char* /*config_path*/) {
  return guarded(__func__, ACL_ERROR_INVALID_PARAM, [] {
    soc();
    REQUIRE_OR(ACL_ERROR_REPEAT_INITIALIZE, !initialised.exchange(true), "a process calls it only once");
  });
}

EXPORTED const char* aclrtGetSocName() {
  const char* name = nullptr;
  guarded(__func__, ACL_ERROR_INVALID_PARAM, [&] { name = soc_name(); });
  return name;
}

EXPORTED aclError aclrtGetDeviceCount(uint32_t* count) {
  return guarded(__func__, ACL_ERROR_INVALID_PARAM, [&] {
    REQUIRE(count, "count is null");
    *count = visible_cards().size();
  });
}

EXPORTED aclError aclrtSetDevice(int32_t device) {
  return guarded(__func__, ACL_ERROR_RT_INVALID_DEVICEID, [&] {
    REQUIRE_OR(ACL_ERROR_UNINITIALIZE, initialised, "aclInit must come first");
    const Dims cards = visible_cards();
    REQUIRE(device >= 0 && device < std::ssize(cards), "device ", device, " is not among the ", cards.size());
    const std::lock_guard lock(opening);
    thread_context = context_of(device);
    if (!thread_context) {
      thread_context = std::make_shared<Context>();
      thread_context->device = device;
      thread_context->card = cards[device];
      Handles<Context>::add(thread_context);
    }
    ++thread_context->references;
  });
}

EXPORTED aclError aclrtResetDevice(int32_t device) {
  return guarded(__func__, ACL_ERROR_RT_INVALID_DEVICEID, [&] {
    const std::lock_guard lock(opening);
    const auto context = context_of(device);
    REQUIRE(context, "device ", device, " is not set");
    if (--context->references > 0) return;
    free_all(*context);
    Handles<Context>::remove(context.get(), "the context");
  });
}

EXPORTED aclError aclrtGetCurrentContext(aclrtContext* context) {
  return guarded(__func__, ACL_ERROR_INVALID_PARAM, [&] {
    REQUIRE(context, "context is null");
    *context = current_context().get();
  });
}

EXPORTED aclError aclrtSetCurrentContext(aclrtContext context) {
  return guarded(__func__, ACL_ERROR_RT_CONTEXT_NULL,
                 [&] { thread_context = Handles<Context>::get(context, "the context"); });
}

}  // namespace moraine::simulator
