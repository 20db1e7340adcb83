#include "device/ascend/cann/context.h"

#include <string_view>

#include "base/error.h"
#include "device/ascend/cann/library.h"
#include "device/ascend/npu.h"

namespace moraine::ascend {
namespace {

// aclFinalize is never called, as nothing could start CANN again in this process.
int count_npus() {
  static const int count = [] {
    MORAINE_CANN(aclInit)(nullptr);
    uint32_t found = 0;
    MORAINE_CANN(aclrtGetDeviceCount)(&found);
    return static_cast<int>(found);
  }();
  return count;
}

std::string_view soc_name() {
  const char* name = count_npus() > 0 ? MORAINE_CANN(aclrtGetSocName)() : nullptr;
  if (name == nullptr) throw Error("CANN finds no NPU; see what `npu-smi info` shows, or use --device cpu");
  return name;
}

}  // namespace

Platform detect_soc() {
  const std::string_view name = soc_name();
  if (name.starts_with("Ascend910_93")) return Platform::a3;
  if (name.starts_with("Ascend310P")) return Platform::ascend_310p;
  // Without a digit, it is a chip of the first Atlas training series.
  if (name.starts_with("Ascend910B") && name != "Ascend910B") return Platform::a2;
  throw Error("this NPU is an {}, and --device ascend runs on A2, A3 and 310P; use --device cpu", name);
}

Context::Context(int index) : soc_(detect_soc()), index_(index) {
  if (index >= count_npus()) {
    throw Error(
        "each rank needs an NPU, and this machine shows {}; lower -tp or -dp, or see to "
        "ASCEND_RT_VISIBLE_DEVICES",
        count_npus());
  }
  MORAINE_CANN(aclrtSetDevice)(index);
  MORAINE_CANN(aclrtGetCurrentContext)(&context_);
  MORAINE_CANN(aclrtCreateStream)(&stream_);
}

// By force, as a collective may still be waiting for a rank that is lost.
Context::~Context() {
  MORAINE_CANN(aclrtSetCurrentContext).unchecked(context_);
  MORAINE_CANN(aclrtDestroyStreamForce).unchecked(stream_);
  MORAINE_CANN(aclrtResetDevice).unchecked(index_);
}

void Context::enter() const { MORAINE_CANN(aclrtSetCurrentContext)(context_); }

std::string Context::name() const { return std::string(soc_name()); }

Context::Bytes Context::memory() const {
  enter();
  size_t free = 0;
  size_t total = 0;
  MORAINE_CANN(aclrtGetMemInfo)(ACL_HBM_MEM, &free, &total);
  return {static_cast<int64_t>(free), static_cast<int64_t>(total)};
}

}  // namespace moraine::ascend
