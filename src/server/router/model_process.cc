#include "server/router/model_process.h"

#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>

#include "comm/process.h"
#include "comm/spawn.h"
#include "server/router/shared_store.h"
#include "server/stall_detector.h"

namespace moraine {

// The program is this very one, whatever has become of its file. The name is only for `ps`.
ModelProcess::ModelProcess(boost::asio::io_context& io, const std::string& name, const ModelSetup& setup,
                           responses::ResponseStore& store)
    : io_(io) {
  auto [ours, theirs] = make_socket_pair(SOCK_SEQPACKET);
  auto [our_store, their_store] = make_socket_pair(SOCK_STREAM);
  messages_ = MessageSocket(ours.get());
  socket_.assign(ours.release());
  store_socket_ = std::move(our_store);
  if (!messages_.send(setup, their_store)) throw Error("its flags cannot be passed on: {}", errno_text());
  store_thread_ = std::jthread([this, &store] { share_store(store, store_socket_); });
  // If this fails, their socket closes before the thread is joined, and so ends it.
  const auto pid = spawn("/proc/self/exe", {"moraine", kModelCommand, name}, theirs.get(), STDERR_FILENO);
  if (!pid) throw Error("its process cannot start: {}", errno_text());
  pid_ = *pid;
}

ModelProcess::~ModelProcess() {
  if (state_ != State::gone) reap();
  shutdown(store_socket_.get(), SHUT_RDWR);
}

void ModelProcess::listen(std::function<void()> on_change) {
  on_change_ = std::move(on_change);
  await_reports();
}

void ModelProcess::await_reports() {
  socket_.async_wait(boost::asio::posix::stream_descriptor::wait_read,
                     [weak = weak_from_this()](const boost::system::error_code& /*error*/) {
                       if (const std::shared_ptr<ModelProcess> self = weak.lock()) self->take_reports();
                     });
}

// The socket closes only as the process ends, after its memory is free.
void ModelProcess::take_reports() {
  while (messages_.has_news()) {
    const std::optional<ModelReport> report = messages_.receive<ModelReport>();
    if (!report) {
      const int status = reap();
      if (state_ != State::leaving && failure_.empty()) {
        failure_ = fmt::format("its process ended with {}", describe_ending(status));
      }
      state_ = State::gone;
      return on_change_();
    }
    num_silent_beats_ = 0;
    if (!report->failure.empty()) {
      failure_ = report->failure;
    } else if (state_ == State::loading) {
      max_model_len_ = report->max_model_len;
      state_ = State::ready;
      on_change_();
    }
  }
  await_reports();
}

Descriptor ModelProcess::connect() const {
  auto [ours, theirs] = make_socket_pair(SOCK_STREAM);
  return messages_.send(order_, theirs) ? std::move(ours) : Descriptor();
}

void ModelProcess::limit_threads(int count) {
  if (std::exchange(order_.max_threads, count) != count || !has_order_) has_order_ = messages_.send(order_);
}

// One that is loading sends no reports, and may rightly take hours. So the system is asked whether it runs.
void ModelProcess::count_beat() {
  const bool is_silent = state_ == State::ready || (state_ == State::loading && Process(pid_).is_stopped());
  num_silent_beats_ = is_silent ? num_silent_beats_ + 1 : 0;
  if (num_silent_beats_ <= StallDetector::kBeatsPerTimeout) return;
  failure_ = "it was stuck (--stall-timeout), and its process was killed";
  kill();
}

// One that is loading has nothing to put in order.
void ModelProcess::dismiss() {
  constexpr std::chrono::seconds kPatience(15);  // a little more than it gives itself
  const State before = std::exchange(state_, State::leaving);
  if (before == State::loading) kill();
  if (before != State::ready) return;
  shutdown(socket_.native_handle(), SHUT_WR);
  patience_.expires_after(kPatience);
  patience_.async_wait([weak = weak_from_this()](const boost::system::error_code& /*error*/) {
    if (const std::shared_ptr<ModelProcess> self = weak.lock()) self->kill();
  });
}

// Until it is reaped, its pid is nobody else's.
void ModelProcess::kill() const {
  if (state_ != State::gone) ::kill(pid_, SIGKILL);
}

int ModelProcess::reap() {
  kill();
  int status = 0;
  TEMP_FAILURE_RETRY(waitpid(pid_, &status, 0));
  return status;
}

}  // namespace moraine
