#include "backend/gpu/weight_upload.h"

#include <cstring>

#include "backend/gpu/packing.h"
#include "backend/gpu/plugin.h"
#include "backend/gpu/sizing.h"
#include "base/error.h"

namespace tenon::gpu {

WeightUpload::Buffer::Buffer(Runtime& runtime, const Rank& rank)
    : memory(runtime, upload_bytes(rank.layout())),
      sent(runtime, runtime.create_event(rank.compute().stream().device)) {}

WeightUpload::WeightUpload(Runtime& runtime, Rank& rank)
    : runtime_(runtime),
      rank_(rank),
      staging_bytes_(rank.layout().staging_bytes * rank.layout().staging_threads),
      staging_(staging_bytes_) {
  for (int i = 0; i < 2 * rank.layout().staging_threads; ++i)
    idle_.push_back(&buffers_.emplace_back(runtime, rank));
}

WeightUpload::~WeightUpload() { runtime_.synchronize(rank_.compute().stream()); }

template <typename Fill>
void WeightUpload::send(std::byte* to, size_t bytes, const Fill& fill) {
  std::unique_lock lock(mutex_);
  Buffer& buffer = *idle_.front();
  idle_.pop_front();
  lock.unlock();
  runtime_.wait(*buffer.sent);
  fill(buffer.memory.bytes().data());
  rank_.compute().transfer(to, buffer.memory.bytes().data(), bytes);
  runtime_.record(*buffer.sent, rank_.compute().stream());
  lock.lock();
  idle_.push_back(&buffer);
  check(runtime_);
}

void WeightUpload::store_weight(WeightId id, Range channels, const std::byte* rows) {
  const Weight& weight = rank_.program().weights[id];
  if (weight.kind == Weight::Kind::kVector) {
    const size_t bytes = sizeof(float) * channels.size();
    send(rank_.weight(id) + sizeof(float) * channels.begin, bytes,
         [&](std::byte* buffer) { std::memcpy(buffer, rows, bytes); });
    return;
  }
  Matrix part{nullptr, 0, weight.inputs, Codes::of(weight.format)};
  const size_t panel_bytes = sizeof(Half) * part.panel_offset(1);
  const int together = static_cast<int>(upload_bytes(rank_.layout()) / panel_bytes) * kTile;
  TENON_ASSERT(together > 0);
  const QuantizedRows codes{weight.format, weight.inputs, const_cast<std::byte*>(rows)};
  if (weight.format.bits() == 4 && !decodes_in_halves(codes, channels.size(), rank_.half_type())) {
    const std::lock_guard lock(mutex_);
    rank_.rule_out_decoding_in_halves(id);
  }
  for (int done = 0; done < channels.size(); done += together) {
    part.channels = std::min(together, channels.size() - done);
    std::byte* to = rank_.weight(id) + panel_bytes * ((channels.begin + done) / kTile);
    send(to, panel_bytes * (part.channels / kTile), [&](std::byte* buffer) {
      if (weight.format.is_quantized()) {
        pack_codes(codes.from(done), part, buffer);
      } else {
        pack_halves(rows + sizeof(Half) * weight.inputs * done, part, buffer);
      }
    });
  }
}

}  // namespace tenon::gpu
