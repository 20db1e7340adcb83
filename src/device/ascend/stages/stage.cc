#include "device/ascend/stages/stage.h"

namespace moraine::ascend {

Workbench::Workbench(const Context& context, ThreadPool& pool, const Ranks* ranks, const Links& links,
                     const Graph& graph, const Capacity& capacity, aclDataType type, const Workbench* lender)
    : graph(graph),
      capacity(capacity),
      type(type),
      ranks(ranks),
      links(links),
      layout(graph, capacity),
      arena(Memory::on_npu(layout.bytes())),
      queue(context, ranks != nullptr ? &ranks->communicator : nullptr, scratch_bytes(graph, capacity)),
      weights(context, pool, graph, type, lender != nullptr ? &lender->weights : nullptr),
      feeds(queue, graph, this->capacity, running, type),
      rotary(graph, running, feeds),
      caches(queue, graph, this->capacity, running, feeds, weights, type),
      loads(queue) {}

// The cube unit of 310P has no fp32.
StepRows Workbench::operator[](Value value) const {
  const ValueType& held = graph.type(value);
  const View all(arena.data() + layout.offset(value),
                 layout.is_wide(value) && !queue.is_310p() ? ACL_FLOAT : type,
                 {ValueLayout::most_rows(capacity, held.rows), held.width});
  return {all, held.rows, running};
}

Routes Workbench::routes(Value value) const {
  const ValueType& held = graph.type(value);
  const View experts(arena.data() + layout.offset(value), ACL_INT32,
                     {ValueLayout::most_rows(capacity, held.rows), held.copies});
  const View factors(experts.data + experts.bytes(), queue.is_310p() ? type : ACL_FLOAT, experts.shape);
  return Routes{experts, factors}[{0, running.padded(held.rows)}];
}

}  // namespace moraine::ascend
