#include "engine/ranks/picture_rows.h"

#include <algorithm>
#include <cmath>

#include "base/sha256.h"

namespace moraine {

std::array<int, 3> rope_position(std::span<const PlacedPicture> pictures, int position) {
  int saved = 0;
  for (const auto& [first_token, picture] : pictures) {
    if (position < first_token) break;
    const auto merge =
        static_cast<int>(std::lround(std::sqrt(picture->grid.num_patches() / picture->num_tokens)));
    const int columns = picture->grid.columns / merge;
    if (const int cell = position - first_token; cell < picture->num_tokens) {
      const int start = first_token - saved;
      return {start, start + cell / columns, start + cell % columns};
    }
    saved += picture->num_tokens - std::max(picture->grid.rows / merge, columns);
  }
  return {position - saved, position - saved, position - saved};
}

void add_pictures(Batch& batch, const Request& request, int first_token) {
  const std::span pictures = request.pictures;
  const Range rows = batch.runs.back().rows;
  for (int row = rows.begin; row < rows.end && !pictures.empty(); ++row) {
    batch.rope_positions[row] = rope_position(pictures, batch.positions[row]);
  }
  for (const PlacedPicture& placed : pictures) {
    const Range cells =
        overlap(Range{0, rows.size()} + (first_token - placed.first_token), {0, placed.picture->num_tokens});
    if (cells.size() <= 0) continue;
    const int first_row = rows.begin + placed.first_token + cells.begin - first_token;
    const Digest salted = Sha256().add(placed.picture->digest).add(request.cache_salt).finish();
    batch.pictures.push_back({salted, cells, first_row, placed.picture});
  }
}

int EncodedPictures::prepare(Batch& batch) {
  int num_new = 0;
  for (Batch::PictureRun& run : batch.pictures) {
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
    return std::ranges::count(batch.pictures, entry.digest, &Batch::PictureRun::digest) > 0;
  };
  for (; num_tokens_ > max_tokens_ && !is_needed(entries_.back()); entries_.pop_back()) {
    num_tokens_ -= entries_.back().num_tokens;
  }
  for (const Entry& entry : entries_) batch.kept_pictures.push_back(entry.digest);
  return num_new;
}

}  // namespace moraine
