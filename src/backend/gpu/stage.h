#pragma once

#include <deque>
#include <functional>
#include <map>
#include <optional>

#include "backend/gpu/bridge.h"
#include "backend/gpu/exchange.h"

namespace tenon::gpu {

// The ranks of one pipeline stage, or those that only encode. One thread queues the work of them all, so that
// a small step is one graph across their devices.
class Stage {
 public:
  struct Member {
    int device = 0;
    std::byte* memory = nullptr;
    const Program* program = nullptr;
    const RankLayout* layout = nullptr;
  };
  struct Piece {
    FeatureBlocks blocks;
    const Step* step = nullptr;
  };
  using UseFeatures = std::function<void(FeatureBlocks blocks, RowsView features)>;

  // `replicas` is how many passes its encoder, if it has one, runs at once. In a job, `members` may be only
  // some of the stage's ranks, and `bridge` reaches the rest and the other stages.
  Stage(Runtime& runtime, std::span<const Member> members, bool peer_access, int replicas,
        const Bridge* bridge = nullptr);
  ~Stage();
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  const std::deque<Rank>& ranks() const { return ranks_; }
  std::deque<Rank>& ranks() { return ranks_; }

  // Throws if a kernel that has ended gave up a wait.
  void check_waits() const;

  // Keeps a graph for tables.bucket: of the body, and in the last stage of the head and the samples, if the
  // bucket has them.
  void capture(const Tables& tables);

  // `previous` is the stage before, which has queued this step. `sampled` is what the step before samples.
  void queue_body(const Tables& tables, const Stage* previous, const Sampled* sampled);
  // If the head has been queued with the body, this only copies the samples.
  void queue_head(const Tables& tables, Range chunk, Sampled* sampled);

  // One pass on all of the ranks, or if they are replicas one on each, to which the pieces are dealt in turn.
  // It fills the caches of `readers`, and also brings each output to the host if there is a `use`. Blocks.
  void encode(std::span<const Piece> pieces, std::span<const Rank* const> readers, const UseFeatures& use);

 private:
  enum class Part { kEncoder, kBody, kHead };
  struct Replica {
    Pinned table_memory;
    Pinned features;  // of one piece
    Tables tables;
  };

  static Range ops_of(const Rank& rank, Part part);
  bool takes_part(const Tables& tables) const;
  void enter(const Tables& tables, Range chunk = {});
  void replay(Part part);
  void run_exchange(std::span<const int> ops);
  void queue_head_ops(const Tables& tables, Range chunk);
  void queue_pass(int replica, std::span<const Step* const> pieces);
  const Rank* source_for(const Rank& reader, int replica) const;

  Runtime& runtime_;
  bool peer_access_;
  const Bridge* bridge_;
  std::deque<Rank> ranks_;
  std::optional<Exchange> exchange_;
  std::map<Bucket, Owned<Graph>> graphs_;
  TableWriter pass_writer_;
  std::vector<Replica> replicas_;
};

}  // namespace tenon::gpu
