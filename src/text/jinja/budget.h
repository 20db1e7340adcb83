#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

// A template is untrusted, so every rendering is bounded in time, memory and stack.
namespace moraine::jinja {

inline constexpr int64_t kMaxSteps = 50'000'000;  // a second or two; a message takes a few hundred
inline constexpr size_t kMaxStringBytes = 64 << 20;
inline constexpr size_t kMaxItems = 1 << 20;
inline constexpr size_t kMaxLiveBytes = 512 << 20;
inline constexpr int kMaxValueDepth = 256;  // twice what JSON may have
inline constexpr int kMaxRecursion = 2000;  // a recursive macro takes about ten a level

// While it lives, this thread's work on values is charged to it, and running out is an Error. It is found
// through the thread, as an allocator is, so that no operation on values can leave it out.
class Budget {
 public:
  explicit Budget(int64_t max_steps);
  ~Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

 private:
  friend void spend(size_t steps);
  friend class Reservation;
  friend class Recursion;

  int64_t max_steps_;
  int64_t steps_ = 0;
  size_t live_bytes_ = 0;
  int recursion_ = 0;
};

void spend(size_t steps);

// The price of one pass over that much text.
inline void spend_bytes(size_t bytes) { spend(1 + bytes / 16); }

// Counts memory for as long as it lives, which must not be longer than the Budget.
class Reservation {
 public:
  explicit Reservation(size_t bytes);
  ~Reservation();
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;

 private:
  Budget* budget_;
  size_t bytes_;
};

// Counts one step, and one level of the stack for as long as it lives.
class Recursion {
 public:
  Recursion();
  ~Recursion();
  Recursion(const Recursion&) = delete;
  Recursion& operator=(const Recursion&) = delete;
};

void check_string_size(size_t bytes);
void check_item_count(size_t count);

// These two are how text grows: they check its size and pay for the copy.
void append(std::string& out, std::string_view text);
void append_repeated(std::string& out, std::string_view text, int64_t count);

}  // namespace moraine::jinja
