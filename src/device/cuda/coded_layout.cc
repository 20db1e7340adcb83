#include "device/cuda/coded_layout.h"

#include <bit>
#include <cstring>

#include "base/floats.h"
#include "checkpoint/blocks/coded_rows.h"
#include "device/cuda/weights.h"

namespace moraine::cuda {
namespace {

constexpr int kPanelRows = CodingView::kPanelRows;
constexpr int kRunInputs = CodingView::kRunInputs;
constexpr int kBookZero = 128;

static_assert(kRunInputs == Coding::kRunLength);

CodingView::Factors factors_of(const Coding& coding) {
  switch (coding.factors) {
    case Coding::Factors::bytes: return CodingView::Factors::bytes;
    case Coding::Factors::nibbles: return CodingView::Factors::nibbles;
    case Coding::Factors::fp8: return CodingView::Factors::fp8;
    case Coding::Factors::none: break;
  }
  return CodingView::Factors::none;
}

CodingView::Minimums minimums_of(const Coding& coding) {
  if (coding.minimums == Coding::Minimums::offsets) return CodingView::Minimums::offsets;
  return coding.has_minimums() ? CodingView::Minimums::scaled : CodingView::Minimums::none;
}

// `bits` of each of a run's codes, from bit `lowest` on.
void put_codes(std::byte* to, const uint8_t* codes, int lowest, int bits) {
  std::array<uint32_t, kRunInputs / 4> fours;
  std::array<uint32_t, kRunInputs / 4> words{};
  std::memcpy(fours.data(), codes, kRunInputs);
  const uint32_t mask = ((1U << bits) - 1) * 0x01010101U;
  for (int i = 0; i < std::ssize(fours); ++i) {
    words[i * bits / 8] |= (fours[i] >> lowest & mask) << i * bits % 8;
  }
  std::memcpy(to, words.data(), size_t{4} * bits);
}

void put_scale(std::byte* to, float scale, DType type) {
  auto bits = std::bit_cast<uint32_t>(scale);
  if (type == DType::bf16) bits = BFloat16(scale).bits;
  if (type == DType::f16) bits = Float16(scale).bits;
  if (type == DType::fp8_e8m0) bits = PowerOfTwo(scale).bits;
  std::memcpy(to, &bits, dtype_bytes(type));
}

void put_factors(std::byte* to, const CodedBlock& block, const Coding& coding, int run) {
  if (coding.factors == Coding::Factors::none) return;
  const int groups_per_run = kRunInputs / coding.group_size;
  for (int group = run * groups_per_run; group < (run + 1) * groups_per_run; ++group) {
    *to++ = static_cast<std::byte>(block.factors[group]);
    if (!coding.has_minimums()) continue;
    const auto minimum = static_cast<std::byte>(block.minimums[group]);
    if (coding.factors == Coding::Factors::nibbles) {
      to[-1] |= minimum << 4;
    } else {
      *to++ = minimum;
    }
  }
}

}  // namespace

std::optional<CodedLayout> CodedLayout::of(const Matrix& matrix) {
  const InputQuantization::Kind inputs = matrix.format.input.kind;
  const std::optional<Coding> coding = coding_of(matrix.format, matrix.inputs);
  if (!coding || (inputs != InputQuantization::Kind::none && inputs != InputQuantization::Kind::per_block)) {
    return std::nullopt;
  }
  const auto low_bits = static_cast<int>(std::bit_floor<unsigned>(coding->bits));
  const int runs_per_block = coding->block_size / kRunInputs;
  CodingView view{
      .num_runs = matrix.inputs / kRunInputs,
      .low_bits = low_bits,
      .high_bits = coding->bits - low_bits,
      .block_shift = std::countr_zero<unsigned>(runs_per_block),
      .scale_type = coding->scale_type == DType::fp8_e8m0 ? Type::e8m0 : type_of(coding->scale_type),
      .scale_bytes = dtype_bytes(coding->scale_type),
      .factor_bytes = coding->factor_bytes() / runs_per_block,
      .has_two_groups = coding->group_size < kRunInputs,
      .factors = factors_of(*coding),
      .minimums = minimums_of(*coding),
      .has_book = coding->book != nullptr,
      .zero = static_cast<float>(coding->book != nullptr ? kBookZero : coding->zero),
      .unit = coding->unit};
  for (int code = 0; coding->book != nullptr && code < 16; ++code) {
    view.book[code / 4] |= static_cast<uint32_t>((*coding->book)[code] + kBookZero) << code % 4 * 8;
  }
  const int runs_per_panel = view.num_runs * kPanelRows;
  view.high_at = runs_per_panel * 4 * view.low_bits;
  view.scales_at = view.high_at + runs_per_panel * 4 * view.high_bits;
  view.factors_at = view.scales_at + runs_per_panel / runs_per_block * coding->scale_bytes();
  return CodedLayout{view, round_up(view.factors_at + runs_per_panel * view.factor_bytes, 16) / kPanelRows};
}

std::vector<std::byte> CodedLayout::panels(const MatrixRows& rows, const Matrix& matrix, int num_rows) const {
  const CodedRows coded(rows, matrix.format, matrix.inputs);
  const Coding& coding = coded.coding;
  std::vector<std::byte> bytes(round_up(num_rows, kPanelRows) * row_bytes);
  CodedBlock block;
  for (int row = 0; row < num_rows; ++row) {
    const auto item = [&](int plane_at, int index, int item_bytes) {
      const int place = row % kPanelRows;
      return bytes.data() + (row - place) * row_bytes + plane_at + (index * kPanelRows + place) * item_bytes;
    };
    for (int run = 0; run < view.num_runs; ++run) {
      const int index = run >> view.block_shift;
      const int within = run - (index << view.block_shift);
      if (within == 0) {
        coded.decode(row, index, block);
        std::byte* const scales = item(view.scales_at, index, coding.scale_bytes());
        put_scale(scales, block.scale, coding.scale_type);
        if (coding.has_minimums()) {
          put_scale(scales + view.scale_bytes, block.minimum_scale, coding.scale_type);
        }
      }
      const uint8_t* codes = &block.codes[within * kRunInputs];
      put_codes(item(0, run, 4 * view.low_bits), codes, 0, view.low_bits);
      if (view.high_bits > 0) {
        put_codes(item(view.high_at, run, 4 * view.high_bits), codes, view.low_bits, view.high_bits);
      }
      put_factors(item(view.factors_at, run, view.factor_bytes), block, coding, within);
    }
  }
  return bytes;
}

}  // namespace moraine::cuda
