#include "base/error.h"
#include "device/ascend/npu.h"

// In place of all that needs CANN's headers, in a build without them.
namespace moraine::ascend {

Platform detect_soc() {
  throw Error("this build has no Ascend device; build it with `make ASCEND=1`, or use --device cpu");
}

std::unique_ptr<Device> open_npu(const DeviceSettings& /*settings*/) {
  detect_soc();
  return nullptr;
}

}  // namespace moraine::ascend
