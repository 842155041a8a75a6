#pragma once

#include <atomic>
#include <future>
#include <list>
#include <mutex>
#include "frontend/field.h"
#include "frontend/served_models.h"
#include "server/http.h"

namespace tenon {

// /v1/load_lora_adapter and /v1/unload_lora_adapter. Any thread may use it.
class AdapterRoutes {
 public:
  explicit AdapterRoutes(ServedModels& models) : models_(models) {}
  // Ends the downloads, and waits for every load.
  ~AdapterRoutes() { stopping_ = true; }
  AdapterRoutes(const AdapterRoutes&) = delete;
  AdapterRoutes& operator=(const AdapterRoutes&) = delete;

  // Both throw RequestError. A load has a thread of its own, and goes on if its client leaves.
  Answer load(const Field& body, Waker wake);
  HttpResponse unload(const Field& body);

 private:
  HttpResponse run_load(const LoraModule& module, bool replace);

  ServedModels& models_;
  std::atomic<bool> stopping_ = false;
  std::mutex mutex_;
  std::list<std::future<void>> loads_;  // last, since destroying one waits for its thread
};

}  // namespace tenon
