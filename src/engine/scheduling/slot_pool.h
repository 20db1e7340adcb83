#pragma once

#include <list>
#include <map>
#include <optional>
#include <vector>

namespace moraine {

// Hands out numbered slots, which users may share. One that is published under a key stays to be found when
// its users have gone, until the room is needed.
template <typename Key>
class SlotPool {
 public:
  explicit SlotPool(int num_slots) : num_slots_(num_slots) {}

  int num_used() const { return num_used_; }
  int num_free() const { return num_slots_ - num_used_; }
  bool is_used(int slot) const { return slots_[slot].num_users > 0; }

  // Needs num_free() > 0. Memory that was touched before goes first; what is kept goes last, oldest first.
  int allocate() {
    if (empty_.empty() && std::ssize(slots_) < num_slots_) {
      empty_.push_back(static_cast<int>(slots_.size()));
      slots_.emplace_back();
    }
    if (empty_.empty()) unpublish(evictable_.front());
    const int slot = empty_.back();
    empty_.pop_back();
    slots_[slot].num_users = 1;
    ++num_used_;
    return slot;
  }

  // Of a slot that is in use or published.
  void retain(int slot) {
    if (slots_[slot].num_users++ > 0) return;
    evictable_.erase(slots_[slot].place_in_evictable);
    ++num_used_;
  }

  void release(int slot) {
    if (--slots_[slot].num_users > 0) return;
    if (slots_[slot].entry) {
      slots_[slot].place_in_evictable = evictable_.insert(evictable_.end(), slot);
    } else {
      empty_.push_back(slot);
    }
    --num_used_;
  }

  std::optional<int> find(const Key& key) const {
    const auto entry = index_.find(key);
    return entry == index_.end() ? std::nullopt : std::optional(entry->second);
  }

  // Of a slot that is in use. Returns the slot that has the key, which may be another from before.
  int publish(int slot, Key key) {
    const auto [entry, is_new] = index_.try_emplace(std::move(key), slot);
    if (is_new) slots_[slot].entry = entry;
    return entry->second;
  }

  void unpublish(int slot) {
    index_.erase(*slots_[slot].entry);
    slots_[slot].entry.reset();
    if (is_used(slot)) return;
    evictable_.erase(slots_[slot].place_in_evictable);
    empty_.push_back(slot);
  }

 private:
  struct Slot {
    int num_users = 0;
    std::optional<typename std::map<Key, int>::iterator> entry;
    std::list<int>::iterator place_in_evictable;  // while published and unused
  };

  int num_slots_;
  int num_used_ = 0;
  std::vector<Slot> slots_;  // grows with use
  std::vector<int> empty_;
  std::list<int> evictable_;
  std::map<Key, int> index_;
};

}  // namespace moraine
