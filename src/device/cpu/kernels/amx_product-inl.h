#pragma once

#include "device/cpu/kernels/table-inl.h"

// int8 products on AMX, for an instruction set that defines `Tiles`: eight registers of 16 rows of 64 bytes.
// Sixteen lines of a panel are such a tile as they lie. The sums are exact, so the bits are those of the
// vector kernels, which still take few rows.
namespace moraine::cpu::MORAINE_ISA {

class AmxProduct {
 public:
  static constexpr int kTileRows = 16;

  explicit AmxProduct(const Product& product) : product_(product), layout_(product.matrix.layout()) {}

  static bool takes(const Product& product) {
    const PanelLayout& layout = product.matrix.layout();
    return product.num_rows() >= kTileRows / 2 && layout.format.element == Element::int8 &&
           layout.is_integer() && !layout.blocks && layout.num_groups == 1;
  }

  void run() {
    Tiles::configure();
    for (int panel = 0; panel < product_.num_panels(); panel += kPanels) {
      panels_ = {panel, std::min(panel + kPanels, product_.num_panels())};
      for (int row = 0; row < product_.num_rows(); row += kTileRows) {
        rows_ = {row, std::min(row + kTileRows, product_.num_rows())};
        for_each_panel([]<int kPanel> { Tiles::zero<kPanel>(); });
        for (int line = 0; line < layout_.lines_per_group; line += kLinesPerChunk) {
          add_chunk({line, std::min(line + kLinesPerChunk, layout_.lines_per_group)});
        }
        for_each_panel([&]<int kPanel> {
          Tiles::store<kPanel>(spare_tile_, kLineBytes);
          finish_panel(panels_.begin + kPanel);
        });
      }
    }
    Tiles::release();
  }

 private:
  // The first tiles hold sums, one for each panel.
  static constexpr int kPanels = Product::kPanelsPerSet;
  static constexpr int kCodesTile = kPanels;
  static constexpr int kFirstWeightsTile = kPanels + 1;

  static constexpr int kLinesPerChunk = 256;

  template <typename Body>
  void for_each_panel(const Body& body) const {
    [&]<int... kPanel>(std::integer_sequence<int, kPanel...>) {
      ((kPanel < panels_.size() ? body.template operator()<kPanel>() : void()), ...);
    }(std::make_integer_sequence<int, kPanels>());
  }

  // A tile's rows are evenly spaced, and those of an expert are not, so they are copied. Zeros fill the last
  // tile up.
  void add_chunk(Range lines) {
    const int num_words = round_up(lines.size(), kTileRows);
    for (int row = 0; row < kTileRows; ++row) {
      const int num_copied = row < rows_.size() ? lines.size() : 0;
      const std::byte* input = product_.inputs[std::min(rows_.begin + row, rows_.end - 1)];
      std::memcpy(codes_[row], input + layout_.codes_offset + 4 * lines.begin, 4 * num_copied);
      std::fill(codes_[row] + num_copied, codes_[row] + num_words, 0);
    }
    for (int line = lines.begin; line < lines.end; line += kTileRows) {
      Tiles::load<kCodesTile>(&codes_[0][line - lines.begin], sizeof codes_[0]);
      for_each_panel([&]<int kPanel> {
        constexpr int kWeightsTile = kFirstWeightsTile + kPanel % 2;
        const void* weights = header(panels_.begin + kPanel) + layout_.values_offset + line * kLineBytes;
        if (lines.end - line < kTileRows) {
          weights = std::memcpy(spare_tile_, weights, (lines.end - line) * kLineBytes);
        }
        Tiles::load<kWeightsTile>(weights, kLineBytes);
        Tiles::add_products<kPanel, kCodesTile, kWeightsTile>();
      });
    }
  }

  void finish_panel(int panel) const {
    static_assert(kLanes == kPanelWidth);
    const std::byte* own = header(panel);
    const Floats scales = load(reinterpret_cast<const float*>(own));
    const Ints first_sums =
        layout_.has_first_sums ? load_words(own + layout_.values_offset - kLineBytes) : Ints{};
    for (int row = rows_.begin; row < rows_.end; ++row) {
      const std::byte* input = product_.inputs[row];
      const auto sum = UnsignedInts(load_words(spare_tile_[row - rows_.begin])) +
                       UnsignedInts(broadcast_word(input + 4)) + UnsignedInts(first_sums);
      const Floats total = multiply_add(__builtin_convertvector(Ints(sum), Floats), scales, Floats{});
      store_outputs<1, 1>({{{total * *reinterpret_cast<const float*>(input)}}}, product_, row, panel);
    }
  }

  const std::byte* header(int panel) const { return product_.matrix.panel(product_.panel(panel)); }

  const Product& product_;
  const PanelLayout& layout_;
  Range panels_;
  Range rows_;
  alignas(kLineBytes) int32_t codes_[kTileRows][kLinesPerChunk];
  alignas(kLineBytes) int32_t
      spare_tile_[kTileRows][kPanelWidth] = {};  // for a panel's last lines, and for sums
};

inline void multiply_with_amx(const Product& product) {
  AmxProduct::takes(product) ? AmxProduct(product).run() : multiply(product);
}

// NOLINTNEXTLINE(misc-definitions-in-headers): each instruction set has its own namespace.
extern constinit const Kernels amx_kernels = [] {
  Kernels table = kTable;
  table.name = Tiles::kName;
  table.multiply = multiply_with_amx;
  return table;
}();

}  // namespace moraine::cpu::MORAINE_ISA
