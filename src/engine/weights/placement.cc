#include "engine/weights/placement.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/numbers.h"

namespace moraine {
namespace {

double share_that_fits(int64_t room_bytes, int64_t bytes) {
  if (room_bytes >= bytes) return 1;
  return room_bytes <= 0 ? 0 : static_cast<double>(room_bytes) / static_cast<double>(bytes);
}

}  // namespace

WeightSizes weight_sizes(const Model& model) {
  WeightSizes sizes;
  for (const Graph* graph : model.graphs()) sizes.add(*graph);
  return sizes;
}

// A cache that was asked for never sends weights to a file: that is the user's choice, and gets an error.
// Weights that are short of memory leave a quarter. Half of that is the cache's, unless it asks for more, and
// the rest takes the experts that pass through and the rows of tables.
WeightPlacement place_weights(const WeightSizes& sizes, const WeightOptions& options, int64_t room_bytes,
                              CacheNeeds cache) {
  const int64_t allowed = options.memory_bytes.value_or(std::numeric_limits<int64_t>::max());
  WeightPlacement placement{.sizes = sizes,
                            .most_bytes = std::clamp<int64_t>(
                                room_bytes - (cache.asked_bytes > 0 ? 1 : cache.least_bytes), 0, allowed),
                            .resident_bytes = sizes.total()};
  placement.fits = sizes.total() <= placement.most_bytes;
  if (placement.fits) return placement;

  const int64_t left = room_bytes - std::max(cache.least_bytes, cache.asked_bytes) - room_bytes / 16;
  const int64_t resident = std::clamp(left, room_bytes / 4, room_bytes / 4 * 3);
  if (sizes.read_whole() <= std::max(left, resident)) {
    placement.resident_bytes = sizes.read_whole();
    placement.residency.own_share = share_that_fits(allowed, sizes.read_whole());
    return placement;
  }
  placement.resident_bytes = resident;
  placement.residency = {.is_whole = false,
                         .expert_share = share_that_fits(resident - sizes.dense, sizes.experts),
                         .own_share = share_that_fits(std::min(allowed, resident), sizes.dense)};
  return placement;
}

std::string describe_paging(const WeightPlacement& placement, const ModelShape& shape) {
  const auto& [dense, experts, tables] = placement.sizes;
  if (placement.residency.is_whole) {
    return fmt::format(
        "the system's cache has room for all{}, so expect about full speed",
        tables > 0 ? fmt::format(" but {} of tables, which are read a row at a time", format_bytes(tables))
                   : "");
  }
  const double share = placement.residency.expert_share;
  const double chosen = shape.num_experts > 0 ? static_cast<double>(shape.top_k) / shape.num_experts : 1;
  const int64_t token_bytes = std::max<int64_t>(dense - placement.resident_bytes, 0) +
                              static_cast<int64_t>(static_cast<double>(experts) * chosen * (1 - share));
  return fmt::format(
      "{} stay in memory{}. Expect the disk to set the speed: about {} is read for a generated token{}, and "
      "up "
      "to {} for each step of a prompt",
      format_bytes(placement.resident_bytes),
      experts > 0 ? fmt::format(", with the most used {:.0f}% of the experts", 100 * share) : "",
      format_bytes(token_bytes), experts > 0 ? " (less where routing has favourites)" : "",
      format_bytes(dense + experts - placement.resident_bytes));
}

}  // namespace moraine
