#include "device/ascend/simulator/operators/arguments.h"

#include <algorithm>
#include <cstring>

#include "device/ascend/simulator/runtime/handles.h"

namespace moraine::simulator {
namespace {

// Null if `make` fails.
template <class T>
T* create(const char* function, const std::function<T()>& make) {
  T* handle = nullptr;
  guarded(function, kInvalidParameter, [&] { handle = Handles<T>::add(std::make_shared<T>(make())); });
  return handle;
}

template <class T>
int destroy(const char* function, const T* handle) {
  return guarded(function, kInvalidParameter, [&] {
    if (handle) Handles<T>::remove(handle, "the argument");
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

EXPORTED AclTensor* aclCreateTensor(const int64_t* dims, uint64_t rank, aclDataType type,
                                    const int64_t* strides, int64_t offset, aclFormat format,
                                    const int64_t* storage_dims, uint64_t storage_rank, void* data) {
  return create<AclTensor>(__func__, [&] {
    REQUIRE((dims || rank == 0) && (storage_dims || storage_rank == 0), "viewDims or storageDims is null");
    Tensor view{type, Dims(dims, dims + rank)};
    view.strides = strides ? Dims(strides, strides + rank) : contiguous_strides(view.shape);
    view.address = static_cast<std::byte*>(data) + offset * size_of(type);
    const auto is_negative = [](int64_t number) { return number < 0; };
    REQUIRE(std::ranges::none_of(view.shape, is_negative) && std::ranges::none_of(view.strides, is_negative),
            "the shape ", view.shape, " or the strides ", view.strides, " are negative");
    const Dims storage = storage_rank == 0 ? view.shape : Dims(storage_dims, storage_dims + storage_rank);
    return AclTensor{view, format, product_of(storage)};
  });
}

EXPORTED AclTensorList* aclCreateTensorList(const AclTensor* const* tensors, uint64_t size) {
  return create<AclTensorList>(__func__, [&] {
    REQUIRE(tensors || size == 0, "value is null");
    return AclTensorList{{tensors, tensors + size}};
  });
}

EXPORTED AclScalar* aclCreateScalar(void* value, aclDataType type) {
  return create<AclScalar>(__func__, [&] {
    REQUIRE(value, "value is null");
    if (type == ACL_DOUBLE) return AclScalar{type, *static_cast<double*>(value)};
    if (size_of(type) == 0) lacks(type);
    float real = 0;
    int64_t whole = 0;
    widen<float>(type, static_cast<std::byte*>(value), 1, {&real, 1});
    widen<int64_t>(type, static_cast<std::byte*>(value), 1, {&whole, 1});
    return AclScalar{type, is_float(type) ? real : static_cast<double>(whole)};
  });
}

EXPORTED AclIntArray* aclCreateIntArray(const int64_t* values, uint64_t size) {
  return create<AclIntArray>(__func__, [&] {
    REQUIRE(values || size == 0, "value is null");
    return AclIntArray{{values, values + size}};
  });
}

EXPORTED int aclDestroyTensor(const AclTensor* tensor) { return destroy(__func__, tensor); }
EXPORTED int aclDestroyScalar(const AclScalar* scalar) { return destroy(__func__, scalar); }
EXPORTED int aclDestroyIntArray(const AclIntArray* array) { return destroy(__func__, array); }

EXPORTED int aclDestroyTensorList(const AclTensorList* list) {
  return guarded(__func__, kInvalidParameter, [&] {
    if (!list) return;
    const auto held = Handles<AclTensorList>::remove(list, "the list");
    for (const AclTensor* tensor : held->tensors) {
      if (tensor) Handles<AclTensor>::remove(tensor, "a tensor that the list owns");
    }
  });
}

// NOLINTEND(readability-identifier-naming)

}  // namespace moraine::simulator
