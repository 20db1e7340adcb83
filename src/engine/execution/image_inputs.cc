#include "engine/execution/image_inputs.h"

#include <algorithm>
#include <cmath>
#include <utility>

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
    input.images.push_back({NamedImage(placed.image, request).digest, cells, first_row, placed.image});
  }
}

NamedImage::NamedImage(std::shared_ptr<const Image> image, const Request& request)
    : image(std::move(image)), digest(Sha256().add(this->image->digest).add(request.cache_salt).finish()) {}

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
    ++num_new;
  }
  if (num_new == 0) return 0;

  under_way_.reset();
  input.kept_images = make_room(0, [&](const Digest& digest) {
    return std::ranges::count(input.images, digest, &WorkerInput::ImageRun::digest) > 0;
  });
  return num_new;
}

EncodePart EncoderCacheManager::next_part(const NamedImage& wanted, std::span<const NamedImage> needed) {
  const auto& [image, digest] = wanted;
  if (under_way_ && under_way_->digest == digest) return {digest};
  under_way_ = Entry{digest, image->num_tokens};
  std::vector<Digest> kept = make_room(image->num_tokens, [&](const Digest& held) {
    return std::ranges::count(needed, held, &NamedImage::digest) > 0;
  });
  kept.push_back(digest);
  return {digest, image, std::move(kept)};
}

void EncoderCacheManager::finish_encoding() { entries_.push_front(std::exchange(under_way_, {}).value()); }

bool EncoderCacheManager::holds(const Digest& digest) const {
  return std::ranges::count(entries_, digest, &Entry::digest) > 0;
}

std::vector<Digest> EncoderCacheManager::make_room(int num_tokens,
                                                   const std::function<bool(const Digest&)>& is_needed) {
  int64_t excess = num_tokens - max_tokens_;
  for (const Entry& entry : entries_) excess += entry.num_tokens;
  for (auto entry = entries_.end(); excess > 0 && entry != entries_.begin();) {
    if (is_needed((--entry)->digest)) continue;
    excess -= entry->num_tokens;
    entry = entries_.erase(entry);
  }
  std::vector<Digest> kept(entries_.size());
  std::ranges::transform(entries_, kept.begin(), &Entry::digest);
  return kept;
}

}  // namespace moraine
