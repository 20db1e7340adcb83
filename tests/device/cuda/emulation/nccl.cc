#include <nccl.h>

#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <utility>
#include <vector>

#include "base/floats.h"
#include "device/cuda/emulation/machine.h"

// NCCL among threads. A transfer ends only when both ends have reached it, and they must agree on its size,
// its kind, and whether it is in a graph.
using namespace moraine::emulation;

namespace {

enum class Call { transfer, gather, reduce };

struct Letter {
  std::vector<std::byte> bytes;
  Call call;
  ncclDataType_t type;
  bool is_captured;
};

struct PostOffice {
  std::mutex mutex;
  std::map<std::pair<int, int>, std::deque<std::shared_ptr<Letter>>> boxes;  // by sender and receiver
};

std::mutex offices_mutex;
std::vector<std::shared_ptr<PostOffice>> offices;  // by id

struct Parcel {
  int peer;
  std::byte* data;
  size_t bytes;
};

}  // namespace

struct ncclComm {
  std::shared_ptr<PostOffice> office;
  int size;
  int rank;
  std::set<std::pair<Call, int>> connections;
  std::shared_ptr<bool> token = std::make_shared<bool>();  // which its graphs hold
};

namespace {

// The sum is rounded after every term, as it is on its way round a ring.
template <typename T>
void add_letter(const Letter& letter, std::byte* sums) {
  for (size_t i = 0; i < letter.bytes.size() / sizeof(T); ++i) {
    T& sum = reinterpret_cast<T*>(sums)[i];
    sum = T(static_cast<float>(sum) + static_cast<float>(reinterpret_cast<const T*>(letter.bytes.data())[i]));
  }
}

// Sends and receipts that progress together.
struct Batch {
  bool operator()() {
    const std::scoped_lock lock(office->mutex);
    for (const Parcel& parcel : std::exchange(sends, {})) {
      auto letter = std::make_shared<Letter>(
          Letter{{parcel.data, parcel.data + parcel.bytes}, call, type, graph_token != nullptr});
      unread.emplace_back(office->boxes[{rank, parcel.peer}].emplace_back(std::move(letter)));
    }
    for (; !receipts.empty(); receipts.pop_front()) {
      auto& box = office->boxes[{receipts.front().peer, rank}];
      if (box.empty()) return false;
      take(*box.front(), receipts.front());
      box.pop_front();
    }
    std::erase_if(unread, [](const auto& letter) { return letter.expired(); });
    return unread.empty();
  }

  void take(const Letter& letter, const Parcel& place) const {
    require(letter.bytes.size() == place.bytes && letter.call == call && letter.type == type,
            "both ends make the same NCCL call");
    require(letter.is_captured == (graph_token != nullptr),
            "an NCCL call is in a graph on all ranks or on none");
    if (call != Call::reduce || place.peer == 0) {
      std::memcpy(place.data, letter.bytes.data(), place.bytes);
      return;
    }
    if (type == ncclBfloat16) return add_letter<moraine::BFloat16>(letter, place.data);
    if (type == ncclFloat16) return add_letter<moraine::Float16>(letter, place.data);
    add_letter<float>(letter, place.data);
  }

  Call call = Call::transfer;
  ncclDataType_t type = ncclInt8;
  std::shared_ptr<PostOffice> office;
  int rank = 0;
  std::shared_ptr<bool> graph_token;
  cudaStream_t stream = nullptr;
  std::vector<Parcel> sends;
  std::deque<Parcel> receipts;
  std::vector<std::weak_ptr<Letter>> unread;
};

thread_local std::unique_ptr<Batch> open_batch;

size_t bytes_of(size_t count, ncclDataType_t type) {
  if (type == ncclInt8) return count;
  return count * (type == ncclFloat32 ? 4 : 2);
}

Parcel parcel_of(Batch& batch, ncclComm& group, cudaStream_t stream, int peer, const void* data,
                 size_t bytes) {
  require(peer >= 0 && peer < group.size, "a peer is in the communicator");
  require(!group.connections.emplace(batch.call, peer).second || !is_capturing(),
          "NCCL connects outside a capture");
  require_on_gpu(data, bytes);
  batch.office = group.office;
  batch.rank = group.rank;
  batch.stream = stream;
  if (is_capturing()) batch.graph_token = group.token;
  return {peer, static_cast<std::byte*>(const_cast<void*>(data)), bytes};
}

ncclResult_t among_all(Call call, const void* own, void* result, size_t count, ncclDataType_t type,
                       ncclComm& group, cudaStream_t stream) {
  const size_t bytes = bytes_of(count, type);
  const size_t stride = call == Call::gather ? bytes : 0;
  auto* const first = static_cast<std::byte*>(result);
  const auto* const mine = static_cast<const std::byte*>(own);
  require(mine == first + group.rank * stride || mine + bytes <= first ||
              mine >= first + (group.size - 1) * stride + bytes,
          "a collective is in place, or its buffers are apart");
  Batch batch{call, type};
  for (int peer = 0; peer < group.size; ++peer) {
    batch.sends.push_back(parcel_of(batch, group, stream, peer, own, bytes));
    batch.receipts.push_back(parcel_of(batch, group, stream, peer, first + peer * stride, bytes));
  }
  enqueue(stream, batch);
  return ncclSuccess;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t /*status*/) { return "a remote process exited"; }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const std::scoped_lock lock(offices_mutex);
  const size_t index = offices.size();
  std::memcpy(id->internal, &index, sizeof index);
  offices.push_back(std::make_shared<PostOffice>());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* group, int size, ncclUniqueId id, int rank) {
  size_t index = 0;
  std::memcpy(&index, id.internal, sizeof index);
  const std::scoped_lock lock(offices_mutex);
  *group = new ncclComm{offices.at(index), size, rank};
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t group) {
  require(group->token.use_count() == 1, "graphs are destroyed before the communicator that they use");
  delete group;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*group*/, ncclResult_t* status) {
  return *status = ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  open_batch = std::make_unique<Batch>();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const std::unique_ptr<Batch> batch = std::move(open_batch);
  for (const Parcel& out : batch->sends) {
    for (const Parcel& in : batch->receipts) {
      require(out.data + out.bytes <= in.data || in.data + in.bytes <= out.data,
              "nothing arrives in what is being sent");
    }
  }
  if (batch->stream != nullptr) enqueue(batch->stream, *batch);
  return ncclSuccess;
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t group,
                      cudaStream_t stream) {
  require(open_batch != nullptr, "sends and receipts that wait for each other are grouped");
  open_batch->sends.push_back(parcel_of(*open_batch, *group, stream, peer, data, bytes_of(count, type)));
  return ncclSuccess;
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer, ncclComm_t group,
                      cudaStream_t stream) {
  require(open_batch != nullptr, "sends and receipts that wait for each other are grouped");
  open_batch->receipts.push_back(parcel_of(*open_batch, *group, stream, peer, data, bytes_of(count, type)));
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void* own, void* all, size_t count, ncclDataType_t type, ncclComm_t group,
                           cudaStream_t stream) {
  return among_all(Call::gather, own, all, count, type, *group, stream);
}

ncclResult_t ncclAllReduce(const void* own, void* total, size_t count, ncclDataType_t type,
                           ncclRedOp_t /*op*/, ncclComm_t group, cudaStream_t stream) {
  return among_all(Call::reduce, own, total, count, type, *group, stream);
}
