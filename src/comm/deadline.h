#pragma once

#include <chrono>
#include <cstdlib>
#include <future>
#include <string>
#include <thread>

#include "base/log.h"

namespace moraine {

// For waits that cannot be interrupted: ends the process with a message, unless it is destroyed in time.
class Deadline {
 public:
  Deadline(std::chrono::seconds limit, std::string message)
      : thread_([limit, message = std::move(message), met = met_.get_future()] {
          // Second by second, so that the time for which the process was stopped does not count.
          for (auto left = limit.count(); left > 0; --left) {
            if (met.wait_for(std::chrono::seconds(1)) == std::future_status::ready) return;
          }
          log_error("{}", message);
          std::_Exit(1);
        }) {}

  ~Deadline() { met_.set_value(); }

 private:
  std::promise<void> met_;
  std::jthread thread_;
};

}  // namespace moraine
