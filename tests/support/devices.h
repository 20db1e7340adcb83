#pragma once

#include <algorithm>

#include "device/table/devices.h"
#include "graph/evaluation.h"
#include "graph/lone_capacity.h"

namespace moraine::testing {

inline std::unique_ptr<Device> open_cpu(ThreadPool& pool, std::string_view instruction_set = "auto",
                                        const Ranks* ranks = nullptr) {
  return find_device("cpu").open({pool, {.instruction_set = std::string(instruction_set)}, false, ranks});
}

// Of the step that the plan last ran.
inline std::vector<ResultRows> all_results(Plan& plan, const Graph& graph) {
  std::vector<ResultRows> results;
  results.reserve(graph.results.size());
  for (const Result& result : graph.results) results.push_back(plan.fetch_all(result.name));
  return results;
}

// Runs graphs by their ops' definitions.
class ReferenceDevice final : public Device {
 public:
  std::string name() const override { return "reference"; }
  void require_kernels(const Graph& /*graph*/) const override {}
  int64_t usable_bytes() const override { return INT64_MAX; }
  int64_t working_bytes(const Graph& /*graph*/, const Capacity& /*capacity*/) const override { return 0; }

  std::unique_ptr<Program> load(const Graph& graph, const Capacity& capacity,
                                const Program* /*lender*/) override {
    return std::make_unique<Interpreter>(graph, capacity);
  }

 private:
  class Interpreter final : public Program, public Plan {
   public:
    Interpreter(const Graph& graph, const Capacity& capacity) : graph_(graph), evaluation_(graph, capacity) {}

    Plan& eager() override { return *this; }
    std::unique_ptr<Plan> capture(int /*num_tokens*/) override { return nullptr; }
    void export_block(int /*group*/, int /*block*/, std::span<std::byte> /*bytes*/) override {}
    void import_block(int /*group*/, int /*block*/, std::span<const std::byte> /*bytes*/) override {}
    const Counters& counters() const override { return counters_; }

    void start(const Step& step, std::span<const Binding> inputs,
               std::span<const DrawRequest> /*draws*/) override {
      const std::vector<std::vector<Row>> results = evaluation_.run(step, inputs);
      results_.clear();
      for (const std::vector<Row>& rows : results) {
        Row& flat = results_.emplace_back();
        for (const Row& row : rows) flat.insert(flat.end(), row.begin(), row.end());
      }
    }
    std::span<const Token> finish() override { return {}; }

    RowsView result(std::string_view name) const override {
      return RowsView::of(results_[graph_.find_result(name)], width(name));
    }
    ResultRows fetch(std::string_view name, std::span<const int> /*rows*/) override {
      return {results_[graph_.find_result(name)].data(), width(name), width(name)};
    }

   private:
    int width(std::string_view name) const {
      return graph_.type(graph_.results[graph_.find_result(name)].value).width;
    }

    const Graph& graph_;
    Evaluation evaluation_;
    std::vector<Row> results_;
    Counters counters_;
  };
};

}  // namespace moraine::testing
