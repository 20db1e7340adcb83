#pragma once

#include <hccl/hccl.h>

#include <type_traits>

#include "device/ascend/cann/aclnn.h"

// CANN's libraries are loaded when they are first needed, so that the binary starts on machines without them.
namespace moraine::ascend::cann {

// Throws an Error that names the library or the function that is missing.
void* find_function(const char* name);

// Throws an Error with the function, CANN's own account of the failure, and the way out.
[[noreturn]] void fail(const char* function, int status);

template <typename Pointer>
struct Function {
  const char* name;
  Pointer unchecked;

  // A status is checked, and anything else is returned.
  auto operator()(auto... arguments) const {
    const auto result = unchecked(arguments...);
    if constexpr (std::is_pointer_v<decltype(result)>) {
      return result;
    } else if (result != 0) {
      fail(name, result);
    }
  }
};

template <typename Prepare, typename Run>
struct Operator {
  // Users know both by the name of the second.
  Operator(Function<Prepare> first, Function<Run> second)
      : prepare{second.name, first.unchecked}, run(second) {}

  Function<Prepare> prepare;
  Function<Run> run;
};

}  // namespace moraine::ascend::cann

// With the type that its prototype has. It is looked up once.
#define MORAINE_CANN(name)                                                                          \
  ([] {                                                                                             \
    static const ::moraine::ascend::cann::Function<decltype(&(name))> function{                     \
        #name, reinterpret_cast<decltype(&(name))>(::moraine::ascend::cann::find_function(#name))}; \
    return function;                                                                                \
  }())

#define MORAINE_ACLNN(op) \
  ::moraine::ascend::cann::Operator(MORAINE_CANN(aclnn##op##GetWorkspaceSize), MORAINE_CANN(aclnn##op))
