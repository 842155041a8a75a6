#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>
#include "base/error.h"
#include "flags/options.h"
#include "frontend/served_model.h"

namespace tenon {

class Engine;

// No model or adapter has the name, or an adapter's files cannot be found.
class NotFound : public RequestError {
 public:
  using RequestError::RequestError;
};

// The names that requests may use: the model's own, and its LoRA adapters'. Any thread may use it.
class ServedModels {
 public:
  struct Entry {
    ServedModel model;
    std::string path;    // of the adapter, as it was given
    std::string parent;  // empty without an adapter
  };

  // Loads the adapters of `options`. `names` are the model's. Throws ModelError or UsageError.
  ServedModels(Engine& engine, std::vector<std::string> names, const AdapterOptions& options);

  // An empty name stands for the first. Throws NotFound.
  ServedModel find(std::string_view name) const;
  // The model's names, and then the adapters' in alphabetical order.
  std::vector<Entry> list() const;

  // Throws the RequestError that load() would for this name, which spares a download.
  void check_name(const std::string& name, bool replace) const;
  // Finds or downloads the adapter, and reads it, on the caller's thread. `on_transfer` is the hub's. Throws
  // RequestError, and then nothing has changed.
  void load(LoraModule module, bool replace, const std::function<void()>& on_transfer = {});
  // Throws RequestError.
  void unload(const std::string& name);

 private:
  // Null if the name is not one of the model's.
  const Entry* find_own(std::string_view name) const;
  void add(const LoraModule& module, bool replace);
  void check_free(const std::string& name, bool replace) const;

  Engine& engine_;
  const std::filesystem::path download_dir_;
  const std::string hf_token_;
  std::vector<Entry> own_;
  std::string base_name_;  // of the model without an adapter

  mutable std::mutex mutex_;
  std::map<std::string, Entry, std::less<>> adapters_;
};

}  // namespace tenon
