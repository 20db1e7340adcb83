#pragma once

#include <string_view>

#include "base/tcp.h"

// Both ends of a new connection prove that they know the cluster's key, without sending it. That keeps
// strangers from joining as a rank or posing as the head node. What follows is not encrypted.
namespace moraine {

// The other end is there, and will not do. Trying again would not help.
class Refusal : public Error {
 public:
  using Error::Error;
};

void greet_as_caller(TcpStream& stream, std::string_view key);
void greet_caller(TcpStream& stream, std::string_view key);

}  // namespace moraine
