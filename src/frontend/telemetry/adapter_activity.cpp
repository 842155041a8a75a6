#include "frontend/telemetry/adapter_activity.h"

#include <fmt/ranges.h>
#include <set>

namespace tenon {

AdapterActivity::Use::Use(AdapterActivity& activity, std::string adapter) : activity_(activity) {
  const std::scoped_lock lock(activity_.mutex_);
  request_ = activity_.requests_.insert(activity_.requests_.end(), {std::move(adapter)});
}

AdapterActivity::Use::~Use() {
  const std::scoped_lock lock(activity_.mutex_);
  activity_.requests_.erase(request_);
}

void AdapterActivity::Use::start() {
  const std::scoped_lock lock(activity_.mutex_);
  request_->is_running = true;
}

std::string AdapterActivity::names(bool running) const {
  std::set<std::string_view> names;
  const std::scoped_lock lock(mutex_);
  for (const Request& request : requests_) {
    if (request.is_running == running) names.insert(request.adapter);
  }
  return fmt::format("{}", fmt::join(names, ","));
}

}  // namespace tenon
