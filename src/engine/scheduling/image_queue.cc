#include "engine/scheduling/image_queue.h"

#include <algorithm>
#include <utility>

namespace moraine {

void ImageQueue::add(std::shared_ptr<Sequence> sequence, int num_cached_tokens) {
  std::vector<NamedImage> images;
  int64_t num_tokens = 0;
  for (const auto& [first_token, image] : sequence->request.images) {
    if (first_token + image->num_tokens <= num_cached_tokens) continue;
    num_tokens += image->num_tokens;
    if (images.empty() || num_tokens <= cache_.max_tokens()) images.emplace_back(image, sequence->request);
  }
  waiting_.push_back({std::move(sequence), std::move(images)});
}

void ImageQueue::remove(RequestId id) {
  for (std::list<Entry>* entries : {&waiting_, &taken_}) {
    entries->remove_if([id](const Entry& entry) { return entry.sequence->id == id; });
  }
}

std::vector<std::shared_ptr<Sequence>> ImageQueue::clear() {
  taken_.clear();
  std::vector<std::shared_ptr<Sequence>> sequences;
  for (const Entry& entry : std::exchange(waiting_, {})) sequences.push_back(entry.sequence);
  return sequences;
}

const NamedImage* ImageQueue::first_missing(const Entry& entry) const {
  const auto found = std::ranges::find_if(
      entry.images, [&](const NamedImage& named) { return !cache_.holds(named.digest); });
  return found == entry.images.end() ? nullptr : &*found;
}

std::vector<std::shared_ptr<Sequence>> ImageQueue::take_ready() {
  taken_.remove_if([](const Entry& entry) {
    return entry.sequence->num_generated() > 0 || entry.sequence->is_finished();
  });
  std::vector<std::shared_ptr<Sequence>> ready;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto entry = next++;
    if (first_missing(*entry) != nullptr) continue;
    ready.push_back(entry->sequence);
    taken_.splice(taken_.end(), waiting_, entry);
  }
  return ready;
}

std::optional<EncodePart> ImageQueue::next_part() {
  const NamedImage* wanted = waiting_.empty() ? nullptr : first_missing(waiting_.front());
  if (wanted == nullptr) return std::nullopt;
  std::vector<NamedImage> needed = waiting_.front().images;
  for (const Entry& entry : taken_) needed.insert(needed.end(), entry.images.begin(), entry.images.end());
  int64_t num_tokens = 0;
  for (const NamedImage& named : needed) num_tokens += named.image->num_tokens;
  if (!taken_.empty() && num_tokens > cache_.max_tokens()) return std::nullopt;
  return cache_.next_part(*wanted, needed);
}

}  // namespace moraine
