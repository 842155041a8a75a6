#include "frontend/served_models.h"

#include <algorithm>
#include <utility>
#include "base/log.h"
#include "engine/engine.h"
#include "hub/adapters.h"
#include "hub/names.h"

namespace tenon {

ServedModels::ServedModels(Engine& engine, std::vector<std::string> names, const AdapterOptions& options)
    : engine_(engine), download_dir_(options.download_dir), hf_token_(options.hf_token) {
  const PlanReport& plan = engine.plan();
  if (plan.lora && options.dtype.value_or(plan.dtype) != plan.dtype) {
    throw UsageError("--lora-dtype is {}, but adapters are stored in the model's type, {}; leave it out",
                     name_of(*options.dtype), name_of(plan.dtype));
  }
  Entry entry;
  base_name_ = options.as_model ? options.as_model->base_model_name : names.front();
  if (const auto& module = options.as_model)
    entry = {{"", engine.load_adapter(module->folder)}, module->path, base_name_};
  for (std::string& name : names) own_.emplace_back(entry).model.name = std::move(name);
  if (find_own(base_name_) == nullptr) own_.push_back({.model = {.name = base_name_}});
  for (const LoraModule& module : options.modules) {
    try {
      check_name(module.name, /*replace=*/false);
      add(module, /*replace=*/false);
    } catch (const RequestError& error) {
      throw ModelError("--lora-modules {}: {}", module.name, error.what());
    }
  }
}

const ServedModels::Entry* ServedModels::find_own(std::string_view name) const {
  const auto found = std::ranges::find_if(own_, [&](const Entry& entry) { return entry.model.name == name; });
  return found != own_.end() ? &*found : nullptr;
}

ServedModel ServedModels::find(std::string_view name) const {
  const ServedModel& first = own_.front().model;
  if (name.empty()) return first;
  // Replies use the first of the names that mean the same.
  if (const Entry* own = find_own(name)) return own->model.adapter == first.adapter ? first : own->model;
  const std::scoped_lock lock(mutex_);
  if (const auto found = adapters_.find(name); found != adapters_.end()) return found->second.model;
  throw NotFound("model", "The model `{:.200}` does not exist. This server has `{}`{}", name, first.name,
                 adapters_.empty() ? "" : ", and the adapters that /v1/models lists");
}

std::vector<ServedModels::Entry> ServedModels::list() const {
  std::vector<Entry> entries = own_;
  const std::scoped_lock lock(mutex_);
  for (const auto& [name, entry] : adapters_) entries.push_back(entry);
  return entries;
}

void ServedModels::check_name(const std::string& name, bool replace) const {
  if (!engine_.plan().lora) {
    throw RequestError(
        "lora_name",
        "There is no room for adapters: start with --enable-lora, or in Python with enable_lora=True");
  }
  if (find_own(name) != nullptr)
    throw RequestError("lora_name", "`{}` is the name of the model itself", name);
  const std::scoped_lock lock(mutex_);
  check_free(name, replace);
}

void ServedModels::check_free(const std::string& name, bool replace) const {
  if (replace || !adapters_.contains(name)) return;
  throw RequestError("lora_name", "The adapter `{}` has already been loaded. Set load_inplace to replace it",
                     name);
}

void ServedModels::load(LoraModule module, bool replace, const std::function<void()>& on_transfer) {
  check_name(module.name, replace);
  try {
    module.folder = find_adapter(
        module.path, {.download_dir = download_dir_, .token = hf_token_, .on_transfer = on_transfer});
  } catch (const ModelError& error) {
    throw NotFound("lora_path", "{}", error.what());
  }
  add(module, replace);
}

void ServedModels::add(const LoraModule& module, bool replace) {
  const Entry* named = find_own(module.base_model_name);
  const bool names_base = named != nullptr && !named->model.adapter;
  Entry entry{{.name = module.name}, module.path, names_base ? module.base_model_name : base_name_};
  try {
    entry.model.adapter = engine_.load_adapter(module.folder);
  } catch (const Error& error) {
    throw RequestError("lora_path", "{}", error.what());
  }
  {
    const std::scoped_lock lock(mutex_);
    check_free(module.name, replace);
    std::swap(adapters_[module.name], entry);  // What it replaces is freed outside the lock.
  }
  log::info("Loaded the adapter {} from {}", hub::one_line(module.name), hub::one_line(module.path));
}

void ServedModels::unload(const std::string& name) {
  if (find_own(name) != nullptr)
    throw RequestError("lora_name", "`{}` is the model itself, and cannot be unloaded", name);
  std::unique_lock lock(mutex_);
  const auto removed = adapters_.extract(name);
  lock.unlock();
  if (!removed) throw NotFound("lora_name", "The adapter `{}` cannot be found", name);
  log::info("Unloaded the adapter {}", hub::one_line(name));
}

}  // namespace tenon
