#pragma once

#include <cstdint>
#include <string>

// The environment is read at each use, so that one test program can try several machines.
namespace moraine::simulator {

enum class Soc { a2, a3, p310 };

Soc soc();
const char* soc_name();
inline bool on_310p() { return soc() == Soc::p310; }

// Empty if it is not set.
std::string setting(const char* name);
int64_t number_setting(const char* name, int64_t usual);

}  // namespace moraine::simulator
