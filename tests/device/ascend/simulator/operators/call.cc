#include "device/ascend/simulator/operators/call.h"

#include <algorithm>

#include "base/numbers.h"
#include "device/ascend/simulator/runtime/handles.h"
#include "device/ascend/simulator/runtime/memory.h"

namespace moraine::simulator {
namespace {

bool overlaps_itself(const Tensor& tensor) {
  if (tensor.is_contiguous()) return false;
  Ints dims = count_to(tensor.rank());
  std::ranges::sort(dims, {}, [&](int64_t dim) { return tensor.strides[dim]; });
  int64_t reach = 0;
  for (const int64_t dim : dims) {
    if (tensor.shape[dim] > 1 && tensor.strides[dim] <= reach) return true;
    reach += (tensor.shape[dim] - 1) * tensor.strides[dim];
  }
  return false;
}

bool same_elements(const Tensor& a, const Tensor& b) {
  if (a.address != b.address || size_of(a.type) != size_of(b.type) || a.count() != b.count()) return false;
  return (a.is_contiguous() && b.is_contiguous()) || (a.shape == b.shape && a.strides == b.strides);
}

}  // namespace

template <class T>
const T& Call::hold(const char* name, const T* handle) {
  REQUIRE_OR(kNullParameter, handle, name, " must not be null");
  handles_.emplace_back(name, Handles<T>::get(handle, name));
  return *handle;
}

Tensor Call::take(const char* name, TensorArg handle, bool is_output) {
  const AclTensor& tensor = hold(name, handle);
  Tensor view = tensor.view;
  view.name = name;
  const int64_t size = size_of(view.type);
  if (size == 0) lacks(join({view.type, ", which ", name, " is"}));
  if (tensor.format != ACL_FORMAT_ND) lacks(join({"formats other than ND, as ", name, " has"}));
  REQUIRE(view.type != ACL_BF16 || !on_310p(), name, " is BFLOAT16, which 310P does not have");
  REQUIRE(reinterpret_cast<uintptr_t>(view.address) % size == 0, name, " is not aligned for its type");
  REQUIRE(view.span_bytes() <= tensor.storage_elements * size, name, " reaches beyond its storageDims");
  REQUIRE(!is_output || !overlaps_itself(view), name, " is an output whose elements overlap each other");
  operands_.push_back({view.ranked(0, 8), is_output});
  return view;
}

AclScalar Call::scalar(const char* name, ScalarArg handle) { return hold(name, handle); }
Ints Call::ints(const char* name, IntsArg handle) { return hold(name, handle).values; }

TensorArg Call::only(const char* name, ListArg handle) {
  if (!handle) return nullptr;
  const auto& tensors = hold(name, handle).tensors;
  if (tensors.size() != 1) lacks(join({"lists of ", tensors.size(), " tensors, as ", name, " is"}));
  return tensors[0];
}

void Call::set_elementwise() {
  is_elementwise_ = true;
  workspace_bytes_ -= kSystemWorkspace;
}

void Call::runs(std::function<void()> kernel) {
  const bool has_results = std::ranges::any_of(
      operands_, [](const Operand& each) { return each.is_output && each.view.count() > 0; });
  task_.run = [has_results, kernel = std::move(kernel)] {
    if (has_results) kernel();
    return true;
  };
}

void Call::runs_with(Dims cards, std::function<bool()> kernel) {
  task_ = {name_, std::move(kernel), std::move(cards), true};
}

int64_t Call::finish() {
  for (const Operand& operand : operands_) {
    const Tensor& view = operand.view;
    // CANN makes a contiguous copy of each view that is not, but its products read transposed matrices in
    // place.
    const bool in_place =
        view.is_contiguous() || (!is_elementwise_ && !operand.is_output && view.rank() > 1 &&
                                 view.transposed(-1, -2).is_contiguous());
    if (!in_place) workspace_bytes_ += round_up(view.count() * size_of(view.type), 512);
    for (const Operand& other : operands_) {
      if (!operand.is_output || &other == &operand) continue;
      REQUIRE((is_elementwise_ && same_elements(view, other.view)) || !overlap(view, other.view), view.name,
              " overlaps ", other.view.name);
    }
  }
  return workspace_bytes_;
}

void Call::launch(const char* name, void* workspace, int64_t size, aclrtStream stream) {
  const auto queue = Stream::of(stream);
  REQUIRE(join({name, "GetWorkspaceSize"}) == name_, "the executor is from ", name_);
  task_.name = name;
  for (const auto& [argument, handle] : handles_) {
    REQUIRE(!handle.expired(), argument, " was destroyed between the two phases");
  }
  REQUIRE(size >= workspace_bytes_, "the workspace has ", size, " bytes, not the ", workspace_bytes_,
          " asked for");
  check_device_range(workspace, size, "the workspace");
  const Tensor scratch{ACL_UINT8, {workspace_bytes_}, {1}, static_cast<std::byte*>(workspace)};
  for (const Operand& operand : operands_) {
    check_device_range(operand.view.address, operand.view.span_bytes(), operand.view.name);
    REQUIRE(!overlap(scratch, operand.view), "the workspace overlaps ", operand.view.name);
  }
  task_.run = [workspace, bytes = workspace_bytes_, kernel = std::move(task_.run)] {
    fill_device(workspace, bytes, kGarbage, "the workspace");
    return kernel();
  };
  queue->submit(std::move(task_));
}

int prepare(const char* function, uint64_t* workspace_size, Call** executor,
            const std::function<void(Call&)>& body) {
  return guarded(function, kInvalidParameter, [&] {
    current_context();
    REQUIRE_OR(kNullParameter, workspace_size && executor, "workspaceSize or executor is null");
    auto call = std::make_shared<Call>(function);
    body(*call);
    *workspace_size = call->finish();
    *executor = Handles<Call>::add(std::move(call));
  });
}

int launch(const char* function, void* workspace, uint64_t size, Call* executor, aclrtStream stream) {
  return guarded(function, kInvalidParameter, [&] {
    const auto call = Handles<Call>::remove(executor, "the executor, which can be used once,");
    call->launch(function, workspace, size, stream);
  });
}

void not_on_310p() { REQUIRE(!on_310p(), "the operator does not support ", soc_name()); }

void must_be_null(Named arguments) {
  for (const auto& [name, handle] : arguments) REQUIRE(!handle, name, " must be null here");
}

void lacks_any(Named arguments) {
  for (const auto& [name, handle] : arguments) {
    if (handle) lacks(name);
  }
}

}  // namespace moraine::simulator
