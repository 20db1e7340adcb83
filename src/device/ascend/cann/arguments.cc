#include "device/ascend/cann/arguments.h"

#include "base/error.h"

namespace moraine::ascend::cann {
namespace {

// As torch-npu has it, the storage is flat. CANN slices a view fastest if it is told of all that it was cut
// from.
aclTensor* create_tensor(const View& view) {
  const std::span storage = view.is_contiguous() ? std::span(view.data, view.bytes()) : view.storage;
  const int64_t count = std::ssize(storage) / bytes_of(view.type);
  return MORAINE_CANN(aclCreateTensor)(view.shape.data(), view.shape.size(), view.type, view.strides.data(),
                                       (view.data - storage.data()) / bytes_of(view.type), ACL_FORMAT_ND,
                                       &count, 1, storage.data());
}

}  // namespace

template <typename T>
T* Arguments::own(T* object, aclnnStatus (*destroy)(const T*)) {
  if (object == nullptr) throw Error("CANN could not describe an operator's argument");
  objects_.emplace_back(object, destroy);
  return object;
}

aclTensor* Arguments::operator()(const View& view) {
  return own(create_tensor(view), MORAINE_CANN(aclDestroyTensor).unchecked);
}

aclTensorList* Arguments::operator()(const List& list) {
  if (!list.only) return nullptr;
  const aclTensor* tensor = create_tensor(*list.only);
  return own(MORAINE_CANN(aclCreateTensorList)(&tensor, 1), MORAINE_CANN(aclDestroyTensorList).unchecked);
}

const aclIntArray* Arguments::operator()(const std::vector<int64_t>& values) {
  return own(MORAINE_CANN(aclCreateIntArray)(values.data(), values.size()),
             MORAINE_CANN(aclDestroyIntArray).unchecked);
}

const aclScalar* Arguments::operator()(Scalar scalar) {
  return own(MORAINE_CANN(aclCreateScalar)(&scalar.value, ACL_FLOAT),
             MORAINE_CANN(aclDestroyScalar).unchecked);
}

}  // namespace moraine::ascend::cann
