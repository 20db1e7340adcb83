#include "checkpoint/gguf/block_types.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "checkpoint/blocks/dense_types.h"
#include "checkpoint/blocks/plain_types.h"

namespace moraine {
namespace {

using NumberedBlockType = std::pair<uint32_t, const BlockType*>;

constexpr auto kBlockTypesByNumber = std::to_array<NumberedBlockType>({
    {2, &blocks::q4_0},     {3, &blocks::q4_1},    {6, &blocks::q5_0},     {7, &blocks::q5_1},
    {8, &blocks::q8_0},     {10, &blocks::q2_k},   {11, &blocks::q3_k},    {12, &blocks::q4_k},
    {13, &blocks::q5_k},    {14, &blocks::q6_k},   {16, &blocks::iq2_xxs}, {17, &blocks::iq2_xs},
    {18, &blocks::iq3_xxs}, {19, &blocks::iq1_s},  {20, &blocks::iq4_nl},  {21, &blocks::iq3_s},
    {22, &blocks::iq2_s},   {23, &blocks::iq4_xs}, {29, &blocks::iq1_m},   {34, &blocks::tq1_0},
    {35, &blocks::tq2_0},   {39, &blocks::mxfp4},  {40, &blocks::nvfp4},   {41, &blocks::q1_0},
    {42, &blocks::q2_0},
});

}  // namespace

const BlockType* find_block_type(uint32_t ggml_type) {
  const auto* found = std::ranges::find(kBlockTypesByNumber, ggml_type, &NumberedBlockType::first);
  return found == kBlockTypesByNumber.end() ? nullptr : found->second;
}

std::string describe_unknown_type(uint32_t ggml_type) {
  const auto is_within = [&](uint32_t first, uint32_t last) {
    return ggml_type >= first && ggml_type <= last;
  };
  const char* origin = "which is not known: the file is damaged, or newer than this program";
  if (is_within(97, 99) || is_within(133, 158) || is_within(202, 399)) {
    origin = "which is ik_llama.cpp's own (as IQ4_KS, IQ2_KT and those ending in _R4 are)";
  } else if (is_within(4, 5) || is_within(31, 33) || is_within(36, 38)) {
    origin = "which llama.cpp has withdrawn";
  }
  return fmt::format("the type {}, {}; use a file in one of llama.cpp's current types, such as Q4_K_M",
                     ggml_type, origin);
}

}  // namespace moraine
