#pragma once

#include <vector>

#include "base/range.h"
#include "base/region.h"
#include "comm/communicator.h"
#include "comm/job/links.h"
#include "comm/threads/barrier.h"

namespace tenon {

// Where a stage's ranks are, seen from one process.
struct StageMap {
  struct Part {
    int process = 0;
    Range seats;
  };

  int channel = 0;          // that of the stage before is one less
  std::vector<Part> parts;  // in order
  std::vector<int> feeds;   // the processes to which this one hands the stage's output
  int fed_by = 0;
};

// For one process's part of a stage. Its ranks read one another's arenas, as threads do, and the first of
// them trades with the other processes for all, so no byte crosses the network twice.
class JobCommunicator final : public Communicator {
 public:
  // `buffer_bytes` holds the largest thing that is gathered.
  JobCommunicator(Links& links, StageMap map, size_t buffer_bytes, Cores cores);

  // While this is set, only the stage's first rank wants what is gathered.
  void gather_to_first(bool only) { to_first_ = only; }

  void gather_columns(int rank, RowsView part, RowsView whole) override;
  void gather_rows(int rank, RowsView rows, std::span<const int> owners) override;
  void send(int rank, RowsView rows) override;
  void receive(int rank, RowsView rows) override;

 private:
  template <typename Trade, typename Read>
  void exchange(int rank, RowsView offer, const Trade& trade, const Read& read);
  void trade_columns(int rows);
  void trade_rows(int width, std::span<const int> owners);
  void post(int process, Line::Topic topic, std::span<const float> values);
  void expect(int process, std::span<float> values);
  void complete_all();
  bool is_own(const StageMap::Part& part) const { return part.seats == seats_; }
  float* buffer() const { return reinterpret_cast<float*>(buffer_.data()); }

  Links& links_;
  StageMap map_;
  Range seats_;
  Barrier barrier_;
  Region buffer_;
  bool to_first_ = false;
  // By seat. Another process's columns all count as those of its first seat.
  std::vector<RowsView> offered_;
  std::vector<const float*> fetched_rows_;
  std::vector<std::pair<int, Links::Request>> requests_;
};

}  // namespace tenon
