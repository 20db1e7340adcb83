#include "device/cuda/emulation/threads.h"

#include <ucontext.h>

#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "base/pages.h"
#include "device/cuda/emulation/machine.h"

// swapcontext() makes a system call, so it only starts a fiber; the compiler's jumps switch in nanoseconds.
// AddressSanitizer must not see them, as it would take each for an exception and clear the stack's fences.
#define MORAINE_SWITCHES __attribute__((noipa, no_sanitize("address", "alignment")))

namespace moraine::emulation {
namespace {

constexpr int kLanes = 32;
constexpr int kMostThreads = 1024;
constexpr int kCopyBytes = 16;

// Not a power of two, so that the stacks' tops do not all fall into one set of the cache.
constexpr int kStackBytes = (64 << 10) + 704;

struct Stop {
  enum class Kind { end, warp, block };

  Kind kind;
  int line;
  WarpOperation operation;

  bool operator==(const Stop&) const = default;
};

struct Copy {
  void* to;
  const void* from;
  int group;
};

struct Fiber {
  void* resumption[5];
  Fiber* next;  // the lane that runs after it, or the scheduler
  unsigned index;
  Stop stop;
  void* offering;
  std::vector<Copy> copies;
  int num_copy_groups;
};

struct Fibers {
  Pages stacks{int64_t{kMostThreads} * kStackBytes, "fibers"};
  std::array<Fiber, kMostThreads> all{};
  unsigned num_started = 0;
  Fiber scheduler{};
};

thread_local constinit Fiber* running = nullptr;
thread_local constinit const std::function<void()>* kernel = nullptr;

MORAINE_SWITCHES void resume(Fiber* fiber) {
  running = fiber;
  threadIdx.x = fiber->index;
  __builtin_longjmp(fiber->resumption, 1);
}

MORAINE_SWITCHES void pass_on(Stop stop, void* offering) {
  Fiber* const self = running;
  self->stop = stop;
  self->offering = offering;
  if (__builtin_setjmp(self->resumption) == 0) resume(self->next);
}

MORAINE_SWITCHES void live() {
  while (true) {
    pass_on({Stop::Kind::end}, nullptr);
    (*kernel)();
  }
}

MORAINE_SWITCHES void start_fiber(Fiber* scheduler, Fiber* fiber, const ucontext_t* context) {
  fiber->next = scheduler;
  running = fiber;
  if (__builtin_setjmp(scheduler->resumption) == 0) setcontext(context);
}

Fibers& fibers_for(unsigned num_threads) {
  thread_local const auto fibers = std::make_unique<Fibers>();
  for (; fibers->num_started < num_threads; ++fibers->num_started) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {fibers->stacks.data() + size_t{fibers->num_started} * kStackBytes, 0, kStackBytes};
    makecontext(&context, live, 0);
    fibers->all[fibers->num_started].index = fibers->num_started;
    start_fiber(&fibers->scheduler, &fibers->all[fibers->num_started], &context);
  }
  return *fibers;
}

// To its next barrier, or its end.
__attribute__((no_sanitize("address", "alignment"))) Stop run_warp(Fiber* scheduler, Fiber* lanes,
                                                                   bool backwards) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const int next = backwards ? lane - 1 : lane + 1;
    lanes[lane].next = next >= 0 && next < kLanes ? &lanes[next] : scheduler;
  }
  scheduler->next = &lanes[backwards ? kLanes - 1 : 0];
  while (true) {
    pass_on({}, nullptr);
    const Stop stop = lanes[0].stop;
    void* offerings[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      const Stop& own = lanes[lane].stop;
      if (own.kind != stop.kind || own.line != stop.line || own.operation != stop.operation) {
        breach("all lanes of a warp reach a shuffle or a barrier");
      }
      offerings[lane] = lanes[lane].offering;
    }
    if (stop.kind != Stop::Kind::warp) return stop;
    if (stop.operation != nullptr) stop.operation(offerings);
  }
}

void run_block(Fibers& fibers, bool backwards) {
  const int num_warps = static_cast<int>(blockDim.x) / kLanes;
  if (block_memory_bytes > 0) std::memset(block_memory, 0xff, block_memory_bytes);
  Stop first{};
  do {
    for (int turn = 0; turn < num_warps; ++turn) {
      const int warp = backwards ? num_warps - 1 - turn : turn;
      const Stop stop = run_warp(&fibers.scheduler, &fibers.all[warp * kLanes], backwards);
      if (turn == 0) first = stop;
      require(stop == first, "all warps of a block reach a barrier");
    }
  } while (first.kind != Stop::Kind::end);
}

}  // namespace

void run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  thread_local bool backwards = false;
  Fibers& fibers = fibers_for(config.blockDim.x);
  running = &fibers.scheduler;
  std::vector<std::byte> shared(config.dynamicSmemBytes);
  block_memory = shared.data();
  block_memory_bytes = shared.size();
  kernel = &thread;
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  const size_t num_blocks = size_t{gridDim.x} * gridDim.y * gridDim.z;
  backwards = !backwards;
  for (size_t turn = 0; turn < num_blocks; ++turn) {
    const size_t block = backwards ? num_blocks - 1 - turn : turn;
    blockIdx = dim3(block % gridDim.x, block / gridDim.x % gridDim.y, block / gridDim.x / gridDim.y);
    run_block(fibers, backwards != (turn % 2 == 1));
  }
  for (unsigned i = 0; i < blockDim.x; ++i) require(fibers.all[i].copies.empty(), "every copy is waited for");
}

void meet_warp(WarpOperation operation, void* own, int line) {
  pass_on({Stop::Kind::warp, line, operation}, own);
}

void meet_block(int line) { pass_on({Stop::Kind::block, line, nullptr}, nullptr); }

void start_copy(void* shared, const void* global) {
  std::memset(shared, 0xff, kCopyBytes);
  running->copies.push_back({shared, global, running->num_copy_groups});
}

void close_copy_group() { ++running->num_copy_groups; }

void land_copies(int num_groups_left) {
  std::erase_if(running->copies, [&](const Copy& copy) {
    return copy.group < running->num_copy_groups - num_groups_left &&
           std::memcpy(copy.to, copy.from, kCopyBytes) != nullptr;
  });
}

}  // namespace moraine::emulation
