#pragma once

#include <deque>

#include "device/cuda/stage.h"
#include "device/cuda/taking.h"
#include "device/host_experts.h"

// What the GPU computes of a layer whose experts lie on the host: the routes to those that it has copies of.
namespace moraine::cuda {

// Some of a layer's experts, as the host and as the GPU know them.
class ExpertSet {
 public:
  explicit ExpertSet(int num_experts);

  bool contains(int expert) const { return on_host_.data<bool>()[expert]; }
  const bool* on_gpu() const { return on_gpu_.data<bool>(); }

  // Not while an upload is under way.
  void set(int expert, bool is_in) { on_host_.data<bool>()[expert] = is_in; }
  void clear();

  void upload(const Context& context) const;

 private:
  Memory on_host_;
  Memory on_gpu_;
};

// Of one layer.
class ExpertProducts {
 public:
  int num_experts() const { return static_cast<int>(part_.products[0].size()); }
  int num_products() const { return static_cast<int>(part_.products.size()); }
  const Matrix& matrix(int product, int expert) const {
    return graph_.matrices[part_.products[product][expert]];
  }

  // What the largest takes on the GPU.
  int64_t expert_bytes() const { return expert_bytes_; }

  // Says where a copy lies. Not while an upload is under way.
  void set_view(int product, int expert, const MatrixView& view);
  void upload_views() const;

  // Computes the routes to these experts. The result lasts until any layer's next.
  void multiply(const ExpertSet& experts, Extent& extent);
  void add_to_sums(const Extent& extent) const;

 private:
  friend class ExpertProgram;

  ExpertProducts(const Context& context, const Graph& graph, ExpertLayer part);

  const Context& context_;
  const Graph& graph_;
  ExpertLayer part_;
  Rows rows_;
  int64_t expert_bytes_ = 0;
  Memory views_;  // [product][expert]
  Memory views_on_host_;
  Taking taking_;
  std::vector<Stage> stages_;
  RowOp addition_;
};

// Those of all the host's layers, with an arena of their own. So they can run several times in a step, each
// time over other experts.
class ExpertProgram {
 public:
  static int64_t working_bytes(const Graph& graph, const Extent& most, bool exact);

  // `trunk` is that of the graph without the host's experts.
  ExpertProgram(const Context& context, const Graph& graph, const StageContext& trunk, const Extent& most,
                ThreadPool& pool);

  std::deque<ExpertProducts>& layers() { return layers_; }

 private:
  void add_layer(const Context& context, const ExpertLayer& part, const ExpertLayer& in_trunk,
                 const StageContext& trunk);

  const Graph graph_;
  Tasks tasks_;
  Arena arena_;
  WeightStore weights_;
  std::vector<Memory> unread_loads_;  // as the host counts all routes
  std::deque<ExpertProducts> layers_;
};

}  // namespace moraine::cuda
