#include <algorithm>

#include "device/cuda/stage.h"

namespace moraine::cuda {
namespace {

// The terms of one op, as LoraUpdate has them. Factors keep their types, and no padding.
struct LoraTables {
  explicit LoraTables(const op::Lora& op) {
    for (const std::vector<LoraTerm>& of_expert : op.terms) {
      for (const LoraTerm& term : of_expert) num_ids = std::max(num_ids, term.lora_id + 1);
    }
    first_terms.push_back(0);
    for (const std::vector<LoraTerm>& of_expert : op.terms) {
      for (int id = 0; id < num_ids; ++id) {
        for (const LoraTerm& term : of_expert) {
          if (term.lora_id == id) add(term, op.looks_up);
        }
        most_terms = std::max(most_terms, static_cast<int>(terms.size()) - first_terms.back());
        first_terms.push_back(static_cast<int>(terms.size()));
      }
    }
  }

  void add(const LoraTerm& term, bool looks_up) {
    terms.push_back({{append(term.a, /*transposes=*/false), type_of(term.a.format.element), term.first_input,
                      looks_up ? term.a.outputs : term.a.inputs},
                     {append(term.b, /*transposes=*/true), type_of(term.b.format.element), term.first_output,
                      term.b.outputs},
                     term.b.inputs});
    most_rank = std::max(most_rank, term.b.inputs);
  }

  // Returns where it starts.
  int64_t append(const Matrix& factor, bool transposes) {
    const std::vector<std::byte> values = factor.read({0, factor.outputs}).values;
    const int size = element_bytes(factor.format.element);
    const int64_t start = round_up(std::ssize(factors), size);
    factors.resize(start + values.size());
    for (int64_t i = 0; i < std::ssize(values) / size; ++i) {
      const int64_t place = transposes ? i % factor.inputs * factor.outputs + i / factor.inputs : i;
      std::copy_n(&values[i * size], size, &factors[start + place * size]);
    }
    return start;
  }

  std::vector<std::byte> factors;
  std::vector<LoraUpdate::Term> terms;
  std::vector<int> first_terms;
  int num_ids = 0;
  int most_terms = 0;
  int most_rank = 0;
};

}  // namespace

Stage make_stage(const op::Lora& op, const Task& task, StageContext& context) {
  const LoraTables tables(op);
  const ValueType& type = context.type(task.outputs[0]);
  const LoraUpdate update{.num_live = context.num_live(task.outputs[0]),
                          .x = context.at(task.inputs[0]),
                          .routes = task.inputs.size() == 3 ? context.at<Route>(task.inputs[1]) : nullptr,
                          .ids = context.at(task.inputs.back()),
                          .y = context.at(task.outputs[0]),
                          .copies = type.copies,
                          .rows_per_x = type.copies / context.type(task.inputs[0]).copies,
                          .x_width = context.width(task.inputs[0]),
                          .width = type.width,
                          .looks_up = op.looks_up,
                          .factors = context.weights.keep(tables.factors),
                          .terms = context.weights.keep(tables.terms),
                          .first_terms = context.weights.keep(tables.first_terms),
                          .num_ids = tables.num_ids,
                          .most_terms = tables.most_terms,
                          .most_rank = tables.most_rank};
  return [update, type, &queue = context.queue](const Extent& extent) {
    launch(queue, update, extent.num_rows(type));
  };
}

}  // namespace moraine::cuda
