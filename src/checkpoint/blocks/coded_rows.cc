#include "checkpoint/blocks/coded_rows.h"

#include <cmath>
#include <numeric>

#include "base/error.h"

namespace moraine {
namespace {

// In the order of code_book().
constexpr IntegerBook kTwiceSignedE2m1 = {0, -1, -2, -3, -4, -6, -8, -12, 0, 1, 2, 3, 4, 6, 8, 12};

}  // namespace

std::optional<Coding> coding_of(const MatrixFormat& format, int inputs) {
  if (format.element == Element::blocks) return format.blocks->coding;
  const int block_size = std::gcd(std::gcd(format.group_size, inputs), Coding::kMaxBlockSize);
  if (!has_four_bits(format.element) || block_size < Coding::kRunLength) return std::nullopt;
  if (format.element == Element::fp4) {
    if (format.has_offsets) return std::nullopt;
    return Coding{
        .book = &kTwiceSignedE2m1, .block_size = block_size, .scale_type = format.scale_type, .unit = 0.5F};
  }
  return Coding{.zero = -kLowestCode,
                .block_size = block_size,
                .minimums = format.has_offsets ? Coding::Minimums::offsets : Coding::Minimums::none,
                .scale_type = format.scale_type};
}

const std::byte* CodedRows::decode(int64_t row, int index, CodedBlock& block) const {
  const int first = index * coding.block_size;
  const std::byte* values = &rows_.values[row * format_.value_bytes(inputs_) + format_.value_bytes(first)];
  if (format_.element == Element::blocks) {
    format_.blocks->decode(values, block);
  } else {
    const int64_t group =
        row * format_.num_groups(inputs_) + (format_.group_size == 0 ? 0 : first / format_.group_size);
    block.scale = rows_.scales[group];
    if (format_.has_offsets) block.minimum_scale = rows_.offsets[group];
    for (int k = 0; k < coding.block_size; ++k) block.codes[k] = static_cast<int8_t>(values[k]) - kLowestCode;
  }
  if (!std::isfinite(block.scale) || (coding.has_minimums() && !std::isfinite(block.minimum_scale))) {
    throw Error("a block has a scale that is not finite; download or quantise the model again");
  }
  return values;
}

}  // namespace moraine
