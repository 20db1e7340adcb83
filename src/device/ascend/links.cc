#include "device/ascend/links.h"

#include <array>
#include <cstdlib>
#include <numeric>

#include "platform/mc2_limits.h"

namespace moraine::ascend {
namespace {

HcclDataType hccl_type(const View& view) {
  switch (view.type) {
    case ACL_BF16: return HCCL_DATA_TYPE_BFP16;
    case ACL_FLOAT16: return HCCL_DATA_TYPE_FP16;
    case ACL_INT32: return HCCL_DATA_TYPE_INT32;
    default: return HCCL_DATA_TYPE_FP32;
  }
}

// In values, as HCCL wants them.
struct Portions {
  Portions(std::span<const int> rows, uint64_t width) {
    for (const int count : rows) counts.push_back(count * width);
    std::exclusive_scan(counts.begin(), counts.end(), std::back_inserter(offsets), uint64_t{0});
  }

  std::vector<uint64_t> counts;
  std::vector<uint64_t> offsets;
};

// HCCL and the operators both read it from the environment, and HCCL only once.
void require_window(int64_t megabytes) {
  constexpr const char* kVariable = "HCCL_BUFFSIZE";
  const std::string wanted = std::to_string(std::max<int64_t>(megabytes, kDefaultHcclBuffsizeMb));
  setenv(kVariable, wanted.c_str(), /*replace=*/0);
  if (const char* given = std::getenv(kVariable); std::strtoll(given, nullptr, 10) < megabytes) {
    throw Error("MC2 needs a window of {} MB, and {} is {}; unset that, or lower --mc2-capacity", megabytes,
                kVariable, given);
  }
}

}  // namespace

// The first member makes the id, which reaches the others as any message does.
Group::Group(const Ranks& ranks, int size, int stride) : size_(size), index_(ranks.rank() / stride % size) {
  constexpr std::string_view kWhat = "HCCL's start";
  Communicator& messages = ranks.communicator;
  const Channel channel = messages.new_channel();
  const int first = ranks.rank() - index_ * stride;
  HcclRootInfo id{};
  const std::span bytes = std::as_writable_bytes(std::span(&id, 1));
  if (index_ == 0) {
    MORAINE_CANN(HcclGetRootInfo)(&id);
    for (int member = 1; member < size; ++member) {
      messages.wait(messages.send(first + member * stride, channel, bytes), kWhat);
    }
  } else {
    messages.wait(messages.receive(first, channel, bytes), kWhat);
  }
  HcclComm communicator = nullptr;
  MORAINE_CANN(HcclCommInitRootInfo)(size, &id, index_, &communicator);
  communicator_ = {communicator,
                   [&messages, destroy = MORAINE_CANN(HcclCommDestroy).unchecked](HcclComm own) {
                     if (!messages.has_failed()) destroy(own);  // or it might wait for the lost
                   }};
  std::array<char, COMM_NAME_MAX_LENGTH> name{};
  MORAINE_CANN(HcclGetCommName)(communicator, name.data());
  name_ = name.data();
}

void Group::all_reduce(Queue& queue, const View& own, const View& total) const {
  MORAINE_CANN(HcclAllReduce)(own.data, total.data, own.count(), hccl_type(own), HCCL_REDUCE_SUM,
                              communicator_.get(), queue.stream());
}

void Group::all_gather(Queue& queue, const View& own, const View& all) const {
  MORAINE_CANN(HcclAllGather)(own.data, all.data, own.count(), hccl_type(own), communicator_.get(),
                              queue.stream());
}

View Group::all_gather(Queue& queue, const View& own) const {
  Shape shape = own.shape;
  shape.front() *= size_;
  View all = queue.temporary(own.type, shape);
  all_gather(queue, own, all);
  return all;
}

void Group::reduce_scatter(Queue& queue, const View& all, const View& own) const {
  MORAINE_CANN(HcclReduceScatter)(all.data, own.data, own.count(), hccl_type(own), HCCL_REDUCE_SUM,
                                  communicator_.get(), queue.stream());
}

void Group::all_to_all(Queue& queue, const View& outgoing, std::span<const int> sent, const View& incoming,
                       std::span<const int> received) const {
  const Portions out(sent, outgoing.width());
  const Portions in(received, incoming.width());
  MORAINE_CANN(HcclAlltoAllV)(outgoing.data, out.counts.data(), out.offsets.data(), hccl_type(outgoing),
                              incoming.data, in.counts.data(), in.offsets.data(), hccl_type(incoming),
                              communicator_.get(), queue.stream());
}

void Links::connect(const Ranks& ranks, const Capacity& capacity, bool dispatches) {
  const Layout& layout = ranks.layout;
  const auto join = [&](Group& group, bool is_needed, int size, int stride) {
    if (is_needed && group.size() < size) group = Group(ranks, size, stride);
  };
  const auto uses = [&](DispatchMethod method) {
    return dispatches &&
           (capacity.method_for(0) == method || capacity.method_for(capacity.num_tokens) == method);
  };
  const bool uses_mc2 = uses(DispatchMethod::mc2) || uses(DispatchMethod::mc2_hierarchical);
  if (uses_mc2) require_window(capacity.mc2_window_mb);
  join(tensor_ranks, true, layout.tensor, 1);
  join(replicas, uses(DispatchMethod::allgather), layout.data, layout.tensor);
  join(world, uses(DispatchMethod::all2allv), layout.num_ranks(), 1);
  join(mc2, uses_mc2, layout.num_ranks(), 1);
}

}  // namespace moraine::ascend
