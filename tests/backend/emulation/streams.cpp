#include "streams.h"

#include <algorithm>
#include <utility>

#include "failure.h"

namespace tenon::emulation {
namespace {

bool has_run(const std::shared_ptr<Node>& node) { return node->work == nullptr; }

void merge(Nodes& into, const Nodes& more) {
  std::erase_if(into, has_run);
  for (const auto& node : more) {
    if (!has_run(node) && std::ranges::find(into, node) == into.end()) into.push_back(node);
  }
}

// A mistake during a capture also spoils it.
void forbid(const std::shared_ptr<Capture>& capture, cudaError_t error) {
  if (capture == nullptr) return;
  capture->is_invalidated = true;
  throw Refusal{error};
}

void require_valid(const std::shared_ptr<Capture>& capture) {
  require(capture == nullptr || !capture->is_invalidated, cudaErrorStreamCaptureInvalidated);
}

bool all_lead_to(const Nodes& nodes, const Nodes& ends) {
  std::vector<bool> leads(nodes.size());
  for (const auto& end : ends) leads[end->index] = true;
  for (size_t i = nodes.size(); i-- > 0;) {
    if (!leads[i]) return false;
    for (const auto& earlier : nodes[i]->after) leads[earlier->index] = true;
  }
  return true;
}

Step& last_step(Stream& stream) {
  return stream.end.capture ? stream.end.last_captured : stream.end.last_queued;
}

// A kernel that lets the next start before it waits itself can have several begin ahead of it.
void start_followers(const Node& node) {
  constexpr int kMostAhead = 3;
  std::shared_ptr<Node> next = node.early_follower.lock();
  for (int i = 0; i < kMostAhead && next != nullptr; ++i, next = next->early_follower.lock()) {
    if (!next->start.finish) next->start = next->work->start_early();
    if (!next->start.lets_next_start) return;
  }
}

void run(Node& node) {
  start_followers(node);
  node.start.finish ? std::exchange(node.start.finish, nullptr)() : node.work->run();
}

}  // namespace

void Scheduler::enqueue(Stream& stream, Work work) {
  const auto& capture = stream.end.capture;
  require_valid(capture);
  Nodes& end = capture ? stream.end.captured : stream.end.queued;
  Nodes& all = capture ? capture->nodes : pending_;
  const Step before = std::exchange(last_step(stream), work.step);
  const bool is_early = work.start_early != nullptr;
  if (is_early && (before == Step::kTransfer || before == Step::kEventWait)) {
    die("an early launch directly follows %s",
        before == Step::kTransfer ? "a transfer" : "a wait for an event");
  }
  all.push_back(std::make_shared<Node>(Node{std::make_shared<Work>(std::move(work)), end, all.size()}));
  if (is_early && before == Step::kKernel) end.front()->early_follower = all.back();
  end = {all.back()};
}

void Scheduler::launch(Stream& stream, Graph& graph) {
  forbid(stream.end.capture, cudaErrorStreamCaptureUnsupported);
  // Launches of one graph never overlap, even in different streams.
  merge(stream.end.queued, graph.last_launch);
  const size_t first = pending_.size();
  const auto copies_of = [&](const Nodes& captured) {
    if (captured.empty()) return stream.end.queued;
    Nodes copies;
    for (const auto& node : captured) copies.push_back(pending_[first + node->index]);
    return copies;
  };
  for (const auto& node : graph.nodes) {
    pending_.push_back(std::make_shared<Node>(Node{node->work, copies_of(node->after)}));
  }
  for (const auto& node : graph.nodes) {
    if (const auto follower = node->early_follower.lock()) {
      pending_[first + node->index]->early_follower = pending_[first + follower->index];
    }
  }
  stream.end.last_queued = Step::kNone;
  stream.end.queued = graph.last_launch = copies_of(graph.ends);
}

void Scheduler::record(Event& event, const Stream& stream) {
  require(event.device == stream.device, cudaErrorInvalidResourceHandle);
  require_valid(stream.end.capture);
  event.is_recorded = true;
  event.position = stream.end;
}

void Scheduler::queue_wait(Stream& stream, const Event& event) {
  if (!event.is_recorded) return;
  const auto& capture = event.position.capture;
  if (capture == nullptr) {
    forbid(stream.end.capture, cudaErrorStreamCaptureIsolation);
    merge(stream.end.queued, event.position.queued);
    last_step(stream) = Step::kEventWait;
    return;
  }
  if (capture->origin == nullptr) {
    forbid(stream.end.capture, cudaErrorCapturedEvent);
    throw Refusal{cudaErrorCapturedEvent};
  }
  require_valid(capture);
  if (stream.end.capture != capture) {
    forbid(stream.end.capture, cudaErrorStreamCaptureMerge);
    stream.end.capture = capture;
    capture->streams.push_back(&stream);
  }
  merge(stream.end.captured, event.position.captured);
  last_step(stream) = Step::kEventWait;
}

bool Scheduler::has_happened(const Event& event) {
  return std::ranges::all_of(event.position.queued, has_run);
}

void Scheduler::synchronize(Stream& stream) {
  forbid(stream.end.capture, cudaErrorStreamCaptureUnsupported);
  reach(stream.end.queued);
  stream.end.last_queued = Step::kNone;
}

void Scheduler::synchronize(const Event& event) {
  forbid(event.position.capture, cudaErrorCapturedEvent);
  reach(event.position.queued);
}

void Scheduler::synchronize(int device) {
  Nodes goals;
  for (const auto& node : pending_) {
    if (!has_run(node) && (device < 0 || node->work->device == device)) goals.push_back(node);
  }
  reach(goals);
}

void Scheduler::begin_capture(Stream& stream, cudaStreamCaptureMode mode) {
  require(stream.end.capture == nullptr, cudaErrorIllegalState);
  stream.end.capture =
      std::make_shared<Capture>(Capture{&stream, mode, std::this_thread::get_id(), {&stream}});
  captures_.push_back(stream.end.capture);
}

Graph Scheduler::end_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.end.capture;
  require(capture != nullptr, cudaErrorIllegalState);
  if (capture->origin != &stream) forbid(capture, cudaErrorStreamCaptureUnmatched);
  require(capture->mode == cudaStreamCaptureModeRelaxed || capture->thread == std::this_thread::get_id(),
          cudaErrorStreamCaptureWrongThread);
  Graph graph{std::move(capture->nodes), stream.end.captured};
  for (Stream* member : capture->streams)
    member->end = {.queued = member->end.queued, .last_queued = member->end.last_queued};
  capture->origin = nullptr;
  std::erase(captures_, capture);
  require_valid(capture);
  require(all_lead_to(graph.nodes, graph.ends), cudaErrorStreamCaptureUnjoined);
  return graph;
}

