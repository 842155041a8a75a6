#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include "media/item.h"

namespace tenon {

// The readers that hold the bytes of --media-pool-bytes. An item's pieces may be ordered a few at a time, so
// its reader is kept in between, for as long as nothing else needs the room. The caller locks.
class MediaPool {
 public:
  explicit MediaPool(uint64_t bytes) : free_bytes_(bytes) {}

  // Whether a thread has the item's reader.
  bool is_lent(const MediaItem& item) const;
  bool has_room_for(const MediaItem& item) const { return item.decoding_bytes <= free_bytes_ + kept_bytes_; }

  // The kept reader, or else an empty one with room to be opened. The item must have room and not be lent.
  PieceReader borrow(const std::shared_ptr<const MediaItem>& item);
  // An empty reader frees the room.
  void give_back(const MediaItem& item, PieceReader read);

  bool keeps_any() const { return !kept_.empty(); }
  // Closes the readers whose requests have ended.
  void sweep();

 private:
  struct Entry {
    // A request counts its files for as long as its items live, so this must not keep them alive.
    std::weak_ptr<const MediaItem> item;
    uint64_t bytes = 0;
    PieceReader read;

    bool is_of(const MediaItem& other) const { return item.lock().get() == &other; }
  };

  void close(std::list<Entry>::iterator entry);

  uint64_t free_bytes_;
  uint64_t kept_bytes_ = 0;
  std::list<Entry> kept_;  // the least recently used first
  std::list<Entry> lent_;
};

}  // namespace tenon
