#include "engine/media_pool.h"

#include <algorithm>
#include <utility>

namespace tenon {

bool MediaPool::is_lent(const MediaItem& item) const {
  return std::ranges::any_of(lent_, [&](const Entry& entry) { return entry.is_of(item); });
}

PieceReader MediaPool::borrow(const std::shared_ptr<const MediaItem>& item) {
  const auto kept = std::ranges::find_if(kept_, [&](const Entry& entry) { return entry.is_of(*item); });
  if (kept != kept_.end()) {
    kept_bytes_ -= kept->bytes;
    lent_.splice(lent_.end(), kept_, kept);
    return std::exchange(kept->read, nullptr);
  }
  while (free_bytes_ < item->decoding_bytes) close(kept_.begin());
  free_bytes_ -= item->decoding_bytes;
  lent_.push_back({item, item->decoding_bytes});
  return nullptr;
}

void MediaPool::give_back(const MediaItem& item, PieceReader read) {
  const auto entry = std::ranges::find_if(lent_, [&](const Entry& each) { return each.is_of(item); });
  kept_bytes_ += entry->bytes;
  kept_.splice(kept_.end(), lent_, entry);
  entry->read = std::move(read);
  if (!entry->read) close(entry);
}

void MediaPool::sweep() {
  for (auto next = kept_.begin(); next != kept_.end();) {
    if (const auto entry = next++; entry->item.expired()) close(entry);
  }
}

void MediaPool::close(std::list<Entry>::iterator entry) {
  kept_bytes_ -= entry->bytes;
  free_bytes_ += entry->bytes;
  kept_.erase(entry);
}

}  // namespace tenon
