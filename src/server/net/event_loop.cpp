// The only file that includes Asio's event loop, which is slow to compile.
#include "server/net/event_loop.h"

#include <unistd.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/basic_stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <csignal>

#include "base/error.h"
#include "base/log.h"

namespace tenon::net {
namespace {

namespace asio = boost::asio;
using boost::system::error_code;
// Naming the executor saves the type erasure that every operation would otherwise pay for.
using Executor = asio::io_context::executor_type;

auto unless_cancelled(Task task) {
  return [task = std::move(task)](error_code error) {
    if (error != asio::error::operation_aborted) task();
  };
}

// The default action would do, but the first process of a container has none.
void exit_at_once(int signal) { _exit(128 + signal); }

}  // namespace

struct EventLoop::State {
  asio::io_context io{1};
  asio::basic_signal_set<Executor> signals{io.get_executor()};
};

EventLoop::EventLoop() : state_(std::make_unique<State>()) {}

EventLoop::~EventLoop() = default;

void EventLoop::run() {
  for (;;) {
    try {
      state_->io.run();
      return;
    } catch (const std::exception& error) {
      log::error("A connection failed: {}", error.what());
    }
  }
}

void EventLoop::post(Task task) { asio::post(state_->io, std::move(task)); }

void EventLoop::on_signal(Task task) {
  state_->signals.add(SIGINT);
  state_->signals.add(SIGTERM);
  state_->signals.async_wait([this, task = std::move(task)](error_code error, int) {
    if (error) return;
    state_->signals.clear();
    std::signal(SIGINT, exit_at_once);
    std::signal(SIGTERM, exit_at_once);
    task();
  });
}

void EventLoop::cancel_signal() { state_->signals.cancel(); }

struct Timer::State {
  asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, Executor> timer;
};

Timer::Timer(EventLoop& loop) : state_(new State{decltype(State::timer)(loop.state_->io.get_executor())}) {}

Timer::~Timer() = default;

void Timer::at(Clock::time_point time, Task task) {
  state_->timer.expires_at(time);
  state_->timer.async_wait(unless_cancelled(std::move(task)));
}

void Timer::cancel() { state_->timer.cancel(); }

struct Descriptor::State {
  explicit State(asio::io_context& io) : file(io.get_executor()) {}

  asio::posix::basic_stream_descriptor<Executor> file;
};

Descriptor::Descriptor(EventLoop& loop, int number) : state_(std::make_unique<State>(loop.state_->io)) {
  error_code error;
  std::ignore = state_->file.assign(number, error);
  if (!error) return;
  ::close(number);
  throw Error("cannot watch a socket: {}", error.message());
}

Descriptor::~Descriptor() = default;

int Descriptor::number() const { return state_->file.native_handle(); }

void Descriptor::when_ready(Direction direction, Task task) {
  using Base = asio::posix::descriptor_base;
  state_->file.async_wait(direction == Direction::kIn ? Base::wait_read : Base::wait_write,
                          unless_cancelled(std::move(task)));
}

void Descriptor::close() {
  error_code ignored;
  std::ignore = state_->file.close(ignored);
}

struct Workers::State {
  State(asio::io_context& home, int count) : io(home), threads(count) {}

  asio::io_context& io;
  asio::thread_pool threads;
};

Workers::Workers(EventLoop& loop, int threads) : state_(std::make_unique<State>(loop.state_->io, threads)) {}

Workers::~Workers() = default;

void Workers::run(Task work, Task done) {
  asio::post(state_->threads,
             [work = std::move(work), done = std::move(done), guard = make_work_guard(state_->io)]() mutable {
               work();
               asio::post(guard.get_executor(), std::exchange(done, nullptr));
             });
}

}  // namespace tenon::net
