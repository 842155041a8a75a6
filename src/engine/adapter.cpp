#include "engine/adapter.h"

#include <span>
#include "base/error.h"

namespace tenon {

namespace {

std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

std::shared_ptr<const Adapter> Adapter::load(const std::filesystem::path& folder, const AdapterBase& base,
                                             std::shared_ptr<AdapterCache> cache) {
  try {
    const std::shared_ptr<Adapter> adapter(new Adapter(AdapterFile(folder, base), std::move(cache)));
    const std::scoped_lock loading(adapter->cache_->loading);
    AdapterWeights weights = adapter->file_.read();
    for (const auto& [name, factors] : weights.layers)
      adapter->digest_ =
          digest_of({bytes_of(adapter->digest_), name, text_of(factors.down), text_of(factors.up)});
    const std::scoped_lock lock(adapter->cache_->mutex);
    adapter->make_room();
    adapter->weights_ = std::move(weights);
    adapter->cache_->kept.push_back(adapter);
    return adapter;
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    throw ModelError("{}", error.what());
  }
}

void Adapter::make_room() const {
  std::list<std::weak_ptr<const Adapter>>& kept = cache_->kept;
  kept.remove_if([this](const std::weak_ptr<const Adapter>& other) {
    return other.expired() || other.lock().get() == this;
  });
  for (; std::ssize(kept) >= cache_->capacity; kept.pop_front()) {
    if (const std::shared_ptr<const Adapter> oldest = kept.front().lock()) oldest->weights_.reset();
  }
}

void Adapter::with_weights(const std::function<void(const AdapterWeights&)>& use) const {
  const std::scoped_lock lock(cache_->mutex);
  make_room();
  if (!weights_) weights_ = file_.read();
  cache_->kept.push_back(weak_from_this());
  use(*weights_);
}

}  // namespace tenon
