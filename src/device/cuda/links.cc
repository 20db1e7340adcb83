#include "device/cuda/links.h"

#include <nccl.h>

#include <thread>
#include <utility>

#include "base/numbers.h"
#include "device/cuda/library.h"

namespace moraine::cuda {
namespace {

struct NcclFunctions {
  std::string library = fmt::format("libnccl.so.{}", NCCL_MAJOR);
  decltype(&ncclGetErrorString) describe = MORAINE_FUNCTION(library, ncclGetErrorString);
  decltype(&ncclGetUniqueId) new_id = MORAINE_FUNCTION(library, ncclGetUniqueId);
  decltype(&ncclCommInitRank) join = MORAINE_FUNCTION(library, ncclCommInitRank);
  decltype(&ncclCommAbort) abort = MORAINE_FUNCTION(library, ncclCommAbort);
  decltype(&ncclCommGetAsyncError) get_error = MORAINE_FUNCTION(library, ncclCommGetAsyncError);
  decltype(&ncclGroupStart) start_group = MORAINE_FUNCTION(library, ncclGroupStart);
  decltype(&ncclGroupEnd) end_group = MORAINE_FUNCTION(library, ncclGroupEnd);
  decltype(&ncclSend) send = MORAINE_FUNCTION(library, ncclSend);
  decltype(&ncclRecv) receive = MORAINE_FUNCTION(library, ncclRecv);
  decltype(&ncclAllGather) all_gather = MORAINE_FUNCTION(library, ncclAllGather);
  decltype(&ncclAllReduce) all_reduce = MORAINE_FUNCTION(library, ncclAllReduce);

  void check(ncclResult_t status) const {
    if (status != ncclSuccess) throw Error("NCCL failed: {}; NCCL_DEBUG=WARN says more", describe(status));
  }
};

using NcclGroup = std::shared_ptr<std::remove_pointer_t<ncclComm_t>>;

// The first of the members makes the id, which reaches the others as any message does.
NcclGroup join_group(const NcclFunctions& nccl, Communicator& communicator, Range members) {
  constexpr std::string_view kWhat = "NCCL's start";
  const Channel channel = communicator.new_channel();
  ncclUniqueId id{};
  const std::span bytes = std::as_writable_bytes(std::span(&id, 1));
  if (communicator.rank() == members.begin) {
    nccl.check(nccl.new_id(&id));
    for (int peer = members.begin + 1; peer < members.end; ++peer) {
      communicator.wait(communicator.send(peer, channel, bytes), kWhat);
    }
  } else {
    communicator.wait(communicator.receive(members.begin, channel, bytes), kWhat);
  }
  ncclComm_t group = nullptr;
  nccl.check(nccl.join(&group, members.size(), id, communicator.rank() - members.begin));
  // Unlike ncclCommDestroy, it does not wait for ranks that may be gone. Nothing is under way by then.
  return {group, nccl.abort};
}

}  // namespace

struct Links::State {
  NcclFunctions nccl;
  NcclGroup world;
  NcclGroup tensor_ranks;
};

Links::Links(const Context& context, const Ranks& ranks)
    : context_(context), ranks_(ranks), state_(std::make_unique<State>()) {}

Links::~Links() = default;

void Links::connect() {
  const Layout& layout = ranks_.layout;
  const auto join = [this](Range members) { return join_group(state_->nccl, ranks_.communicator, members); };
  if (!state_->world && layout.num_expert_ranks() > 1) state_->world = join({0, layout.num_ranks()});
  if (!state_->tensor_ranks && layout.tensor > 1) {
    state_->tensor_ranks = join(Range{ranks_.replica(), ranks_.replica() + 1} * layout.tensor);
  }
}

void Links::exchange(std::span<const Message> sends, std::span<const Message> receipts) {
  const NcclFunctions& nccl = state_->nccl;
  cudaStream_t stream = context_.queue().stream;
  nccl.check(nccl.start_group());
  for (const auto [peer, data, bytes] : sends) {
    if (bytes > 0) nccl.check(nccl.send(data, bytes, ncclInt8, peer, state_->world.get(), stream));
  }
  for (const auto [peer, data, bytes] : receipts) {
    if (bytes > 0) nccl.check(nccl.receive(data, bytes, ncclInt8, peer, state_->world.get(), stream));
  }
  nccl.check(nccl.end_group());
}

void Links::gather(const float* own, float* all, int64_t floats_each) {
  if (floats_each == 0 || !state_->tensor_ranks) return;
  state_->nccl.check(state_->nccl.all_gather(own, all, floats_each, ncclFloat32, state_->tensor_ranks.get(),
                                             context_.queue().stream));
}

void Links::all_reduce(const std::byte* own, std::byte* total, int64_t count, DType element) {
  if (count == 0) return;
  const ncclDataType_t narrow = element == DType::bf16 ? ncclBfloat16 : ncclFloat16;
  state_->nccl.check(state_->nccl.all_reduce(own, total, count, element == DType::f32 ? ncclFloat32 : narrow,
                                             ncclSum, state_->tensor_ranks.get(), context_.queue().stream));
}

// A kernel that waits for a lost rank never ends, and the watchdog ends a process that it holds up.
void Links::wait() {
  constexpr std::chrono::nanoseconds kLongestTurn = std::chrono::seconds(1);  // or the process was stopped
  Communicator& communicator = ranks_.communicator;
  auto last_turn = std::chrono::steady_clock::now();
  std::chrono::nanoseconds counted{};
  while (!context_.is_idle()) {
    for (const NcclGroup& group : {state_->world, state_->tensor_ranks}) {
      ncclResult_t status = ncclSuccess;
      if (group) state_->nccl.check(state_->nccl.get_error(group.get(), &status));
      state_->nccl.check(status);
    }
    const auto now = std::chrono::steady_clock::now();
    counted += std::min(now - std::exchange(last_turn, now), kLongestTurn);
    if (counted > Communicator::kDefaultPatience) {
      communicator.fail(
          fmt::format("rank {} waited in vain for the GPUs of the others", communicator.rank()));
    }
    communicator.throw_if_failed();
    std::this_thread::yield();
  }
}

}  // namespace moraine::cuda
