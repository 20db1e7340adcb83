#include "graph/evaluation.h"

#include <cstdlib>

#include "base/error.h"

namespace moraine {

std::vector<std::vector<Row>> Evaluation::run(const Step& step, std::span<const Binding> inputs) {
  step_ = &step;
  bound_ = bind_inputs(graph_, step, inputs);
  states_before_ = states_;
  values_.clear();
  const auto evaluate = [this]<typename Held>(const Held& op) -> Row {
    if constexpr (CompoundOp<Held> || Held::kTraits.is_exchange) {
      throw Error("{} has no definition for a row by itself", Held::kTraits.name);
    } else {
      return op.evaluate(*this);
    }
  };
  for (const Node& node : graph_.nodes) {
    node_ = &node;
    const ValueType& type = graph_.type(node.outputs[0]);
    const int num_rows = (type.rows == Rows::tokens ? step.num_tokens() : step.num_outputs()) * type.copies;
    for (row_ = 0; row_ < num_rows; ++row_) set_output(0, std::visit(evaluate, node.op));
  }
  std::vector<std::vector<Row>> results;
  results.reserve(graph_.results.size());
  for (const Result& result : graph_.results) results.push_back(values_[result.value]);
  return results;
}

const Row& Evaluation::source() const {
  return input(0, input_type(0).copies == 1 ? row_ / graph_.type(node_->outputs[0]).copies : row_);
}

std::optional<Row> Evaluation::bound_row(InputId input, int token) const {
  const InputSpec& spec = graph_.inputs[input];
  const auto* row = bound_[input].row<std::byte>(token);
  if (row == nullptr) return std::nullopt;
  return to_floats({row, row + spec.width * dtype_bytes(spec.element)}, spec.element);
}

void Evaluation::write_cache(CacheId cache, CacheEntry entry) {
  const CacheSpec& spec = graph_.caches[cache];
  const Element element = spec.element(capacity_.cache_element);
  const CacheSpec::Scales* scales = spec.scales(capacity_.cache_element);
  // How int16 rounds is left to the device.
  const auto held = [&](Row x, CacheQuantization CacheSpec::Scales::* part) {
    const CacheQuantization* scaling = scales != nullptr ? &(scales->*part) : nullptr;
    return element == Element::int8 && !spec.int8
               ? scalar::as_cached_in_steps(std::move(x), spec.head_dim, scaling)
               : scalar::as_cached(std::move(x), element, scaling);
  };
  cache_[{cache, tables(spec.retention()).slots[row_]}] = {
      held(std::move(entry.keys), &CacheSpec::Scales::keys),
      held(std::move(entry.values), &CacheSpec::Scales::values)};
}

const CacheEntry& Evaluation::cached(CacheId cache, int entry) const {
  const CacheSpec& spec = graph_.caches[cache];
  const int* table = tables(spec.retention()).table_of(step_->sequence_of(row_));
  const auto [index, place] = std::div(spec.last_position_of(entry), capacity_.block_size);
  return cache_.at({cache, table[index] * capacity_.block_size + place});
}

std::vector<const CacheEntry*> Evaluation::visible_entries(CacheId cache) const {
  const Range visible = graph_.caches[cache].visible_entries(position());
  std::vector<const CacheEntry*> entries;
  for (int entry = visible.begin; entry < visible.end; ++entry) entries.push_back(&cached(cache, entry));
  return entries;
}

DeltaState Evaluation::state_at_start(StateId state) const {
  const auto saved = states_before_.find({state, *tables(kRecurrent).table_of(step_->sequence_of(row_))});
  return saved == states_before_.end() ? DeltaState() : saved->second;
}

void Evaluation::save_state(StateId state, const DeltaState& after_this_row) {
  const int block = tables(kRecurrent).slots[row_];
  if (block != BlockTables::kNone) states_[{state, block}] = after_this_row;
}

}  // namespace moraine
