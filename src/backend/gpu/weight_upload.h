#pragma once

#include <deque>
#include <mutex>

#include "backend/backend.h"
#include "backend/gpu/rank.h"
#include "base/region.h"

namespace tenon::gpu {

// Streams a rank's weights to its device. Each loading thread packs into one pinned buffer while another is
// on its way.
class WeightUpload final : public WeightSink {
 public:
  WeightUpload(Runtime& runtime, Rank& rank);
  // Waits for the last transfer.
  ~WeightUpload() override;
  WeightUpload(const WeightUpload&) = delete;
  WeightUpload& operator=(const WeightUpload&) = delete;

  std::span<std::byte> host_arena() override { return {staging_.data(), staging_bytes_}; }
  void store_weight(WeightId id, Range channels, const std::byte* rows) override;

 private:
  struct Buffer {
    Buffer(Runtime& runtime, const Rank& rank);

    Pinned memory;
    Owned<Event> sent;
  };

  template <typename Fill>
  void send(std::byte* to, size_t bytes, const Fill& fill);

  Runtime& runtime_;
  Rank& rank_;
  size_t staging_bytes_;
  Region staging_;
  std::deque<Buffer> buffers_;
  std::mutex mutex_;
  std::deque<Buffer*> idle_;  // sent longest ago first
};

}  // namespace tenon::gpu
