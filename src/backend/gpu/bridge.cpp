#include "backend/gpu/bridge.h"

#include <algorithm>

#include "backend/gpu/plugin.h"
#include "backend/gpu/sizing.h"
#include "base/error.h"

namespace tenon::gpu {
namespace {

// So that rows in the buffer can be copied 16 bytes at a time.
constexpr int kRowAlignment = 8;

template <typename Specific>
std::vector<const Specific*> all_of(const Program& program) {
  std::vector<const Specific*> found;
  for (const Op& op : program.ops) {
    if (const auto* specific = std::get_if<Specific>(&op)) found.push_back(specific);
  }
  return found;
}

// A bucket's padding is left out, since the stage at the other end may run without graphs.
size_t live_bytes(const Rank& rank, TensorId id) {
  return sizeof(Half) * rank.raw(id).rows.stride * rank.step_rows();
}

void* stream_of(const Rank& rank) { return rank.compute().stream().handle; }

}  // namespace

Bridge::Bridge(Runtime& runtime, std::span<const Program* const> programs, Range seats,
               std::span<const int> devices, const Meet& meet)
    : runtime_(runtime),
      nccl_(runtime.vendor()),
      all_seats_(static_cast<int>(programs.size())),
      seats_(seats) {
  for (const int device : devices) runtime.prepare(device);
  check(runtime);
  const Seat seat = programs.front()->seat;
  if (seat.stage > 0) {
    inbound_ = join(meet(Circle::kInbound, nccl_), 2 * all_seats_, all_seats_ + seats.begin, devices);
  }
  if (seat.stage + 1 < seat.stages) {
    outbound_ = join(meet(Circle::kOutbound, nccl_), 2 * all_seats_, seats.begin, devices);
  }
  if (seats.size() == all_seats_) return;

  within_ = join(meet(Circle::kWithin, nccl_), all_seats_, seats.begin, devices);
  for (const int device : devices) {
    auto* buffer = static_cast<Half*>(runtime.allocate(device, kBridgeBytes));
    if (buffer == nullptr) throw UsageError("GPU {} has no memory free; stop what else uses it", device);
    buffers_.emplace_back(buffer, [&runtime, device](Half* memory) { runtime.release(device, memory); });
  }
  learn_gathers(programs);
}

Bridge::Comms Bridge::join(Nccl::Id id, int ranks, int first, std::span<const int> devices) const {
  std::vector<Nccl::Comm> joined(devices.size());
  nccl_.check(nccl_.begin_group());
  for (int index = 0; index < std::ssize(devices); ++index) {
    // Asking about a device makes it this thread's current one.
    runtime_.free_bytes(devices[index]);
    nccl_.check(nccl_.join(&joined[index], ranks, id, first + index));
  }
  nccl_.check(nccl_.end_group());
  Comms comms;
  // Destroying one in order would wait for the other processes, which outlive the first's engine.
  for (Nccl::Comm comm : joined) comms.emplace_back(comm, nccl_.abort);
  return comms;
}

// The ranks' ops differ, but they have the same gathers in the same order.
void Bridge::learn_gathers(std::span<const Program* const> programs) {
  const std::vector own = all_of<op::Gather>(*programs[seats_.begin]);
  for (const Program* program : programs) {
    for (size_t index = 0; const op::Gather* op : all_of<op::Gather>(*program)) {
      auto& [sources, to_first] = trades_[own[index++]];
      const int column = sources.empty() ? 0 : sources.back().column + sources.back().width;
      sources.push_back({.width = program->tensors[op->in].width, .column = column});
      to_first |= op->out == kNone;
    }
  }
}

void Bridge::swap_slots(const std::deque<Rank>& ranks, size_t slot, bool to_first) const {
  const size_t bytes = sizeof(Half) * slot;
  nccl_.check(nccl_.begin_group());
  for (int index = 0; index < seats_.size(); ++index) {
    const int seat = seats_.begin + index;
    Half* buffer = buffers_[index].get();
    Nccl::Comm comm = within_[index].get();
    void* stream = stream_of(ranks[index]);
    if (!to_first) {
      nccl_.check(nccl_.all_gather(buffer + slot * seat, buffer, bytes, Nccl::kBytes, comm, stream));
    } else if (seat > 0) {
      nccl_.check(nccl_.send(buffer + slot * seat, bytes, Nccl::kBytes, 0, comm, stream));
    } else {
      for (int from = 1; from < all_seats_; ++from) {
        nccl_.check(nccl_.receive(buffer + slot * from, bytes, Nccl::kBytes, from, comm, stream));
      }
    }
  }
  nccl_.check(nccl_.end_group());
}

// NCCL gathers equal, contiguous parts, so each seat has a slot in the buffer as wide as the widest.
void Bridge::trade(const std::deque<Rank>& ranks, const Trade& trade, std::span<const Ends> ends,
                   int rows) const {
  const int stride = round_up(std::ranges::max(trade.sources, {}, &Copy::Source::width).width, kRowAlignment);
  const auto most_rows = static_cast<int>(kBridgeBytes / sizeof(Half) / all_seats_ / stride);
  TENON_ASSERT(most_rows > 0);
  for (int first = 0; first < rows; first += most_rows) {
    const int count = std::min(most_rows, rows - first);
    const size_t slot = static_cast<size_t>(count) * stride;
    const auto slot_of = [&](int index, int seat) {
      return Rows{buffers_[index].get() + slot * seat, stride};
    };
    for (int index = 0; index < seats_.size(); ++index) {
      const Rows part = ends[index].part;
      const int width = trade.sources[seats_.begin + index].width;
      if (width == 0) continue;
      ranks[index].compute().launch(Copy{.sources = {{{part.row(first), part.stride}, width}},
                                         .source_count = 1,
                                         .rows = count,
                                         .to = slot_of(index, seats_.begin + index)});
    }
    swap_slots(ranks, slot, trade.to_first);
    for (int index = 0; index < seats_.size(); ++index) {
      const auto& [part, whole, keys] = ends[index];
      if (whole.data == nullptr) continue;
      Copy copy{.rows = count,
                .keys = keys != nullptr ? keys + first : nullptr,
                .to = {whole.row(first), whole.stride}};
      for (int seat = 0; seat < all_seats_; ++seat) {
        Copy::Source source = trade.sources[seat];
        source.from = slot_of(index, seat);
        if (source.width > 0) copy.sources[copy.source_count++] = source;
        if (copy.source_count == 0 || (copy.source_count < kMaxSources && seat + 1 < all_seats_)) continue;
        ranks[index].compute().launch(copy);
        copy.source_count = 0;
      }
    }
  }
}

void Bridge::gather(const std::deque<Rank>& ranks, std::span<const op::Gather* const> ops) const {
  const TensorId in = ops.front()->in;
  const auto halves = static_cast<int>(size_of(ranks.front().layout().tensors[in].type) / sizeof(Half));
  Trade in_halves = trades_.at(ops.front());
  for (Copy::Source& source : in_halves.sources) {
    source.width *= halves;
    source.column *= halves;
  }
  std::vector<Ends> ends;
  for (const op::Gather* op : ops) {
    const Rank& rank = ranks[ends.size()];
    ends.push_back({rank.raw(op->in).rows, op->out != kNone ? rank.raw(op->out).rows : Rows{}});
  }
  trade(ranks, in_halves, ends, ranks.front().live_rows(in));
}

void Bridge::share_rows(const std::deque<Rank>& ranks, std::span<const op::Embed* const> ops) const {
  const TensorId out = ops.front()->out;
  Trade by_key;
  for (const Range own : ops.front()->entries) {
    by_key.sources.push_back(
        {.width = ranks.front().raw(out).width, .first_key = own.begin, .end_key = own.end});
  }
  std::vector<Ends> ends;
  for (const op::Embed* op : ops) {
    const Rank& rank = ranks[ends.size()];
    ends.push_back({rank.raw(op->out).rows, rank.raw(op->out).rows, rank.keys_of(*op)});
  }
  trade(ranks, by_key, ends, ranks.front().live_rows(out));
}

void Bridge::receive(const std::deque<Rank>& ranks) const {
  if (inbound_.empty()) return;
  nccl_.check(nccl_.begin_group());
  for (int index = 0; index < seats_.size(); ++index) {
    const Rank& rank = ranks[index];
    const TensorId id = all_of<op::Receive>(rank.program()).front()->out;
    nccl_.check(nccl_.receive(rank.raw(id).rows.data, live_bytes(rank, id), Nccl::kBytes,
                              seats_.begin + index, inbound_[index].get(), stream_of(rank)));
  }
  nccl_.check(nccl_.end_group());
}

void Bridge::send(const std::deque<Rank>& ranks) const {
  if (outbound_.empty()) return;
  nccl_.check(nccl_.begin_group());
  for (int index = 0; index < seats_.size(); ++index) {
    const Rank& rank = ranks[index];
    const TensorId id = all_of<op::Send>(rank.program()).front()->in;
    nccl_.check(nccl_.send(rank.raw(id).rows.data, live_bytes(rank, id), Nccl::kBytes,
                           all_seats_ + seats_.begin + index, outbound_[index].get(), stream_of(rank)));
  }
  nccl_.check(nccl_.end_group());
}

}  // namespace tenon::gpu
