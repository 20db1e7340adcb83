#include "graph/step.h"

#include <algorithm>

#include "base/error.h"

namespace moraine {

void BlockTables::add_paged(std::span<const int> table, Range positions, int block_size) {
  starts.push_back(static_cast<int>(blocks.size()));
  blocks.insert(blocks.end(), table.begin(), table.end());
  for (int at = positions.begin; at < positions.end; ++at) {
    slots.push_back(table[at / block_size] * block_size + at % block_size);
  }
}

void BlockTables::add_recurrent(int start, std::span<const int> saves) {
  starts.push_back(static_cast<int>(blocks.size()));
  blocks.push_back(start);
  slots.insert(slots.end(), saves.begin(), saves.end());
}

int Step::sequence_of(int token) const {
  return static_cast<int>(std::ranges::upper_bound(sequences, token, {}, &Range::end) - sequences.begin());
}

void Step::add_sequence(std::span<const Token> run, int first_position, int num_outputs) {
  const Range rows = sequences.emplace_back(Range{0, static_cast<int>(run.size())} + num_tokens());
  tokens.insert(tokens.end(), run.begin(), run.end());
  for (int i = 0; i < rows.size(); ++i) positions.push_back(first_position + i);
  for (int row = rows.end - num_outputs; row < rows.end; ++row) output_rows.push_back(row);
}

int Capacity::find_group(Retention retention) const {
  const auto group = std::ranges::find(cache_groups, retention, &CacheGroup::retention);
  if (group == cache_groups.end()) throw Error("the capacity lacks a cache group that a layer needs");
  return static_cast<int>(group - cache_groups.begin());
}

Step lone_step(const Capacity& capacity, std::span<const Token> sequence, Range positions) {
  Step step;
  step.add_sequence(sequence.subspan(positions.begin, positions.size()), positions.begin, positions.size());
  for (const auto [retention, num_blocks] : capacity.cache_groups) {
    BlockTables& tables = step.caches.emplace_back();
    if (retention.is_paged()) {
      std::vector<int> table(ceil_div(positions.end, capacity.block_size));
      for (int i = 0; i < std::ssize(table); ++i) {
        table[i] = retention.count_blocks(i, capacity.block_size) % num_blocks;
      }
      tables.add_paged(table, positions, capacity.block_size);
    } else {
      std::vector saves(positions.size(), BlockTables::kNone);
      saves.back() = 0;
      tables.add_recurrent(positions.begin == 0 ? BlockTables::kNone : 0, saves);
    }
  }
  return step;
}

BoundInputs bind_inputs(const Graph& graph, const Step& step, std::span<const Binding> bindings) {
  BoundInputs bound;
  for (const Binding& binding : bindings) {
    const InputId id = graph.find_input(binding.name);
    const InputSpec& input = graph.inputs[id];
    const int64_t num_rows =
        binding.row_of_token.empty() ? binding.rows.num_rows : std::ssize(binding.row_of_token);
    if (num_rows != step.num_tokens() ||
        binding.rows.row_bytes < int64_t{input.width} * binding.rows.value_bytes) {
      throw Error("the input \"{}\" takes {} values for each of {} tokens", input.name, input.width,
                  step.num_tokens());
    }
    for (const int row : binding.row_of_token) {
      if (row >= (input.is_optional ? -1 : 0) && row < binding.rows.num_rows) continue;
      throw Error("a token asks for row {} of the input \"{}\", which has {}", row, input.name,
                  binding.rows.num_rows);
    }
    if (!bound[id].name.empty()) throw Error("the input \"{}\" is bound twice", input.name);
    bound[id] = binding;
  }
  for (InputId id = 0; id < std::ssize(graph.inputs) && step.num_tokens() > 0; ++id) {
    if (!graph.inputs[id].is_optional && bound[id].rows.data == nullptr) {
      throw Error("the step lacks the input \"{}\"", graph.inputs[id].name);
    }
  }
  return bound;
}

}  // namespace moraine
