#pragma once

#include <acl/acl.h>

#include <cstdint>
#include <string>

#include "platform/platform.h"

namespace moraine::ascend {

// One NPU.
class Context {
 public:
  explicit Context(int index);
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // A thread must do this before its first call into CANN.
  void enter() const;

  aclrtStream stream() const { return stream_; }
  Platform soc() const { return soc_; }
  std::string name() const;

  struct Bytes {
    int64_t free;
    int64_t total;
  };
  Bytes memory() const;

 private:
  Platform soc_;
  int index_;
  aclrtContext context_ = nullptr;
  aclrtStream stream_ = nullptr;
};

}  // namespace moraine::ascend
