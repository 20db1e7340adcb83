#include "engine/ranks/orders.h"

#include "base/archive.h"

namespace moraine {

// The archive finds these two by their arguments.
static void write(const std::shared_ptr<const Picture>& picture, std::vector<std::byte>& bytes) {
  archive::write(picture != nullptr, bytes);
  if (picture) {
    archive::write_all(bytes, picture->bitmap.size, picture->bitmap.rgb, picture->grid, picture->num_tokens);
  }
}

static void read(std::span<const std::byte>& bytes, std::shared_ptr<const Picture>& shared) {
  bool is_there = false;
  archive::read(bytes, is_there);
  const auto picture = is_there ? std::make_shared<Picture>() : nullptr;
  if (picture) {
    archive::read_all(bytes, picture->bitmap.size, picture->bitmap.rgb, picture->grid, picture->num_tokens);
  }
  shared = picture;
}

void Batch::add(std::span<const Token> run, int first_position, std::span<const int> sequence_blocks,
                int num_outputs) {
  const Range rows = Range{0, static_cast<int>(run.size())} + num_tokens();
  runs.push_back(
      {rows, Range{0, static_cast<int>(sequence_blocks.size())} + static_cast<int>(blocks.size())});
  tokens.insert(tokens.end(), run.begin(), run.end());
  blocks.insert(blocks.end(), sequence_blocks.begin(), sequence_blocks.end());
  for (int at = first_position; at < first_position + rows.size(); ++at) {
    positions.push_back(at);
    rope_positions.push_back({at, at, at});
    state_saves.push_back(-1);
  }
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
