#pragma once

#include <atomic>

#include "frontend/field.h"
#include "frontend/served_models.h"
#include "server/slow_calls.h"

namespace tenon {

// /v1/load_lora_adapter and /v1/unload_lora_adapter. Any thread may use it.
class AdapterRoutes {
 public:
  explicit AdapterRoutes(ServedModels& models) : models_(models) {}
  // Ends the downloads, and waits for every load.
  ~AdapterRoutes() { stopping_ = true; }
  AdapterRoutes(const AdapterRoutes&) = delete;
  AdapterRoutes& operator=(const AdapterRoutes&) = delete;

  // Both throw RequestError.
  Answer load(const Field& body, Waker wake);
  HttpResponse unload(const Field& body);

 private:
  ServedModels& models_;
  std::atomic<bool> stopping_ = false;
  SlowCalls loads_;  // last, since destroying it waits for their threads
};

}  // namespace tenon
