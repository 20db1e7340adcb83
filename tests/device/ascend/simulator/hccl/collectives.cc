#include <algorithm>
#include <cstring>

#include "device/ascend/simulator/hccl/communicator.h"
#include "device/ascend/simulator/operators/tensor.h"
#include "device/ascend/simulator/runtime/handles.h"
#include "device/ascend/simulator/runtime/memory.h"
#include "device/ascend/simulator/runtime/settings.h"
#include "device/ascend/simulator/runtime/stream.h"

namespace moraine::simulator {
namespace {

// HCCL reports the runtime's failures, a lack of streams among them, as one status of its own.
HcclResult hccl_guarded(const char* function, const std::function<void()>& body) {
  const int status = guarded(function, HCCL_E_PARA, body);
  return status < HCCL_E_RESERVED ? static_cast<HcclResult>(status) : HCCL_E_RUNTIME;
}

aclDataType element_type(HcclDataType type) {
  constexpr aclDataType kTypes[] = {ACL_INT8,   ACL_INT16, ACL_INT32,  ACL_FLOAT16, ACL_FLOAT,  ACL_INT64,
                                    ACL_UINT64, ACL_UINT8, ACL_UINT16, ACL_UINT32,  ACL_DOUBLE, ACL_BF16};
  REQUIRE_OR(HCCL_E_NOT_SUPPORT, type <= (on_310p() ? HCCL_DATA_TYPE_FP64 : HCCL_DATA_TYPE_BFP16),
             "data type ", static_cast<int>(type), " is not supported on ", soc_name());
  if (type == HCCL_DATA_TYPE_FP64) lacks("FLOAT64");
  return kTypes[type];
}

Tensor buffer(const char* name, const void* address, aclDataType type, uint64_t count, uint64_t offset = 0) {
  REQUIRE_OR(HCCL_E_PTR, address || count == 0, name, " is null");
  REQUIRE(reinterpret_cast<uintptr_t>(address) % size_of(type) == 0, name, " is not aligned for its type");
  auto* start = static_cast<std::byte*>(const_cast<void*>(address)) + offset * size_of(type);
  Tensor tensor{type, {static_cast<int64_t>(count)}, {1}, start, name};
  check_device_range(start, tensor.span_bytes(), name);
  return tensor;
}

void post(Message& message, const Tensor& tensor) {
  message.put_bytes({tensor.bytes(), static_cast<size_t>(tensor.span_bytes())});
}

void queue_exchange(const char* name, const std::shared_ptr<Communicator>& group, aclrtStream stream,
                    const std::string& signature, const std::function<void(Message&)>& write,
                    const std::function<void(std::vector<Message>&)>& read) {
  group->claim(false);
  Stream::of(stream)->submit({name, [=] { return group->exchange(signature, write, read); }, group->cards()});
}

// Adds in the order of the ranks, and rounds each partial sum to the type.
template <class T>
void store_sum(std::vector<Message>& messages, int64_t offset, const Tensor& out) {
  std::vector<T> sums(out.count());
  std::vector<T> terms(out.count());
  for (Message& message : messages) {
    widen<T>(out.type, message.take_bytes().data() + offset * size_of(out.type), 1, terms);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += terms[i];
    if constexpr (std::is_same_v<T, float>) round_to(out.type, sums);
  }
  out.store(sums);
}

// `out` gets the sums from `offset` on. It may be that part of `in`.
void queue_sum(const char* name, const std::shared_ptr<Communicator>& group, aclrtStream stream,
               const Tensor& in, int64_t offset, const Tensor& out, HcclReduceOp op) {
  if (op != HCCL_REDUCE_SUM) lacks("reductions other than sums");
  REQUIRE_OR(HCCL_E_NOT_SUPPORT,
             is_float(in.type) ||
                 among(in.type, {ACL_INT8, ACL_INT16, ACL_INT32, on_310p() ? ACL_INT32 : ACL_INT64}),
             in.type, " cannot be reduced on ", soc_name());
  REQUIRE(out.address == in.rows(offset, offset).address || !overlap(in, out), "recvBuf overlaps sendBuf");
  queue_exchange(
      name, group, stream, join({name, " of ", in.count(), " ", in.type}),
      [=](Message& message) { post(message, in); },
      [=](std::vector<Message>& messages) {
        is_float(in.type) ? store_sum<float>(messages, offset, out)
                          : store_sum<int64_t>(messages, offset, out);
      });
}

void receive(std::span<const std::byte> bytes, const Tensor& part, size_t sender) {
  REQUIRE(std::ssize(bytes) == part.span_bytes(), "rank ", sender, " sends ", bytes.size(), " bytes, but ",
          part.span_bytes(), " are expected");
  std::ranges::copy(bytes, part.bytes());
}

}  // namespace

EXPORTED HcclResult HcclGetRootInfo(HcclRootInfo* root) {
  return hccl_guarded(__func__, [&] {
    REQUIRE_OR(HCCL_E_PTR, root, "rootInfo is null");
    *root = Communicator::make_root();
  });
}

EXPORTED HcclResult HcclCommInitRootInfo(uint32_t size, const HcclRootInfo* root, uint32_t rank,
                                         HcclComm* comm) {
  return hccl_guarded(__func__, [&] {
    REQUIRE_OR(HCCL_E_PTR, root && comm, "rootInfo or comm is null");
    *comm = Handles<Communicator>::add(std::make_shared<Communicator>(*root, rank, size));
  });
}

EXPORTED HcclResult HcclCommDestroy(HcclComm comm) {
  return hccl_guarded(__func__, [&] { Handles<Communicator>::remove(comm, "the communicator")->close(); });
}

EXPORTED HcclResult HcclGetCommName(HcclComm comm, char* name) {
  return hccl_guarded(__func__, [&] {
    REQUIRE_OR(HCCL_E_PTR, name, "commName is null");
    // All of the buffer that the header asks for is written.
    std::strncpy(name, Handles<Communicator>::get(comm, "the communicator")->name().c_str(),
                 COMM_NAME_MAX_LENGTH);
  });
}

EXPORTED HcclResult HcclAllReduce(void* send, void* recv, uint64_t count, HcclDataType type, HcclReduceOp op,
                                  HcclComm comm, aclrtStream stream) {
  return hccl_guarded(__func__, [&] {
    const auto group = Communicator::of(comm);
    const Tensor in = buffer("sendBuf", send, element_type(type), count);
    queue_sum("HcclAllReduce", group, stream, in, 0, buffer("recvBuf", recv, in.type, count), op);
  });
}

EXPORTED HcclResult HcclReduceScatter(void* send, void* recv, uint64_t count, HcclDataType type,
                                      HcclReduceOp op, HcclComm comm, aclrtStream stream) {
  return hccl_guarded(__func__, [&] {
    const auto group = Communicator::of(comm);
    const Tensor in = buffer("sendBuf", send, element_type(type), count * group->size());
    queue_sum("HcclReduceScatter", group, stream, in, count * group->rank(),
              buffer("recvBuf", recv, in.type, count), op);
  });
}

EXPORTED HcclResult HcclAllGather(void* send, void* recv, uint64_t count, HcclDataType type, HcclComm comm,
                                  aclrtStream stream) {
  return hccl_guarded(__func__, [&] {
    const auto group = Communicator::of(comm);
    const Tensor in = buffer("sendBuf", send, element_type(type), count);
    const Tensor out =
        buffer("recvBuf", recv, in.type, count * group->size()).reshaped({group->size(), in[0]});
    REQUIRE(in.address == out.at(group->rank()).address || !overlap(in, out), "recvBuf overlaps sendBuf");
    queue_exchange(
        "HcclAllGather", group, stream, join({"HcclAllGather of ", count, " ", in.type}),
        [=](Message& message) { post(message, in); },
        [=](std::vector<Message>& messages) {
          for (size_t rank = 0; rank < messages.size(); ++rank) {
            receive(messages[rank].take_bytes(), out.at(rank), rank);
          }
        });
  });
}

EXPORTED HcclResult HcclAlltoAllV(const void* send, const void* send_counts, const void* send_offsets,
                                  HcclDataType send_type, const void* recv, const void* recv_counts,
                                  const void* recv_offsets, HcclDataType recv_type, HcclComm comm,
                                  aclrtStream stream) {
  return hccl_guarded(__func__, [&] {
    const auto group = Communicator::of(comm);
    REQUIRE_OR(HCCL_E_NOT_SUPPORT, !on_310p() || group->size() <= 4, "310P has it for at most 4 ranks");
    REQUIRE(!send || send != recv, "recvBuf must not be sendBuf");
    const auto parts = [&](const char* name, const void* start, HcclDataType type, const void* counts,
                           const void* offsets) {
      REQUIRE_OR(HCCL_E_PTR, counts && offsets, "the counts or displacements of ", name, " are null");
      REQUIRE(!is_device_address(counts) && !is_device_address(offsets),
              "counts and displacements are host arrays");
      std::vector<Tensor> found(group->size());
      for (size_t rank = 0; rank < found.size(); ++rank) {
        found[rank] = buffer(name, start, element_type(type), static_cast<const uint64_t*>(counts)[rank],
                             static_cast<const uint64_t*>(offsets)[rank]);
      }
      return found;
    };
    const auto sent = parts("sendBuf", send, send_type, send_counts, send_offsets);
    const auto received = parts("recvBuf", recv, recv_type, recv_counts, recv_offsets);
    for (const Tensor& part : received) {
      for (const Tensor& other : sent) REQUIRE(!overlap(part, other), "recvBuf overlaps sendBuf");
      for (const Tensor& other : received) {
        REQUIRE(&part == &other || !overlap(part, other), "parts of recvBuf overlap");
      }
    }
    const auto write = [=](Message& message) {
      for (const Tensor& part : sent) post(message, part);
    };
    const auto read = [=, own = group->rank()](std::vector<Message>& messages) {
      for (size_t rank = 0; rank < messages.size(); ++rank) {
        for (int earlier = 0; earlier < own; ++earlier) messages[rank].take_bytes();
        receive(messages[rank].take_bytes(), received[rank], rank);
      }
    };
    queue_exchange("HcclAlltoAllV", group, stream, join({"HcclAlltoAllV of ", sent[0].type}), write, read);
  });
}

}  // namespace moraine::simulator
