#include "ranks/load/weight_loader.h"

#include <atomic>
#include <cstring>
#include <exception>

#include "backend/host/sizing.h"
#include "base/error.h"
#include "base/transpose.h"
#include "checkpoint/quantize.h"

namespace tenon {
namespace {

// Some whole panels of one weight.
struct Chunk {
  WeightId weight = kNone;
  int expert = 0;
  Range channels;
};

std::vector<Chunk> chunks_of(const Program& program, size_t buffer_bytes) {
  std::vector<Chunk> chunks;
  for (WeightId id = 0; id < std::ssize(program.weights); ++id) {
    const Weight& weight = program.weights[id];
    const int size = kPanel * static_cast<int>(buffer_bytes / (kPanel * host::staged_channel_bytes(weight)));
    for (int expert = 0; expert < weight.experts; ++expert) {
      for (int first = 0; first < weight.padded_channels(); first += size) {
        chunks.push_back({id, expert, {first, std::min(first + size, weight.padded_channels())}});
      }
    }
  }
  return chunks;
}

// Brings a chunk into one thread's staging, as WeightSink::store_weight takes it.
class ChunkReader {
 public:
  ChunkReader(const WeightSource& source, const Weight& weight, DType type, std::span<std::byte> staging)
      : source_(source),
        weight_(weight),
        type_(weight.format.is_quantized() ? DType::kF32 : type),
        channel_bytes_(size_of(type_) * weight.inputs),
        rows_(staging.data()),
        raw_(staging.data() + staging.size() / 2),
        codes_{weight.format, weight.inputs, rows_} {}

  const std::byte* read(Range chunk) const {
    fill(chunk);
    if (weight_.offset == 0 && weight_.scale == 1) return rows_;
    for (float& x : std::span(reinterpret_cast<float*>(rows_), chunk.size()))
      x = weight_.scale * (x + weight_.offset);
    return rows_;
  }

 private:
  void fill(Range chunk) const {
    if (weight_.gated) {
      for (int first = chunk.begin; first < chunk.end; first += kGateGroup) {
        const WeightSlice& slice = weight_.slices[first / kGateGroup % 2];
        const Range wanted = Range{0, kGateGroup} + (slice.channels.begin + first / kPanel * kGateGroup);
        const Range present = wanted & slice.channels;
        read_channels(slice, present, first - chunk.begin);
        zero(Range{present.size(), kGateGroup} + (first - chunk.begin));
      }
      return;
    }
    int filled = 0;
    int start = 0;
    for (const WeightSlice& slice : weight_.slices) {
      const Range present = (chunk + (slice.channels.begin - start)) & slice.channels;
      start += slice.channels.size();
      if (present.empty()) continue;
      read_channels(slice, present, filled);
      filled += present.size();
    }
    zero({filled, chunk.size()});
  }

  void zero(Range rows) const {
    if (weight_.format.is_quantized()) {
      codes_.from(rows.begin).clear(rows.size());
    } else {
      std::memset(rows_ + channel_bytes_ * rows.begin, 0, channel_bytes_ * rows.size());
    }
  }

  void read_channels(const WeightSlice& slice, Range channels, int first_row) const {
    if (slice.tensor.name.empty()) {
      zero(Range{0, channels.size()} + first_row);
    } else if (weight_.format.is_quantized()) {
      read_quantized(slice, channels, codes_.from(first_row));
    } else {
      read_values(slice, channels, rows_ + channel_bytes_ * first_row, raw_);
    }
  }

  void read_quantized(const WeightSlice& slice, Range channels, const QuantizedRows& out) const {
    const int count = channels.size();
    if (source_.read_quantized(slice.tensor, {channels.begin * slice.step + slice.phase, count, slice.step},
                               out)) {
      return;
    }
    // The rows that are yet to be filled have room for the file's values.
    read_values(slice, channels, raw_, out.data);
    for (int row = 0; row < count; ++row) {
      const auto* values = reinterpret_cast<const float*>(raw_ + channel_bytes_ * row);
      quantize_channel({values, static_cast<size_t>(weight_.inputs)}, out.from(row));
    }
  }

  void read_values(const WeightSlice& slice, Range channels, std::byte* target, std::byte* spare) const {
    const DType file_type = source_.type_of(slice.tensor);
    const int64_t inputs = weight_.inputs;
    const int64_t count = channels.size();
    if (!slice.transposed) {
      const int64_t first = inputs * (int64_t{channels.begin} * slice.step + slice.phase);
      const auto runs = slice.step == 1 ? WeightSource::Runs{first, inputs * count}
                                        : WeightSource::Runs{first, inputs, count, inputs * slice.step};
      source_.read(slice.tensor, runs, file_type == type_ ? target : spare);
      if (file_type != type_) convert_elements(file_type, spare, type_, target, inputs * count);
      return;
    }
    TENON_ASSERT(slice.step == 1);
    source_.read(slice.tensor, {channels.begin, count, inputs, slice.tensor.shape.back()}, spare);
    if (file_type != type_) {
      convert_elements(file_type, spare, type_, target, inputs * count);
      std::memcpy(spare, target, channel_bytes_ * count);
    }
    transposer(size_of(type_))({spare, size_of(type_) * count}, inputs, count, {target, channel_bytes_});
  }

  const WeightSource& source_;
  const Weight& weight_;
  DType type_;
  size_t channel_bytes_;
  std::byte* rows_;
  std::byte* raw_;
  QuantizedRows codes_;
};

}  // namespace

void load_weights(const Plan::Rank& rank, const WeightSource& source, ThreadPool& pool, WeightSink& sink) {
  const RankLayout& layout = rank.layout;
  const std::vector<Chunk> chunks = chunks_of(rank.program, layout.staging_bytes / 2);
  std::vector<std::exception_ptr> failures(layout.staging_threads);
  // A thread takes several chunks in a row, since the system reads ahead only for reads that follow one
  // another.
  const size_t run = std::clamp<size_t>(chunks.size() / (size_t{8} * layout.staging_threads), 1, 32);
  std::atomic<size_t> next = 0;
  pool.run(layout.staging_threads, [&](int lane, int /*thread*/) {
    const std::span staging = sink.host_arena().subspan(layout.staging_bytes * lane, layout.staging_bytes);
    try {
      for (size_t first = next.fetch_add(run); first < chunks.size(); first = next.fetch_add(run)) {
        for (const auto& [id, expert, channels] :
             std::span(chunks).subspan(first, std::min(run, chunks.size() - first))) {
          const Weight weight = rank.program.weights[id].of_expert(expert);
          const ChunkReader reader(source, weight, host::stored_type(weight, layout.bounds), staging);
          sink.store_weight(id, channels + expert * weight.padded_channels(), reader.read(channels));
        }
      }
    } catch (...) {
      failures[lane] = std::current_exception();
      next = chunks.size();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

}  // namespace tenon
