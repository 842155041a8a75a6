#pragma once

#include <cuda_runtime.h>

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "failure.h"
#include "memory.h"
#include "settings.h"
#include "streams.h"

namespace tenon::emulation {

// Objects behind handles, so that a stale or null handle is refused.
template <typename Object>
class Handles {
 public:
  Object* add(Object object) {
    auto added = std::make_unique<Object>(std::move(object));
    Object* handle = added.get();
    objects_.emplace(handle, std::move(added));
    return handle;
  }

  Object& operator[](const Object* handle) const {
    const auto found = objects_.find(handle);
    require(found != objects_.end(), cudaErrorInvalidResourceHandle);
    return *found->second;
  }

  void remove(const Object* handle) { require(objects_.erase(handle) > 0, cudaErrorInvalidResourceHandle); }

 private:
  std::map<const Object*, std::unique_ptr<Object>> objects_;
};

struct Device {
  std::vector<bool> reaches;                    // by device, itself included
  std::map<const void*, size_t> shared_limits;  // by kernel, where it was set
};

struct Machine {
  Machine();

  Random random{settings().seed};
  Random times{settings().seed};  // apart, so that the order of work does not change them
  Memory memory{static_cast<int>(settings().devices.size())};
  Scheduler scheduler{random};
  std::vector<Device> devices;
  Handles<Stream> streams;
  Handles<Event> events;
  Handles<Graph> graphs;
  Handles<Graph> ready_graphs;
  uint64_t kernels_run = 0;
  bool has_faulted = false;
};

// The calling thread's.
int current_device();

// Runs one call of the API, alone, and gives the error that it was refused with.
cudaError_t call(const std::function<void(Machine&)>& body);

}  // namespace tenon::emulation
