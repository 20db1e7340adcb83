#include "engine/execution/image_inputs.h"

#include <algorithm>
#include <cmath>

#include "base/sha256.h"

namespace moraine {

std::array<int, 3> rope_position(std::span<const PlacedImage> images, int position) {
  int saved = 0;
  for (const auto& [first_token, image] : images) {
    if (position < first_token) break;
    const auto merge =
        static_cast<int>(std::lround(std::sqrt(image->grid.num_patches() / image->num_tokens)));
    const int columns = image->grid.columns / merge;
    if (const int cell = position - first_token; cell < image->num_tokens) {
      const int start = first_token - saved;
      return {start, start + cell / columns, start + cell % columns};
    }
    saved += image->num_tokens - std::max(image->grid.rows / merge, columns);
  }
  return {position - saved, position - saved, position - saved};
}

void add_images(WorkerInput& input, const Request& request, int first_token) {
  const std::span images = request.images;
  if (images.empty()) return;
  const Range rows = input.step.sequences.back();
  auto& [places, row_of_token] = input.inputs[ports::kMropePositions];
  row_of_token.resize(rows.begin, -1);
  for (int row = rows.begin; row < rows.end; ++row) {
    const std::array place = rope_position(images, input.step.positions[row]);
    row_of_token.push_back(static_cast<int>(places.size() / place.size()));
    places.insert(places.end(), place.begin(), place.end());
  }
  for (const PlacedImage& placed : images) {
    const Range cells =
        overlap(Range{0, rows.size()} + (first_token - placed.first_token), {0, placed.image->num_tokens});
    if (cells.size() <= 0) continue;
    const int first_row = rows.begin + placed.first_token + cells.begin - first_token;
    const Digest salted = Sha256().add(placed.image->digest).add(request.cache_salt).finish();
    input.images.push_back({salted, cells, first_row, placed.image});
  }
}

int EncoderCacheManager::prepare(WorkerInput& input) {
  int num_new = 0;
  for (WorkerInput::ImageRun& run : input.images) {
    const auto entry = std::ranges::find(entries_, run.digest, &Entry::digest);
    if (entry != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, entry);
      run.to_encode.reset();
      continue;
    }
    entries_.push_front({run.digest, run.to_encode->num_tokens});
    num_tokens_ += run.to_encode->num_tokens;
    ++num_new;
  }
  if (num_new == 0) return 0;

  const auto is_needed = [&](const Entry& entry) {
    return std::ranges::count(input.images, entry.digest, &WorkerInput::ImageRun::digest) > 0;
  };
  for (; num_tokens_ > max_tokens_ && !is_needed(entries_.back()); entries_.pop_back()) {
    num_tokens_ -= entries_.back().num_tokens;
  }
  for (const Entry& entry : entries_) input.kept_images.push_back(entry.digest);
  return num_new;
}

}  // namespace moraine
