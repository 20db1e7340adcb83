#include "device/ascend/rotary.h"

#include <cmath>

#include "graph/producer.h"

namespace moraine::ascend {

void RotaryTables::Tables::rotate(Queue& queue, const View& queries, const View& keys) const {
  constexpr int kBatchSequenceHeadDim = 1;
  const auto as_batch = [](const View& rows) { return rows.unflatten(0, {1, rows.rows()}); };
  queue.launch(MORAINE_ACLNN(ApplyRotaryPosEmb), as_batch(queries), as_batch(keys),
               as_batch((*cosines).heads(keys.width())), as_batch((*sines).heads(keys.width())),
               kBatchSequenceHeadDim);
}

const RotaryTables::Tables& RotaryTables::for_heads(Value angles, int head_dim) {
  if (const auto known = tables_.find({angles, head_dim}); known != tables_.end()) return known->second;
  const auto& op = std::get<op::RopeAngles>(graph_.nodes[producer_of(graph_, angles)].op);
  const auto table = [&](double (*function)(double)) {
    return feeds_.floats(head_dim, [&op, function, &running = running_](int token, std::span<float> values) {
      const int* on_axes = op.axes.empty() ? nullptr : running.inputs[op.positions].row<int>(token);
      for (size_t i = 0; i < op.frequencies.size(); ++i) {
        const int position = on_axes != nullptr ? on_axes[op.axes[i]] : running.step->positions[token];
        const float angle = static_cast<float>(position) * op.frequencies[i];
        values[i] = values[values.size() / 2 + i] = static_cast<float>(function(angle)) * op.amplitude;
      }
    });
  };
  return tables_[{angles, head_dim}] = {table([](double x) { return std::cos(x); }),
                                        table([](double x) { return std::sin(x); })};
}

}  // namespace moraine::ascend
