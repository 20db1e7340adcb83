#pragma once

#include "device/ascend/products.h"
#include "device/ascend/stages/stage.h"

// The ways of taking tokens to their experts and back. `x` and the routes are the same on all of a replica's
// ranks, and so will `y` be.
namespace moraine::ascend {

// One layer's experts on one rank.
struct LocalExperts {
  // Rows after the last expert's are left alone.
  void run(Workbench& at, const ExpertRows& rows, const View& y) const;

  const MatrixStack& gate_up;
  const MatrixStack& down;
  const op::RowSplit& split;
  Range own;
  int num_experts = 0;  // on all ranks
  View local_numbers;   // by expert; those of other ranks come after the own, as one
};

// For a rank that has all experts, or a slice of each.
void run_in_place(Workbench& at, const LocalExperts& experts, const View& x, const Routes& routes,
                  const View& y);

// By the step's method. Its rows divide among the tensor ranks; and but for All2AllV, all replicas have as
// many.
void dispatch(Workbench& at, const LocalExperts& experts, const View& x, const Routes& routes, const View& y);

}  // namespace moraine::ascend
