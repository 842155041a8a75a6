#pragma once

#include <filesystem>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include "base/digest.h"
#include "checkpoint/adapter_file.h"

namespace tenon {

class Adapter;

// The adapters whose weights the host keeps, the most recently used last.
struct AdapterCache {
  explicit AdapterCache(int most) : capacity(most) {}

  const int capacity;
  // These bound the memory outside the cache. A load takes the second only to hand its weights in.
  std::mutex loading;
  std::mutex mutex;
  std::list<std::weak_ptr<const Adapter>> kept;
};

// A LoRA adapter that has been checked against one engine's model.
class Adapter : public std::enable_shared_from_this<Adapter> {
 public:
  // Throws ModelError or UsageError.
  static std::shared_ptr<const Adapter> load(const std::filesystem::path& folder, const AdapterBase& base,
                                             std::shared_ptr<AdapterCache> cache);

  // Of what it computes, whatever its files are called.
  const Digest& digest() const { return digest_; }
  bool is_kept_in(const AdapterCache& cache) const { return cache_.get() == &cache; }

  // Reads the weights again if the cache has dropped them. Throws Error if its file has changed meanwhile.
  void with_weights(const std::function<void(const AdapterWeights&)>& use) const;

 private:
  Adapter(AdapterFile file, std::shared_ptr<AdapterCache> cache)
      : file_(std::move(file)), cache_(std::move(cache)) {}

  // Under the cache's mutex. Takes it off the list, and drops others' weights until there is room at the end.
  void make_room() const;

  AdapterFile file_;
  std::shared_ptr<AdapterCache> cache_;
  Digest digest_{};
  mutable std::optional<AdapterWeights> weights_;  // under the cache's mutex
};

}  // namespace tenon
