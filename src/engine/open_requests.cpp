#include "engine/open_requests.h"

#include <fmt/ranges.h>

#include <set>

namespace tenon {

void OpenRequests::open(RequestId id, Request& request) {
  const auto entry = std::make_shared<Entry>();
  entry->label = request.label.empty() ? fmt::format("#{}", id) : request.label;
  entry->sink = std::exchange(request.sink, [this, id, entry](RequestUpdate&& update) {
    const std::lock_guard lock(entry->mutex);
    return deliver(id, *entry, std::move(update));
  });
  const std::lock_guard lock(mutex_);
  entries_.emplace(id, entry);
}

Flow OpenRequests::deliver(RequestId id, Entry& entry, RequestUpdate&& update) {
  const bool finishes = update.finish.has_value();
  const Flow flow = entry.sink ? entry.sink(std::move(update)) : Flow::kStop;
  if (flow != Flow::kStop && !finishes) return flow;
  entry.sink = nullptr;
  const std::lock_guard lock(mutex_);
  entries_.erase(id);
  return Flow::kStop;
}

std::vector<RequestId> OpenRequests::end_all(FinishReason reason, const std::string& error) {
  std::unique_lock lock(mutex_);
  const auto entries = entries_;
  lock.unlock();
  std::vector<RequestId> ended;
  for (const auto& [id, entry] : entries) {
    const std::unique_lock turn(entry->mutex, std::try_to_lock);
    if (!turn) continue;
    deliver(id, *entry, {.finish = reason, .error = error});
    ended.push_back(id);
  }
  return ended;
}

std::string OpenRequests::labels_of(std::span<const RequestId> ids) const {
  constexpr size_t kMostListed = 32;
  std::set<std::string_view> labels;  // a request's choices share one
  const std::lock_guard lock(mutex_);
  for (const RequestId id : ids) {
    if (const auto found = entries_.find(id); found != entries_.end()) labels.insert(found->second->label);
  }
  if (labels.empty()) return "none";
  const size_t listed = std::min(labels.size(), kMostListed);
  const auto end = std::next(labels.begin(), static_cast<std::ptrdiff_t>(listed));
  return fmt::format("{}{}", fmt::join(labels.begin(), end, ", "),
                     listed < labels.size() ? fmt::format(" and {} more", labels.size() - listed) : "");
}

}  // namespace tenon
