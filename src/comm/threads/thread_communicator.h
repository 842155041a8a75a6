#pragma once

#include <deque>
#include <vector>

#include "comm/communicator.h"
#include "comm/threads/barrier.h"

namespace tenon {

// Ranks that are threads of one process read straight from each other's arenas, so nothing is buffered.
class ThreadCommunicator final : public Communicator {
 public:
  // `previous` is the stage before, if there is one.
  ThreadCommunicator(int ranks, Cores cores, ThreadCommunicator* previous);

  void gather_columns(int rank, RowsView part, RowsView whole) override;
  void gather_rows(int rank, RowsView rows, std::span<const int> owners) override;
  void send(int rank, RowsView rows) override;
  void receive(int rank, RowsView rows) override;

 private:
  // From one rank to its successor.
  struct Link {
    explicit Link(Cores cores) : barrier(2, cores) {}

    Barrier barrier;
    RowsView rows;
  };

  template <typename Read>
  void exchange(int rank, RowsView offer, const Read& read);

  Barrier barrier_;
  std::vector<RowsView> offered_;
  std::deque<Link> links_;
  ThreadCommunicator* previous_;
};

}  // namespace tenon
