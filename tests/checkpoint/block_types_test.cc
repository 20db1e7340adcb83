#include "checkpoint/gguf/block_types.h"

#include <fmt/format.h>

#include <set>

#include "base/json.h"
#include "base/sha256.h"
#include "support/errors.h"
#include "support/paths.h"

namespace moraine::testing {
namespace {

std::string digest_of_weights(const BlockType& type, std::span<const std::byte> data,
                              const std::set<size_t>& skipped) {
  Sha256 digest;
  std::vector<float> weights(type.coding.block_size);
  for (size_t index = 0; index < data.size() / type.bytes; ++index) {
    if (skipped.contains(index)) continue;
    CodedBlock block;
    type.decode(&data[index * type.bytes], block);
    dequantize(block, type.coding, weights.data());
    for (float& weight : weights) weight += 0.0F;  // a zero loses its sign
    digest.add(weights);
  }
  return fmt::format("{:02x}", fmt::join(digest.finish(), ""));
}

TEST(BlockTypes, GiveTheBitsOfGgufPy) {
  const File file(fixture("blocks/blocks.bin"));
  std::vector<std::byte> data(file.size());
  file.read(0, data);
  const Json types = read_json(fixture("blocks/types.json"));
  ASSERT_EQ(types.size(), 25);
  for (const Json& expected : types) {
    SCOPED_TRACE(expected["name"].get<std::string>());
    const BlockType* type = find_block_type(expected["number"]);
    ASSERT_NE(type, nullptr);
    EXPECT_EQ(type->name, expected["name"].get<std::string>());
    ASSERT_EQ(type->bytes, expected["bytes"].get<int>());
    ASSERT_EQ(type->coding.block_size, expected["block_size"].get<int>());
    EXPECT_EQ(digest_of_weights(*type, data, expected["skipped"].get<std::set<size_t>>()),
              expected["sha256"].get<std::string>());
  }
}

TEST(BlockTypes, OtherNumbersAreExplained) {
  for (const uint32_t number : {0, 1, 30, 31, 144, 1000}) EXPECT_EQ(find_block_type(number), nullptr);
  EXPECT_THAT(describe_unknown_type(144), says("144", "ik_llama.cpp"));
  EXPECT_THAT(describe_unknown_type(31), says("withdrawn"));
  EXPECT_THAT(describe_unknown_type(1000), says("damaged"));
}

}  // namespace
}  // namespace moraine::testing
