#include "engine/schedule/waiting_line.h"

namespace tenon {

void WaitingLine::add(Sequence& sequence, int work) {
  by_order_.emplace(sequence.order(), Entry{&sequence, work});
  if (sequence.siblings.before == 0)
    by_work_.emplace(std::tuple(sequence.priority, work, sequence.id), &sequence);
}

void WaitingLine::remove(const Sequence& sequence) {
  if (due_ == &sequence) due_ = nullptr;
  if (const auto entry = by_order_.extract(sequence.order()))
    by_work_.erase({sequence.priority, entry.mapped().work, sequence.id});
}

void WaitingLine::count_running(const Sequence& sequence, int change) {
  running_[sequence.request()] += change;
  if (running_of(sequence.request()) == 0) running_.erase(sequence.request());
}

int WaitingLine::running_of(RequestId request) const {
  const auto found = running_.find(request);
  return found != running_.end() ? found->second : 0;
}

template <typename Visit>
void WaitingLine::for_requests(const Visit& visit) const {
  for (auto entry = by_order_.begin(); entry != by_order_.end();) {
    Sequence& sequence = *entry->second.sequence;
    if (sequence.priority != first().priority || !visit(sequence)) return;
    entry = by_order_.upper_bound({sequence.priority, sequence.id + sequence.siblings.after});
  }
}

Sequence& WaitingLine::next() const {
  if (due_ != nullptr && due_->priority == first().priority) return *due_;
  Sequence* best = &first();
  for_requests([&](Sequence& sequence) {
    if (running_of(sequence.request()) < running_of(best->request())) best = &sequence;
    return running_of(best->request()) > 0;
  });
  return *best;
}

void WaitingLine::keep_turn(Sequence& sequence) {
  if (running_of(sequence.request()) == 0) due_ = &sequence;
}

Sequence* WaitingLine::smallest() const {
  if (by_work_.empty()) return nullptr;
  Sequence* sequence = by_work_.begin()->second;
  return sequence->priority == first().priority ? sequence : nullptr;
}

int WaitingLine::requests_left_out(int most) const {
  int count = 0;
  for_requests([&](const Sequence& sequence) {
    count += running_of(sequence.request()) == 0 ? 1 : 0;
    return count < most;
  });
  return count;
}

}  // namespace tenon
