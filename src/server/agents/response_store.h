#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace tenon {

// Finished responses, in a bounded amount of memory. Each belongs to one API key. When it is full, the key
// that has the most gives up the response that it used least recently. Any thread may use it, and it must
// outlive its entries.
class ResponseStore {
 public:
  // Its bytes count from when they are added until nobody reads it any more.
  class Entry {
   public:
    Entry(ResponseStore& store, size_t owner, std::string id)
        : store_(store), owner_(owner), id_(std::move(id)) {}
    ~Entry() { store_.used_ -= bytes_; }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;

    // Call it before adding to the members below. False if there is no room, or the entry would be too large.
    bool grow(uint64_t bytes);

    std::string input;              // the conversation before the response, as JSON
    std::vector<std::string> body;  // the response, in pieces

   private:
    friend class ResponseStore;

    ResponseStore& store_;
    const size_t owner_;
    const std::string id_;
    uint64_t bytes_ = 0;
  };

  explicit ResponseStore(uint64_t capacity) : capacity_(capacity) {}

  // So that one response cannot push out all the others.
  uint64_t largest_entry() const { return capacity_ / 4; }

  void insert(std::shared_ptr<const Entry> entry);
  // Null if this owner has no such response.
  std::shared_ptr<const Entry> find(size_t owner, std::string_view id);
  void erase(size_t owner, std::string_view id);

 private:
  struct Shelf {
    using Entries = std::list<std::shared_ptr<const Entry>>;

    Entries entries;  // the least recently used first
    std::map<std::string_view, Entries::iterator> by_id;
    uint64_t bytes = 0;

    void erase(Entries::iterator entry);
  };

  bool make_room(uint64_t bytes);

  const uint64_t capacity_;
  std::atomic<uint64_t> used_ = 0;
  std::mutex mutex_;
  std::map<size_t, Shelf> shelves_;  // by owner
};

}  // namespace tenon
