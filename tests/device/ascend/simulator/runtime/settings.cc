#include "device/ascend/simulator/runtime/settings.h"

#include <charconv>
#include <cstdlib>

#include "device/ascend/simulator/runtime/failure.h"

namespace moraine::simulator {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value ? value : "";
}

int64_t number_setting(const char* name, int64_t usual) {
  const std::string text = setting(name);
  if (text.empty()) return usual;
  int64_t number = -1;
  const char* end = text.data() + text.size();
  REQUIRE(std::from_chars(text.data(), end, number).ptr == end && number >= 0, name,
          " must be a whole number, not '", text, "'");
  return number;
}

Soc soc() {
  const std::string name = setting("ASCEND_SIMULATOR_SOC");
  if (name.empty() || name == "a2") return Soc::a2;
  if (name == "a3") return Soc::a3;
  REQUIRE_OR(ACL_ERROR_RT_SOC_VERSION, name == "310p", "ASCEND_SIMULATOR_SOC must be a2, a3 or 310p, not '",
             name, "'");
  return Soc::p310;
}

const char* soc_name() {
  constexpr const char* kNames[] = {"Ascend910B3", "Ascend910_9391", "Ascend310P3"};
  return kNames[static_cast<int>(soc())];
}

}  // namespace moraine::simulator
