#include "graph/ops.h"

namespace moraine {
namespace {

// `AnyOp` and `Id` are both const, or neither is.
template <typename Id, typename AnyOp>
std::span<Id> matrices_of(AnyOp& any, bool with_table) {
  return std::visit(
      [with_table](auto& op) -> std::span<Id> {
        if constexpr (requires { op.matrix; }) return {&op.matrix, 1};
        if constexpr (requires { op.matrices; }) return op.matrices;
        if constexpr (requires { op.table; }) return {&op.table, with_table ? 1U : 0U};
        return {};
      },
      any);
}

}  // namespace

const Traits& traits_of(const Op& op) {
  return std::visit([](const auto& held) -> const Traits& { return held.kTraits; }, op);
}

bool is_compound(const Op& op) {
  return std::visit([]<typename Held>(const Held&) { return CompoundOp<Held>; }, op);
}

std::span<const MatrixId> matrices_multiplied(const Op& op) { return matrices_of<const MatrixId>(op, false); }

std::span<MatrixId> matrices_read(Op& op) { return matrices_of<MatrixId>(op, true); }

std::span<const MatrixId> matrices_read(const Op& op) { return matrices_of<const MatrixId>(op, true); }

}  // namespace moraine
