#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <memory>
#include <thread>
#include <vector>

#include "grid.h"

// Work is only queued. It runs when the host waits, in a random one of the orders that streams and events
// allow.
namespace tenon::emulation {

// A kernel that has begun before the one ahead of it.
struct EarlyStart {
  std::function<void()> finish;
  bool lets_next_start = false;
};

enum class Step : uint8_t { kNone, kKernel, kTransfer, kEventWait };

struct Work {
  int device = 0;
  Step step = Step::kNone;
  std::function<void()> run;
  std::function<EarlyStart()> start_early;  // null unless it may
};

struct Node;
using Nodes = std::vector<std::shared_ptr<Node>>;

struct Node {
  std::shared_ptr<const Work> work;  // null once it has run
  Nodes after;
  size_t index = 0;  // in its graph, if it was captured
  std::weak_ptr<Node> early_follower;
  EarlyStart start;
};

struct Graph {
  Nodes nodes;  // each after those that it depends on
  Nodes ends;
  Nodes last_launch;
};

struct Capture {
  Stream* origin = nullptr;  // null once it has ended
  cudaStreamCaptureMode mode{};
  std::thread::id thread;
  std::vector<Stream*> streams;
  Nodes nodes;
  bool is_invalidated = false;
};

// A point in a stream: it is reached when these nodes have run.
struct Position {
  Nodes queued;
  std::shared_ptr<Capture> capture;
  Nodes captured;
  // What the stream was given last, since the host waited for it.
  Step last_queued = Step::kNone;
  Step last_captured = Step::kNone;
};

struct Stream {
  int device = 0;
  Position end;
};

struct Event {
  int device = 0;
  bool has_timing = false;
  bool is_recorded = false;
  Position position;
};

class Scheduler {
 public:
  explicit Scheduler(Random& random) : random_(random) {}

  void enqueue(Stream& stream, Work work);
  void launch(Stream& stream, Graph& graph);
  static void record(Event& event, const Stream& stream);
  static void queue_wait(Stream& stream, const Event& event);
  static bool has_happened(const Event& event);

  void synchronize(Stream& stream);
  void synchronize(const Event& event);
  // Every device's, if it is negative.
  void synchronize(int device);

  void begin_capture(Stream& stream, cudaStreamCaptureMode mode);
  Graph end_capture(Stream& stream);
  // Refuses a call that allocates or waits while a capture's mode forbids those.
  void require_no_capture() const;

 private:
  void reach(Nodes goals);
  void run_with_dependencies(const std::shared_ptr<Node>& goal);

  Random& random_;
  Nodes pending_;
  std::vector<std::shared_ptr<Capture>> captures_;
};

}  // namespace tenon::emulation
