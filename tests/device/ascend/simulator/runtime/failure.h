#pragma once

#include <acl/acl.h>

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

// How a broken rule becomes a status for the caller and a message for aclGetRecentErrMsg.
namespace moraine::simulator {

using Dims = std::vector<int64_t>;

// A piece of a message.
struct Word {
  std::string text;

  Word(const char* words) : text(words) {}
  Word(std::string words) : text(std::move(words)) {}
  Word(std::integral auto number) : text(std::to_string(number)) {}
  Word(const Dims& dims);
  Word(aclDataType type);
};

std::string join(std::initializer_list<Word> words);

// The status of a failure that is the called function's own for a bad argument.
constexpr int kBadArgument = -1;

struct Failure : std::runtime_error {
  int status;

  Failure(int status, const std::string& message) : std::runtime_error(message), status(status) {}
};

[[noreturn]] void fail(int status, std::initializer_list<Word> words);

// Refuses what CANN allows but is not written here.
[[noreturn]] void lacks(const Word& what);

// Runs the body of an exported function, and returns its status.
int guarded(const char* function, int bad_argument, const std::function<void()>& body);

template <class T>
bool among(const T& value, std::initializer_list<std::type_identity_t<T>> choices) {
  for (const T& choice : choices) {
    if (value == choice) return true;
  }
  return false;
}

}  // namespace moraine::simulator

// Macros, so that a message is only put together when it is needed.
#define REQUIRE_OR(status, condition, ...) \
  ((condition) ? void() : ::moraine::simulator::fail(status, {__VA_ARGS__}))
#define REQUIRE(condition, ...) REQUIRE_OR(::moraine::simulator::kBadArgument, condition, __VA_ARGS__)

#define EXPORTED extern "C" __attribute__((visibility("default")))
