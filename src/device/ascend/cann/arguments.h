#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "device/ascend/cann/library.h"
#include "device/ascend/cann/view.h"

namespace moraine::ascend::cann {

// A list of one tensor, or none.
struct List {
  std::optional<View> only;
};

struct Scalar {
  float value;
};

// Makes CANN's objects for the arguments of one call, and destroys them after it.
class Arguments {
 public:
  aclTensor* operator()(const View& view);
  aclTensor* operator()(const std::optional<View>& view) { return view ? (*this)(*view) : nullptr; }
  aclTensorList* operator()(const List& list);
  const aclIntArray* operator()(const std::vector<int64_t>& values);
  const aclScalar* operator()(Scalar scalar);

  // Some prototypes lack the const, though nothing writes there.
  char* operator()(const char* text) { return const_cast<char*>(text); }

  template <typename T>
    requires std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_null_pointer_v<T>
  T operator()(T value) {
    return value;
  }

 private:
  template <typename T>
  T* own(T* object, aclnnStatus (*destroy)(const T*));

  std::vector<std::shared_ptr<const void>> objects_;
};

}  // namespace moraine::ascend::cann
