#include "frontend/host_pool.h"

#include <malloc.h>

#include <algorithm>

#include "base/bytes.h"
#include "base/error.h"

namespace tenon {
namespace {

// What one thread's arena has freed is of no use to another's, so it has to go back to the system before the
// pool lends it again. This much may be outstanding, which the plan's fixed allowance covers.
constexpr uint64_t kBytesBetweenTrims = 32 * kMiB;

void trim_allocator() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace

void keep_allocator_lean() {
#ifdef __GLIBC__
  constexpr int kThreshold = 512 << 10;
  mallopt(M_MMAP_THRESHOLD, kThreshold);
  mallopt(M_TRIM_THRESHOLD, kThreshold);
#endif
  trim_allocator();
}

HostPool::Usage HostPool::usage() const {
  const std::scoped_lock lock(mutex_);
  return {.used = input_ + footprint(work_), .total = total_, .waiting = queue_.size()};
}

uint64_t HostPool::footprint(Charge charge) const {
  return charge.firm + std::min(charge.open, open_capacity());
}

bool HostPool::try_replace(Charge& held, Charge wanted) {
  const Charge after{work_.firm - held.firm + wanted.firm, work_.open - held.open + wanted.open};
  if (footprint(after) > work_capacity()) return false;
  work_ = after;
  held = wanted;
  return true;
}

// The first in the queue must fit once all that came before it have ended. If it wants nearly everything, a
// few small leases pass all the same.
bool HostPool::may_pass(const WorkLease& lease, Charge wanted) {
  constexpr int kSmallPasses = 64;
  if (queue_.empty() || queue_.begin()->first >= lease.ticket_) return true;
  WorkLease& first = *queue_.begin()->second;
  Charge later{first.wanted_.firm + wanted.firm, first.wanted_.open + wanted.open};
  for (auto kept = kept_.upper_bound(first.ticket_); kept != kept_.end(); ++kept) {
    if (kept->second != &lease)
      later = {later.firm + kept->second->held_.firm, later.open + kept->second->held_.open};
  }
  return footprint(later) <= work_capacity() ||
         (footprint(wanted) <= work_capacity() / kSmallPasses && first.passed_++ < kSmallPasses);
}

uint64_t HostPool::room_to_draw(const WorkLease& lease) const {
  const WorkLease& first = *drawers_.front();
  const uint64_t half = open_capacity() / 2;
  const uint64_t taken = drawn_ + (&first == &lease ? 0 : half - std::min(half, first.drawn_));
  return open_capacity() - std::min(taken, open_capacity());
}

// A reply that has paused is computed again, which is worth it only if it has room to double.
void HostPool::wake_drawers() {
  uint64_t promised = 0;
  for (WorkLease* lease : drawers_) {
    if (lease->refused_ == 0) continue;
    promised += std::max(lease->refused_, std::min(lease->drawn_, lease->held_.open - lease->drawn_));
    if (lease != drawers_.front() && promised > room_to_draw(*lease)) return;
    lease->refused_ = 0;
    lease->wake_();
  }
}

void HostPool::admit_waiting() {
  for (auto next = queue_.begin(); next != queue_.end();) {
    WorkLease& lease = *next->second;
    const bool fits =
        footprint({work_.firm + lease.wanted_.firm, work_.open + lease.wanted_.open}) <= work_capacity();
    if (!fits || !may_pass(lease, lease.wanted_) || !try_replace(lease.held_, lease.wanted_)) {
      ++next;
      continue;
    }
    next = queue_.erase(next);
    kept_.emplace(lease.ticket_, &lease);
    lease.wake_();
  }
}

void HostPool::note_freed(uint64_t bytes) {
  if (freed_since_trim_.fetch_add(bytes) + bytes < kBytesBetweenTrims) return;
  freed_since_trim_ = 0;
  trim_allocator();
}

bool InputLease::resize(uint64_t bytes) {
  if (bytes == held_) return true;
  if (bytes < held_) pool_.note_freed(held_ - bytes);
  const std::scoped_lock lock(pool_.mutex_);
  const uint64_t others = pool_.input_ - held_;
  if (bytes > pool_.input_capacity() - others) return false;
  pool_.input_ = others + bytes;
  held_ = bytes;
  return true;
}

bool InputLease::fits(uint64_t bytes) const {
  const std::scoped_lock lock(pool_.mutex_);
  const uint64_t others = pool_.input_ - held_;
  return others == 0 || bytes <= pool_.input_capacity() - others;
}

WorkLease::~WorkLease() {
  {
    const std::scoped_lock lock(pool_.mutex_);
    pool_.queue_.erase(ticket_);
  }
  release();
}

void WorkLease::release() {
  pool_.note_freed(held_.firm + drawn_);
  const std::scoped_lock lock(pool_.mutex_);
  give_back();
  pool_.admit_waiting();
}

void WorkLease::give_back() {
  pool_.try_replace(held_, {});
  pool_.kept_.erase(ticket_);
  added_ = 0;
  const uint64_t drawn = std::exchange(drawn_, 0);
  pool_.drawn_ -= drawn;
  if (pool_.drawers_.remove(this) > 0 || drawn > 0) pool_.wake_drawers();
}

void WorkLease::want(Charge charge, std::string_view field) {
  const uint64_t bytes = pool_.footprint(charge);
  if (bytes > pool_.work_capacity()) {
    throw RequestError(
        std::string(field),
        "The request could take {} of host memory, and one request may have {}. Ask for less, or "
        "start the server with a larger --host-pool-bytes",
        format_bytes(bytes), format_bytes(pool_.work_capacity()));
  }
  // An open claim waits as one, since it may add nothing to those that others hold; unless that could never
  // fit.
  const Charge both{std::max(wanted_.firm, charge.firm), std::max(wanted_.open, charge.open)};
  wanted_ = pool_.footprint(both) <= pool_.work_capacity()
                ? both
                : Charge{std::max(pool_.footprint(wanted_), bytes)};
}

void WorkLease::add(uint64_t bytes, std::string_view field) {
  borrow(bytes, field);
  added_ += bytes;
}

void WorkLease::borrow(uint64_t bytes, std::string_view field) {
  const uint64_t needed = added_ + bytes;
  if (needed <= held_.firm) return;
  want({needed}, field);
  const std::scoped_lock lock(pool_.mutex_);
  if (!pool_.try_replace(held_, {.firm = needed})) throw PoolIsBusy();
}

void WorkLease::keep(Charge charge, std::string_view field) {
  want(charge, field);
  if (held_.firm > charge.firm) pool_.note_freed(held_.firm - charge.firm);
  const std::scoped_lock lock(pool_.mutex_);
  const bool was_granted = has_waited_ && pool_.footprint(charge) <= pool_.footprint(held_);
  if (!(was_granted || pool_.may_pass(*this, charge)) || !pool_.try_replace(held_, charge))
    throw PoolIsBusy();
  pool_.kept_.emplace(ticket_, this);
  pool_.admit_waiting();
}

void WorkLease::wait(std::function<void()> wake) {
  pool_.note_freed(held_.firm);
  const std::scoped_lock lock(pool_.mutex_);
  give_back();
  has_waited_ = true;
  wake_ = std::move(wake);
  pool_.queue_.emplace(ticket_, this);
  pool_.admit_waiting();
}

bool WorkLease::waiting() const {
  const std::scoped_lock lock(pool_.mutex_);
  return pool_.queue_.contains(ticket_);
}

WorkLease::Draw WorkLease::draw(uint64_t bytes, const std::function<void()>& wake) {
  const std::scoped_lock lock(pool_.mutex_);
  if (std::ranges::count(pool_.drawers_, this) == 0) pool_.drawers_.push_back(this);
  bytes = std::min(bytes, held_.open - drawn_);
  if (bytes > pool_.room_to_draw(*this)) {
    uint64_t of_unfinished = 0;
    for (const WorkLease* lease : pool_.drawers_) of_unfinished += lease->drawn_;
    if (pool_.drawers_.front() == this && of_unfinished == pool_.drawn_) return Draw::kNever;
    refused_ = bytes;
    wake_ = wake;
    return Draw::kLater;
  }
  // Another of its sequences may have paused.
  if (std::exchange(refused_, 0) > 0) wake();
  pool_.drawn_ += bytes;
  drawn_ += bytes;
  return Draw::kDone;
}

bool WorkLease::waits_to_draw() const {
  const std::scoped_lock lock(pool_.mutex_);
  return refused_ > 0;
}

void WorkLease::end_drawing() {
  const std::scoped_lock lock(pool_.mutex_);
  if (pool_.drawers_.remove(this) > 0) pool_.wake_drawers();
}

}  // namespace tenon
