#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/error.h"

namespace moraine::cli {

// A command line that makes no sense. Its exit status is 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

// All that is wrong with a command line, so that one error can name it all.
class Problems {
 public:
  void add_misuse(std::string problem);
  // The line makes sense, but asks for what cannot be had.
  void add_failure(std::string problem);
  // Notes what `step` throws. `subject` goes before the message of a UsageError.
  void attempt(const std::string& subject, const std::function<void()>& step);

  // A UsageError if any is a misuse, and otherwise an Error.
  void throw_if_any() const;

 private:
  std::vector<std::string> problems_;
  bool has_misuse_ = false;
};

}  // namespace moraine::cli
