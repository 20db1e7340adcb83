#include "device/ops/trial.h"

#include <algorithm>

namespace moraine::testing {
namespace {

// The rows of these tokens.
template <typename T>
std::vector<T> picked(const std::vector<T>& all, int width, std::span<const Token> tokens) {
  std::vector<T> rows;
  for (const Token token : tokens) {
    if (!all.empty()) std::copy_n(all.begin() + token * width, width, std::back_inserter(rows));
  }
  return rows;
}

// As the cache manager does, it takes back the blocks that have left a window.
void add_table(const Trial& trial, int group, Trial::Piece piece, BlockTables& tables) {
  const Retention retention = retentions_of(trial.graph)[group];
  std::vector<int> table = trial.block_table(group, piece.sequence);
  if (!retention.is_paged()) {
    std::vector saves(piece.positions.size(), BlockTables::kNone);
    saves.back() = table[0];
    return tables.add_recurrent(piece.positions.begin > 0 ? table[0] : BlockTables::kNone, saves);
  }
  if (retention.kind == Retention::Kind::sliding) {
    const int first_key = std::max(piece.positions.begin + 1 - retention.window, 0);
    std::fill_n(table.begin(), first_key / trial.block_size, BlockTables::kNone);
  }
  tables.add_paged(table, piece.positions, trial.block_size);
}

std::vector<std::vector<Trial::Piece>> cut_into_steps(const Trial& trial, int chunk) {
  std::vector<std::vector<Trial::Piece>> steps;
  for (int sequence = 0; sequence < std::ssize(trial.lengths); ++sequence) {
    const int length = trial.lengths[sequence];
    const int stride = trial.are_images ? length : chunk;
    for (int first = 0; first < length; first += stride) {
      const size_t step = (trial.are_images ? sequence : first) / chunk;
      steps.resize(std::max(steps.size(), step + 1));
      steps[step].push_back({sequence, {first, std::min(first + stride, length)}});
    }
  }
  return steps;
}

}  // namespace

Trial::Trial(GraphBuilder& builder, Value result, std::vector<int> lengths, Random& random, float deviation)
    : graph(std::move(builder).finish({{ports::kLogits, result}})), lengths(std::move(lengths)) {
  for (const InputSpec& spec : graph.inputs) {
    if (spec.name == kInput) input_width = spec.width;
  }
  input = random.floats(num_tokens() * input_width, deviation);
}

void Trial::lay_out_patches(const std::vector<int>& columns) {
  are_images = true;
  for (size_t image = 0; image < lengths.size(); ++image) {
    for (int i = 0; i < lengths[image]; ++i) {
      mrope_positions.insert(mrope_positions.end(), {0, i / columns[image], i % columns[image]});
    }
  }
}

Capacity Trial::capacity(int num_rows) const {
  Capacity capacity{.num_tokens = num_rows,
                    .num_outputs = num_rows,
                    .block_size = block_size,
                    .cache_element = cache_element};
  for (const Retention retention : retentions_of(graph)) {
    const int blocks_each = retention.is_paged() ? ceil_div(std::ranges::max(lengths), block_size) : 1;
    capacity.cache_groups.push_back({retention, blocks_each * static_cast<int>(lengths.size())});
  }
  return capacity;
}

// Interleaved with those of the other sequences. Neighbouring groups count in opposite directions.
std::vector<int> Trial::block_table(int group, int sequence) const {
  const int num_blocks = capacity(0).cache_groups[group].num_blocks;
  std::vector<int> table;
  for (int block = sequence; block < num_blocks; block += static_cast<int>(lengths.size())) {
    table.push_back(group % 2 == 0 ? num_blocks - 1 - block : block);
  }
  return table;
}

Table Trial::run(const Target& target, Pace pace) const {
  const std::vector<std::vector<Piece>> steps = cut_into_steps(*this, pace.chunk);
  int most_rows = 0;
  for (const std::vector<Piece>& pieces : steps) {
    int num_rows = 0;
    for (const Piece& piece : pieces) num_rows += piece.positions.size();
    most_rows = std::max(most_rows, num_rows);
  }
  Runner runner(target, graph, capacity(most_rows + pace.spare_rows.value_or(0)),
                pace.spare_rows.has_value());
  Table results(num_tokens());
  for (const std::vector<Piece>& pieces : steps) run_step(runner, pieces, results);
  return results;
}

void Trial::run_step(Runner& runner, const std::vector<Piece>& pieces, Table& results) const {
  Step step{.caches = std::vector<BlockTables>(retentions_of(graph).size())};
  for (const Piece& piece : pieces) {
    std::vector<Token> tokens(piece.positions.size());
    const int first_token = std::reduce(lengths.begin(), lengths.begin() + piece.sequence);
    std::iota(tokens.begin(), tokens.end(), first_token + piece.positions.begin);
    step.add_sequence(tokens, piece.positions.begin, 0);
    for (int group = 0; group < std::ssize(step.caches); ++group) {
      add_table(*this, group, piece, step.caches[group]);
    }
  }
  for (int row = 0; row < step.num_tokens(); ++row) {
    if (step.tokens[row] % output_stride == 0) step.output_rows.push_back(row);
  }

  const std::vector<float> rows = picked(input, input_width, step.tokens);
  const std::vector<int> positions = picked(mrope_positions, 3, step.tokens);
  const std::vector<int> image_rows = picked(image_row_of_token, 1, step.tokens);
  std::vector<Binding> bindings;
  if (!rows.empty()) bindings.push_back({kInput, RowsView::of(rows, input_width)});
  if (!positions.empty()) bindings.push_back({ports::kMropePositions, RowsView::of(positions, 3)});
  const std::vector<int> ids = picked(lora_ids, 1, step.tokens);
  if (!ids.empty()) bindings.push_back({ports::kLoraIds, RowsView::of(ids, 1)});
  if (!image_rows.empty()) {
    const int width = graph.inputs[graph.find_input(ports::kImageEmbeds)].width;
    bindings.push_back({ports::kImageEmbeds, RowsView::of(image_embeds, width), image_rows});
  }

  const bool is_by_token = graph.type(graph.results[0].value).rows == Rows::tokens;
  for (int index = 0; Row & row : runner.run(step, bindings)) {
    results[step.tokens[is_by_token ? index : step.output_rows[index]]] = std::move(row);
    ++index;
  }
}

}  // namespace moraine::testing
