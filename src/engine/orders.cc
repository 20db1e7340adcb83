#include "engine/orders.h"

#include "base/archive.h"

namespace moraine {

void Batch::add(std::span<const Token> run, int first_position, std::span<const int> sequence_blocks,
                int num_outputs) {
  const Range rows = Range{0, static_cast<int>(run.size())} + num_tokens();
  runs.push_back(
      {rows, Range{0, static_cast<int>(sequence_blocks.size())} + static_cast<int>(blocks.size())});
  tokens.insert(tokens.end(), run.begin(), run.end());
  blocks.insert(blocks.end(), sequence_blocks.begin(), sequence_blocks.end());
  for (int i = 0; i < rows.size(); ++i) positions.push_back(first_position + i);
  for (int row = rows.end - num_outputs; row < rows.end; ++row) output_rows.push_back(row);
}

void encode(const Order& order, std::vector<std::byte>& bytes) {
  bytes.clear();
  archive::write(order, bytes);
}

void encode(const Report& report, std::vector<std::byte>& bytes) {
  bytes.clear();
  archive::write(report, bytes);
}

void decode(std::span<const std::byte> bytes, Order& order) { archive::read(bytes, order); }

void decode(std::span<const std::byte> bytes, Report& report) { archive::read(bytes, report); }

}  // namespace moraine
