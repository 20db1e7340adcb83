#include "checkpoint/schemes/scaled_floats.h"

#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "checkpoint/blocks/stored_block.h"
#include "checkpoint/schemes/packed.h"

namespace moraine::schemes {
namespace {

constexpr int kNvfp4GroupSize = 16;

// A block is put together as it is read: the global scale, the groups' scales, and the values.
template <int kSize>
void decode_scaled_nvfp4(const std::byte* __restrict stored, CodedBlock& __restrict block) {
  constexpr int kGroups = kSize / kNvfp4GroupSize;
  block.scale = blocks::field_at<float>(stored, 0);
  std::memcpy(block.factors.data(), stored + sizeof(float), kGroups);
  for (int pair = 0; pair < kSize / 2; ++pair) {
    const int codes = blocks::byte_at(stored, sizeof(float) + kGroups + pair);
    block.codes[2 * pair] = codes & 15;
    block.codes[2 * pair + 1] = codes >> 4;
  }
}

template <int kSize>
constexpr BlockType kScaledNvfp4 = {"NVFP4",
                                    sizeof(float) + kSize / kNvfp4GroupSize + kSize / 2,
                                    {.book = &kTwiceE2m1,
                                     .block_size = kSize,
                                     .group_size = kNvfp4GroupSize,
                                     .factors = Coding::Factors::fp8,
                                     .scale_type = DType::f32,
                                     .unit = 0.5F},
                                    decode_scaled_nvfp4<kSize>};

// The largest that fits, as each has a copy of the global scale.
const BlockType* nvfp4_blocks_for(int inputs) {
  for (const BlockType* type :
       {&kScaledNvfp4<256>, &kScaledNvfp4<128>, &kScaledNvfp4<64>, &kScaledNvfp4<32>}) {
    if (inputs % type->coding.block_size == 0) return type;
  }
  return nullptr;
}

std::vector<std::byte> nvfp4_blocks(const BlockType& type, float global_scale,
                                    const std::vector<std::byte>& factors,
                                    const std::vector<std::byte>& values) {
  const size_t num_groups = type.coding.num_groups();
  const size_t value_bytes = type.coding.block_size / 2;
  const size_t num_blocks = factors.size() / num_groups;
  std::vector<std::byte> joined(num_blocks * type.bytes);
  for (size_t index = 0; index < num_blocks; ++index) {
    std::byte* block = &joined[index * type.bytes];
    std::memcpy(block, &global_scale, sizeof(float));
    std::memcpy(block + sizeof(float), &factors[index * num_groups], num_groups);
    std::memcpy(block + sizeof(float) + num_groups, &values[index * value_bytes], value_bytes);
  }
  return joined;
}

}  // namespace

Matrix nvfp4_matrix(Layer& layer, const Nvfp4Names& names) {
  const int inputs = layer.inputs();
  const Tensor values = layer.take(names.values, {DType::u8}, {layer.outputs(), ceil_div(inputs, 2)});
  const Tensor factors =
      layer.take("weight_scale", {DType::fp8}, {layer.outputs(), ceil_div(inputs, kNvfp4GroupSize)});
  const Tensor global = layer.take(names.global_scale, kFloats, {1});
  const BlockType* type = nvfp4_blocks_for(inputs);
  MatrixFormat format{.element = Element::blocks, .blocks = type};
  if (type == nullptr) {
    format = {.element = Element::fp4, .group_size = kNvfp4GroupSize};
  } else if (!layer.has_files()) {
    // Weights are made up for no block type. This has as many bits.
    format = {.element = Element::fp4, .group_size = kFp4GroupSize, .scale_type = DType::bf16};
  }
  return amend(layer.matrix("NVFP4", format, {.bias = layer.take_bias()}),
               [=, divides = names.divides](Range range, MatrixRows& rows) {
                 const float stored = global.read_floats().front();
                 const float scale = divides ? 1 / stored : stored;
                 if (!std::isfinite(scale)) {
                   throw Error("{} is {}; quantise the model again", global.name, stored);
                 }
                 if (type != nullptr) {
                   rows.values = nvfp4_blocks(*type, scale, factors.read(range), values.read(range));
                   return;
                 }
                 rows.values = read_fp4_codes(values, range, inputs);
                 rows.scales = factors.read_floats(range);
                 for (float& factor : rows.scales) factor *= scale;
               });
}

Matrix scaled_fp8_matrix(Layer& layer, bool has_one_scale) {
  const Tensor scales = layer.take("weight_scale", kFloats, {has_one_scale ? 1 : layer.outputs(), 1});
  return amend(layer.matrix("FP8", {.element = Element::fp8},
                            {.values = layer.take_weight({DType::fp8}), .bias = layer.take_bias()}),
               [=](Range range, MatrixRows& rows) {
                 rows.scales = has_one_scale ? std::vector(range.size(), scales.read_floats().front())
                                             : scales.read_floats(range);
               });
}

}  // namespace moraine::schemes
