#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "comm/communicator.h"
#include "device/ascend/cann/arguments.h"
#include "device/ascend/cann/context.h"
#include "device/ascend/cann/memory.h"

namespace moraine::ascend {

// A step as ACL graphs. A graph freezes what its operators were given on the host, such as the lengths of
// sequences. So work that needs those is left out, and is launched between the pieces.
struct Recording {
  struct Part {
    std::shared_ptr<void> piece;
    std::function<void()> work;  // if there is no piece
    Stack::Mark scratch;         // what is alive when that starts
  };

  std::vector<Part> parts;
};

// One program's way onto the NPU's stream.
class Queue {
 public:
  // `communicator` is null for a lone rank.
  Queue(const Context& context, const Communicator* communicator, int64_t scratch_bytes);

  bool is_310p() const { return context_.soc() == Platform::ascend_310p; }
  bool is_a2() const { return context_.soc() == Platform::a2; }

  // For work that is about to be queued.
  aclrtStream stream();

  // It lasts until release_temporaries(). The stream runs in order, so what is queued by then is safe.
  View temporary(aclDataType type, Shape shape) { return scratch_.push(type, std::move(shape)); }
  View temporary_like(const View& view) { return temporary(view.type, view.shape); }
  Stack::Mark mark() const { return scratch_.top(); }
  void release_temporaries(Stack::Mark since = {}) { scratch_.pop_to(since); }

  // Takes views, lists, scalars and vectors in place of CANN's objects.
  template <typename Prepare, typename Run>
  void launch(const cann::Operator<Prepare, Run>& op, const auto&... arguments) {
    cann::Arguments convert;
    uint64_t workspace_bytes = 0;
    aclOpExecutor* executor = nullptr;
    op.prepare(convert(arguments)..., &workspace_bytes, &executor);
    const Stack::Mark before = mark();
    void* const workspace =
        workspace_bytes > 0 ? scratch_.push(static_cast<int64_t>(workspace_bytes)) : nullptr;
    op.run(workspace, workspace_bytes, executor, stream());
    release_temporaries(before);
  }

  // Of contiguous bytes, from and to such a boundary. Any on the host are pinned.
  static constexpr int kCopyAlignment = 64;
  void move(std::byte* to, const std::byte* from, int64_t bytes, aclrtMemcpyKind kind);
  void zero(const View& contiguous);

  // Throws a RankFailure if the NPU or another rank is lost.
  void wait();

  // Does the work now; or, while recording, at this place in every replay.
  void outside_graphs(std::function<void()> work);

  Recording record(const std::function<void()>& launches);
  void replay(const Recording& recording);

 private:
  void end_piece();

  const Context& context_;
  const Communicator* communicator_;
  Stack scratch_;
  Recording* recording_ = nullptr;
  bool is_capturing_ = false;
};

}  // namespace moraine::ascend
