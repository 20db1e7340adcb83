#pragma once

#include <sys/types.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/steady_timer.hpp>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "api/responses/store.h"
#include "comm/message_socket.h"
#include "server/router/messages.h"

namespace moraine {

// The process of one model, from its start to its end, as the router sees it. It lives on the network thread,
// and in a shared_ptr.
class ModelProcess : public std::enable_shared_from_this<ModelProcess> {
 public:
  enum class State { loading, ready, leaving, gone };

  // Starts it, or throws an Error.
  ModelProcess(boost::asio::io_context& io, const std::string& name, const ModelSetup& setup,
               responses::ResponseStore& store);

  // Kills it, if it is still there.
  ~ModelProcess();

  // `on_change` is called when it is ready, and when it is gone.
  void listen(std::function<void()> on_change);

  State state() const { return state_; }
  pid_t pid() const { return pid_; }
  int max_model_len() const { return max_model_len_; }

  // Once it is gone: why, or nothing if it was dismissed.
  const std::string& failure() const { return failure_; }

  // A socket for one request, or none if the process can take no more for now.
  Descriptor connect() const;

  void limit_threads(int count);

  // Kills it if it has given no sign of life for a StallDetector's timeout.
  void count_beat();

  // Its open requests get an error, it saves what it has to, and it ends.
  void dismiss();

 private:
  void await_reports();
  void take_reports();
  void kill() const;
  int reap();

  boost::asio::io_context& io_;
  boost::asio::posix::stream_descriptor socket_{io_};
  MessageSocket messages_{-1};
  boost::asio::steady_timer patience_{io_};  // with a process that is leaving
  std::function<void()> on_change_;
  pid_t pid_ = 0;
  State state_ = State::loading;
  int max_model_len_ = 0;
  std::string failure_;
  RouterMessage order_;
  bool has_order_ = true;  // as it is now
  int num_silent_beats_ = 0;
  Descriptor store_socket_;
  std::jthread store_thread_;
};

}  // namespace moraine
