#pragma once

#include <chrono>
#include <functional>
#include <memory>

// The little of Asio that the server needs, behind a header that is quick to compile. Tasks run on the
// loop's thread, never inside the call that sets them up. One that is cancelled is destroyed and not run.
namespace tenon::net {

using Clock = std::chrono::steady_clock;
using Task = std::function<void()>;

enum class Direction { kIn, kOut };

class EventLoop {
 public:
  EventLoop();
  ~EventLoop();

  // Returns when no task is left to wait for.
  void run();
  // The only method that other threads may call.
  void post(Task task);

  // For the first SIGINT or SIGTERM. A second ends the process at once, whatever its threads are doing.
  void on_signal(Task task);
  void cancel_signal();

 private:
  friend class Timer;
  friend class Descriptor;
  friend class Workers;

  struct State;
  std::unique_ptr<State> state_;
};

class Timer {
 public:
  explicit Timer(EventLoop& loop);
  ~Timer();

  // Cancels the task before it, unless that is due already.
  void at(Clock::time_point time, Task task);
  void cancel();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// Owns a file descriptor that does not block.
class Descriptor {
 public:
  Descriptor(EventLoop& loop, int number);
  ~Descriptor();

  int number() const;
  void when_ready(Direction direction, Task task);
  // Cancels the tasks that are not due already.
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

class Workers {
 public:
  Workers(EventLoop& loop, int threads);
  ~Workers();

  // Runs `work`, which must not throw, on a worker. Then `done` runs, and is destroyed, on the loop's thread.
  void run(Task work, Task done);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tenon::net
