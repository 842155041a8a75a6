#include "comm/job/job_communicator.h"

#include <algorithm>

namespace tenon {
namespace {

using enum Line::Topic;

// With the padding between them, so that they go as they lie.
std::span<float> extent_of(RowsView rows) { return {rows.data, rows.stride * rows.rows}; }

}  // namespace

JobCommunicator::JobCommunicator(Links& links, StageMap map, size_t buffer_bytes, Cores cores)
    : links_(links),
      map_(std::move(map)),
      seats_(std::ranges::find(map_.parts, links.process(), &StageMap::Part::process)->seats),
      barrier_(seats_.size(), cores),
      buffer_(map_.parts.size() > 1 ? buffer_bytes : 0),
      offered_(map_.parts.back().seats.end) {}

template <typename Trade, typename Read>
void JobCommunicator::exchange(int rank, RowsView offer, const Trade& trade, const Read& read) {
  offered_[rank] = offer;
  barrier_.arrive_and_wait();
  if (map_.parts.size() > 1) {
    if (rank == seats_.begin) trade();
    barrier_.arrive_and_wait();
  }
  read();
  barrier_.arrive_and_wait();
}

void JobCommunicator::post(int process, Line::Topic topic, std::span<const float> values) {
  requests_.emplace_back(process, links_.send({process, topic, map_.channel}, std::as_bytes(values)));
}

void JobCommunicator::expect(int process, std::span<float> values) {
  requests_.emplace_back(process,
                         links_.receive({process, kGathers, map_.channel}, std::as_writable_bytes(values)));
}

void JobCommunicator::complete_all() {
  for (auto& [process, request] : requests_) links_.complete(request, process, Waiting::kForPeer);
  requests_.clear();
}

void JobCommunicator::trade_columns(int rows) {
  const bool wants = !to_first_ || seats_.begin == 0;
  const bool gives = !to_first_ || seats_.begin > 0;
  float* next = buffer();
  for (int row = 0; row < rows && gives; ++row) {
    for (int seat = seats_.begin; seat < seats_.end; ++seat) {
      next = std::ranges::copy(offered_[seat][row], next).out;
    }
  }
  for (const StageMap::Part& part : map_.parts) {
    if (is_own(part) || (to_first_ && part.seats.begin > 0)) continue;
    post(part.process, kGathers, {buffer(), next});
  }
  for (const StageMap::Part& part : map_.parts) {
    if (is_own(part) || !wants) continue;
    // Only the sender knows how wide its part is.
    const size_t count =
        links_.await({part.process, kGathers, map_.channel}, Waiting::kForPeer) / sizeof(float);
    offered_[part.seats.begin] = {next, count / rows, rows, static_cast<int>(count / rows)};
    expect(part.process, {next, count});
    next += count;
  }
  complete_all();
}

void JobCommunicator::gather_columns(int rank, RowsView part, RowsView whole) {
  TENON_ASSERT((whole.data == nullptr) == (to_first_ && rank > 0));
  const auto read = [&] {
    for (int row = 0; row < whole.rows; ++row) {
      float* target = whole.row(row);
      for (const RowsView& source : offered_) target = std::copy_n(source.row(row), source.width, target);
    }
  };
  exchange(rank, part, [&] { trade_columns(part.rows); }, read);
}

void JobCommunicator::trade_rows(int width, std::span<const int> owners) {
  fetched_rows_.resize(owners.size());
  float* next = buffer();
  for (const StageMap::Part& part : map_.parts) {
    float* first = next;
    for (int row = 0; row < std::ssize(owners); ++row) {
      if (!part.seats.contains(owners[row])) continue;
      if (is_own(part)) std::ranges::copy(offered_[owners[row]][row], next);
      fetched_rows_[row] = std::exchange(next, next + width);
    }
    if (first == next) continue;
    if (!is_own(part)) expect(part.process, {first, next});
    for (const StageMap::Part& other : map_.parts) {
      if (is_own(part) && !is_own(other)) post(other.process, kGathers, {first, next});
    }
  }
  complete_all();
}

void JobCommunicator::gather_rows(int rank, RowsView rows, std::span<const int> owners) {
  const auto read = [&] {
    for (int row = 0; row < rows.rows; ++row) {
      const int owner = owners[row];
      if (owner == rank || owner == kEveryRank) continue;
      std::copy_n(seats_.contains(owner) ? offered_[owner].row(row) : fetched_rows_[row], rows.width,
                  rows.row(row));
    }
  };
  exchange(rank, rows, [&] { trade_rows(rows.width, owners.first(rows.rows)); }, read);
}

// Every rank of a stage has the same rows, so one copy serves all the ranks of a process.
void JobCommunicator::send(int rank, RowsView rows) {
  if (rank != seats_.begin) return;
  for (const int process : map_.feeds) post(process, kHandover, extent_of(rows));
  complete_all();
}

void JobCommunicator::receive(int rank, RowsView rows) {
  if (rank == seats_.begin) {
    links_.take({map_.fed_by, kHandover, map_.channel - 1}, std::as_writable_bytes(extent_of(rows)),
                Waiting::kForPeer);
    offered_[rank] = rows;
  }
  barrier_.arrive_and_wait();
  if (rank != seats_.begin) std::ranges::copy(extent_of(offered_[seats_.begin]), rows.data);
  barrier_.arrive_and_wait();
}

}  // namespace tenon
