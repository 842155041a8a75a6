#pragma once

#include <vector>

#include "comm/communicator.h"
#include "comm/threads/barrier.h"

namespace tenon {

// Ranks that are threads of one process read straight from each other's arenas, so nothing is buffered.
class ThreadCommunicator final : public Communicator {
 public:
  ThreadCommunicator(int ranks, Cores cores) : offered_(ranks), barrier_(ranks, cores) {}

  void gather_columns(int rank, RowsView part, RowsView whole) override;
  void gather_rows(int rank, RowsView rows, std::span<const int> owners) override;

 private:
  template <typename Read>
  void exchange(int rank, RowsView offer, const Read& read);

  std::vector<RowsView> offered_;
  Barrier barrier_;
};

}  // namespace tenon
