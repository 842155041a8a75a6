#include "engine/mask_queue.h"

#include "base/machine.h"

namespace tenon {

void MaskQueue::push(const std::shared_ptr<Job>& job) {
  if (threads_.empty()) {
    threads_.emplace_back([this](const std::stop_token& stop) {
      yield_to_other_threads();
      work(slow_, stop);
    });
    for (int i = 0; i < quick_threads_; ++i)
      threads_.emplace_back([this](const std::stop_token& stop) { work(quick_, stop); });
  }
  job->is_busy = true;
  const std::scoped_lock lock(mutex_);
  quick_.jobs.push_back(job);
  quick_.has_jobs.notify_one();
}

std::vector<RequestId> MaskQueue::take_finished() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(finished_, {});
}

void MaskQueue::work(Lane& lane, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (lane.has_jobs.wait(lock, stop, [&] { return !lane.jobs.empty(); }) && !stop.stop_requested()) {
    std::shared_ptr<Job> job = lane.jobs.front().lock();
    lane.jobs.pop_front();
    if (!job) continue;
    // Judged only now, since another sequence of its request may just have shown it.
    if (&lane == &quick_ && job->mask->is_slow()) {
      slow_.jobs.push_back(job);
      slow_.has_jobs.notify_one();
      continue;
    }
    lock.unlock();
    job->mask->prepare();
    job->is_busy = false;
    const RequestId id = std::exchange(job, nullptr)->id;
    lock.lock();
    finished_.push_back(id);
    if (finished_.size() == 1) wake_();
  }
}

}  // namespace tenon
