#include "server/agents/response_store.h"

#include <algorithm>

namespace tenon {

bool ResponseStore::Entry::grow(uint64_t bytes) {
  // An entry's places in the list and the map, or a piece's in its vector.
  constexpr uint64_t kOverhead = 256;
  bytes += kOverhead;
  if (bytes_ + bytes > store_.largest_entry() || !store_.make_room(bytes)) return false;
  bytes_ += bytes;
  return true;
}

bool ResponseStore::make_room(uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  while (used_ + bytes > capacity_) {
    const auto fullest =
        std::ranges::max_element(shelves_, {}, [](const auto& shelf) { return shelf.second.bytes; });
    if (fullest == shelves_.end() || fullest->second.entries.empty()) return false;
    fullest->second.erase(fullest->second.entries.begin());
  }
  used_ += bytes;
  return true;
}

void ResponseStore::Shelf::erase(Entries::iterator entry) {
  bytes -= (*entry)->bytes_;
  by_id.erase((*entry)->id_);
  entries.erase(entry);
}

void ResponseStore::insert(std::shared_ptr<const Entry> entry) {
  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[entry->owner_];
  shelf.bytes += entry->bytes_;
  const auto place = shelf.entries.insert(shelf.entries.end(), std::move(entry));
  shelf.by_id.emplace((*place)->id_, place);
}

std::shared_ptr<const ResponseStore::Entry> ResponseStore::find(size_t owner, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[owner];
  const auto found = shelf.by_id.find(id);
  if (found == shelf.by_id.end()) return nullptr;
  shelf.entries.splice(shelf.entries.end(), shelf.entries, found->second);
  return *found->second;
}

void ResponseStore::erase(size_t owner, std::string_view id) {
  const std::scoped_lock lock(mutex_);
  Shelf& shelf = shelves_[owner];
  const auto found = shelf.by_id.find(id);
  if (found != shelf.by_id.end()) shelf.erase(found->second);
}

}  // namespace tenon
