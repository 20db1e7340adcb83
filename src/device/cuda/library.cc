#include "device/cuda/library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace moraine::cuda {

void* find_function(const std::string& library, const char* name) {
  void* const handle = dlopen(library.c_str(), RTLD_NOW);
  if (handle == nullptr) {
    throw Error("--device cuda needs {}: {}; install it, or add its folder to LD_LIBRARY_PATH", library,
                dlerror());
  }
  void* const function = dlsym(handle, name);
  if (function == nullptr) throw Error("{} is too old: it has no {}", library, name);
  return function;
}

}  // namespace moraine::cuda