void Scheduler::require_no_capture() const {
  for (const auto& capture : captures_) {
    const bool is_own = capture->thread == std::this_thread::get_id();
    if (capture->mode == cudaStreamCaptureModeGlobal ||
        (capture->mode == cudaStreamCaptureModeThreadLocal && is_own)) {
      forbid(capture, cudaErrorStreamCaptureUnsupported);
    }
  }
}

// Choosing evenly among the nodes that are ready would keep the streams nearly in step, which hides missing
// events. Here each goal runs after nothing but what it depends on, so streams race far ahead of one another.
void Scheduler::reach(Nodes goals) {
  require_no_capture();
  // Work that nobody waits for may stay, or run too: a little of it, or all.
  const uint64_t mood = random_() % 4;
  if (mood == 0) goals.insert(goals.end(), pending_.begin(), pending_.end());
  if (mood == 1 && !pending_.empty()) {
    for (int i = 0; i < 3; ++i) goals.push_back(pending_[random_() % pending_.size()]);
  }
  std::ranges::shuffle(goals, random_);
  for (const auto& goal : goals) run_with_dependencies(goal);
  std::erase_if(pending_, has_run);
}

void Scheduler::run_with_dependencies(const std::shared_ptr<Node>& goal) {
  Nodes path{goal};
  while (!path.empty()) {
    Node& node = *path.back();
    std::erase_if(node.after, has_run);
    if (!node.after.empty()) {
      path.push_back(node.after[random_() % node.after.size()]);
      continue;
    }
    if (node.work != nullptr) run(node);
    node.work = nullptr;
    path.pop_back();
  }
}

}  // namespace tenon::emulation
