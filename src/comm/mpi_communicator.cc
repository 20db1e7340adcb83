#include "comm/mpi_communicator.h"

#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <climits>
#include <cstdlib>

#ifdef __SANITIZE_ADDRESS__
#include <dlfcn.h>
#include <sanitizer/lsan_interface.h>

// PMIx leaks a few bytes on a thread of its own.
extern "C" const char* __lsan_default_suppressions() { return "leak:libpmix.so"; }
extern "C" const char* __lsan_default_options() { return "print_suppressions=0"; }
#endif

#ifdef __SANITIZE_THREAD__
// Open MPI's TCP transport takes two of its own locks in one order as it starts, and in the other as it ends.
extern "C" const char* __tsan_default_suppressions() { return "deadlock:mca_btl_tcp.so"; }
#endif

namespace moraine {
namespace {

// Open MPI leaks as it starts and ends, in plug-ins that it then unloads, so no suppression could name them.
void excusing_leaks(const std::function<void()>& call_mpi) {
#ifdef __SANITIZE_ADDRESS__
  dlopen("libpmix.so.2", RTLD_LAZY);  // stays, for the suppression above
  const __lsan::ScopedDisabler on_this_thread;
#endif
  call_mpi();
}

}  // namespace

struct MpiCommunicator::Requests {
  std::vector<MPI_Request> by_id;
  std::vector<int> free_ids;
};

std::unique_ptr<MpiCommunicator> MpiCommunicator::start() {
  // Containers seldom let one process read another's memory, and our own waits do the yielding.
  setenv("OMPI_MCA_btl_vader_single_copy_mechanism", "none", 0);
  setenv("OMPI_MCA_smsc", "^cma", 0);  // as Open MPI 5 calls it
  setenv("OMPI_MCA_mpi_yield_when_idle", "0", 1);
  // Open MPI 4's library does not know 5's mpirun, and its guesses at a launcher would leave each rank alone.
  if (std::getenv("PRTE_LAUNCHED") != nullptr) setenv("OMPI_MCA_schizo", "ompi", 0);

  // Any thread of the pool may open a stage, and the watchdog has its own. No call blocks, so a lock will do.
  int provided = 0;
  excusing_leaks([&] { MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided); });
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return std::make_unique<MpiCommunicator>(rank, size);
}

MpiCommunicator::MpiCommunicator(int rank, int size)
    : Communicator(rank, size), requests_(std::make_unique<Requests>()) {}

MpiCommunicator::~MpiCommunicator() = default;

// After a failure MPI is not entered again: it might write into buffers that have been freed since.
template <typename Post>
Communicator::Transfer MpiCommunicator::post(int peer, const Post& post) {
  const std::scoped_lock lock(mutex_);
  if (has_failed()) return {peer};
  if (requests_->free_ids.empty()) {
    requests_->free_ids.push_back(static_cast<int>(requests_->by_id.size()));
    requests_->by_id.emplace_back();
  }
  const int id = requests_->free_ids.back();
  requests_->free_ids.pop_back();
  if (post(&requests_->by_id[id]) != MPI_SUCCESS) fail(fmt::format("rank {} cannot be reached", peer));
  return {peer, id};
}

Communicator::Transfer MpiCommunicator::send(int peer, Channel channel, Bytes message) {
  if (message.size() > INT_MAX) fail("a message between ranks passes 2 GiB; lower --max-num-batched-tokens");
  return post(peer, [&](MPI_Request* request) {
    return MPI_Isend(message.data(), static_cast<int>(message.size()), MPI_BYTE, peer,
                     static_cast<int>(channel), MPI_COMM_WORLD, request);
  });
}

Communicator::Transfer MpiCommunicator::receive(int peer, Channel channel, std::span<std::byte> room) {
  return post(peer, [&](MPI_Request* request) {
    return MPI_Irecv(room.data(), static_cast<int>(std::min<size_t>(room.size(), INT_MAX)), MPI_BYTE, peer,
                     static_cast<int>(channel), MPI_COMM_WORLD, request);
  });
}

std::optional<size_t> MpiCommunicator::poll(Transfer transfer) {
  const std::scoped_lock lock(mutex_);
  if (has_failed()) return std::nullopt;
  int is_done = 0;
  MPI_Status status{};
  if (MPI_Test(&requests_->by_id[transfer.id], &is_done, &status) != MPI_SUCCESS) {
    fail(fmt::format("a message to or from rank {} was lost", transfer.peer));
    return std::nullopt;
  }
  if (is_done == 0) return std::nullopt;
  requests_->free_ids.push_back(transfer.id);
  int bytes = 0;
  MPI_Get_count(&status, MPI_BYTE, &bytes);
  return bytes;
}

void MpiCommunicator::cancel(Transfer receipt) {
  const std::scoped_lock lock(mutex_);
  if (has_failed()) return;
  MPI_Cancel(&requests_->by_id[receipt.id]);
  MPI_Request_free(&requests_->by_id[receipt.id]);
  requests_->free_ids.push_back(receipt.id);
}

void MpiCommunicator::finalize() { excusing_leaks(MPI_Finalize); }

}  // namespace moraine
