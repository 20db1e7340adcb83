#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "device/ascend/simulator/operators/arguments.h"
#include "device/ascend/simulator/runtime/settings.h"
#include "device/ascend/simulator/runtime/stream.h"

namespace moraine::simulator {

// One use of an operator: CANN's aclOpExecutor. The first phase takes the arguments through it, checks them
// and leaves a kernel; the second queues that.
class Call {
 public:
  // What operators with a tiling reserve on A2, whatever their shapes.
  static constexpr int64_t kSystemWorkspace = 16 << 20;

  // `name` is aclnnNAMEGetWorkspaceSize.
  explicit Call(const char* name) : name_(name) {}

  Tensor input(const char* name, TensorArg handle) { return take(name, handle, false); }
  Tensor output(const char* name, TensorArg handle) { return take(name, handle, true); }
  Tensor optional_input(const char* name, TensorArg handle) {
    return handle ? input(name, handle) : Tensor{};
  }
  Tensor optional_output(const char* name, TensorArg handle) {
    return handle ? output(name, handle) : Tensor{};
  }
  AclScalar scalar(const char* name, ScalarArg handle);
  Ints ints(const char* name, IntsArg handle);
  // The one tensor of a list, or null for no list.
  TensorArg only(const char* name, ListArg handle);

  // Such an operator may write over an input exactly, and needs no workspace for contiguous tensors.
  void set_elementwise();
  void add_workspace(int64_t bytes) { workspace_bytes_ += bytes; }

  void runs(std::function<void()> kernel);
  // For MC2, whose kernels wait for other ranks.
  void runs_with(Dims cards, std::function<bool()> kernel);

  // Checks what holds for all operators, and returns the size of the workspace.
  int64_t finish();
  void launch(const char* name, void* workspace, int64_t size, aclrtStream stream);

 private:
  struct Operand {
    Tensor view;
    bool is_output;
  };

  Tensor take(const char* name, TensorArg handle, bool is_output);
  template <class T>
  const T& hold(const char* name, const T* handle);

  const char* name_;
  Task task_{};
  std::vector<Operand> operands_;
  std::vector<std::pair<const char*, std::weak_ptr<const void>>> handles_;
  int64_t workspace_bytes_ = kSystemWorkspace;
  bool is_elementwise_ = false;
};

// The two phases.
int prepare(const char* function, uint64_t* workspace_size, Call** executor,
            const std::function<void(Call&)>& body);
int launch(const char* function, void* workspace, uint64_t size, Call* executor, aclrtStream stream);

void not_on_310p();

using Named = std::initializer_list<std::pair<const char*, const void*>>;
// Optional arguments that the document wants null, and those that only the stand-in does.
void must_be_null(Named arguments);
void lacks_any(Named arguments);

// `usual` for null.
inline std::string text_or(const char* text, const char* usual) { return text ? text : usual; }

}  // namespace moraine::simulator

// Defines aclnnNAME, and begins the definition of aclnnNAMEGetWorkspaceSize with the given parameters.
#define OPERATOR(Name, ...)                                                                      \
  EXPORTED int aclnn##Name(void* workspace, uint64_t size, Call* executor, aclrtStream stream) { \
    return launch(__func__, workspace, size, executor, stream);                                  \
  }                                                                                              \
  EXPORTED int aclnn##Name##GetWorkspaceSize(__VA_ARGS__, uint64_t* workspace_size, Call** executor)
