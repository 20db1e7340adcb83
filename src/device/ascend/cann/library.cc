#include "device/ascend/cann/library.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <iterator>
#include <sstream>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace moraine::ascend::cann {
namespace {

constexpr int kInvalidArgument = 161002;
constexpr int kNoTiling = 561002;
constexpr int kNoKernel = 561003;

// CANN 9 has the operators in a library for each of its repositories, and older ones in libopapi.so.
std::vector<const char*> libraries_of(std::string_view function) {
  if (function.starts_with("Hccl")) return {"libhccl.so"};
  if (function.starts_with("aclnn")) {
    return {"libopapi_transformer.so", "libopapi_nn.so", "libopapi_math.so", "libopapi.so"};
  }
  if (function.starts_with("aclCreate") || function.starts_with("aclDestroy")) return {"libnnopbase.so"};
  return {"libascendcl.so"};
}

std::string_view way_out(std::string_view function, int status) {
  if (function.starts_with("Hccl")) {
    const bool is_collective = function.starts_with("HcclAll") || function.starts_with("HcclReduce");
    return is_collective && status == HCCL_E_RUNTIME
               ? "while graphs are captured the NPU may be out of streams, so try a lower --max-graphs"
               : "check that the NPUs reach each other (hccn_tool), and that all nodes have the same driver "
                 "and CANN";
  }
  switch (status) {
    case ACL_ERROR_RT_MEMORY_ALLOCATION:
      return "the NPU is out of memory, so lower --gpu-memory-utilization or --max-num-batched-tokens";
    case ACL_ERROR_RT_NO_STREAM_RESOURCE:
      return "the NPU is out of streams, so capture fewer sizes with --max-graphs, or use --enforce-eager";
    case ACL_ERROR_RT_FEATURE_NOT_SUPPORT: return "update the driver, or try --enforce-eager";
    case kInvalidArgument:
    case kNoTiling:
      return function.starts_with("aclnnMoeDistribute")
                 ? "use --moe-dispatcher allgather, and send in the report of `make check-npu`"
                 : "use CANN 9.0 or later, or --device cpu, and send in the report of `make check-npu`";
    case kNoKernel: return "install CANN's operator package for this SoC, and source its set_env.sh";
    default: return "`npu-smi info` shows the NPUs' health, and CANN's log in ~/ascend/log says more";
  }
}

// CANN's has several lines.
std::string recent_message() {
  const char* message = MORAINE_CANN(aclGetRecentErrMsg)();
  std::istringstream words(message != nullptr ? message : "");
  return fmt::format("{}",
                     fmt::join(std::vector<std::string>(std::istream_iterator<std::string>(words), {}), " "));
}

}  // namespace

void* find_function(const char* name) {
  const char* opened = nullptr;
  std::string failure;
  for (const char* library : libraries_of(name)) {
    void* const handle = dlopen(library, RTLD_LAZY);
    if (handle == nullptr) {
      failure = dlerror();
      continue;
    }
    if (void* const function = dlsym(handle, name)) return function;
    opened = library;
  }
  if (opened != nullptr) throw Error("{} has no {}; --device ascend needs CANN 9.0 or later", opened, name);
  throw Error("--device ascend needs CANN ({}); install it and source its set_env.sh, or use --device cpu",
              failure);
}

void fail(const char* function, int status) {
  const std::string message = recent_message();
  throw Error("{} failed with {}{}; {}", function, status, message.empty() ? "" : " (" + message + ")",
              way_out(function, status));
}

}  // namespace moraine::ascend::cann
