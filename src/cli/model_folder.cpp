#include "cli/model_folder.h"

#include "hub/cache.h"
#include "hub/model_files.h"
#include "hub/names.h"
#include "hub/settings.h"

namespace tenon::cli {
namespace {

std::optional<std::filesystem::path> cached_snapshot(const std::string& model, ModelParts parts,
                                                     const HubOptions& options) {
  std::error_code ignored;
  if (std::filesystem::exists(model, ignored) || !hub::is_repository_name(model) ||
      !hub::is_contained_path(options.revision)) {
    return std::nullopt;
  }
  const hub::ModelCache cache(hub::read_settings(options.download_dir), model);
  const std::optional<std::string> commit = cache.commit_of(options.revision);
  if (!commit || hub::missing_essential(cache.snapshot(*commit), parts)) return std::nullopt;
  return cache.snapshot(*commit);
}

}  // namespace

bool is_on_disk(const std::string& model, ModelParts parts, const HubOptions& options) {
  std::error_code ignored;
  return std::filesystem::is_directory(model, ignored) || cached_snapshot(model, parts, options);
}

std::filesystem::path find_configuration(const std::string& model, const HubOptions& options) {
  // Asking the hub could move the cache's revision to a newer commit, whose weights are not there.
  if (const auto whole = cached_snapshot(model, {.tokenizer = false}, options)) return *whole;
  return find_model(model, {.tokenizer = false, .weights = false}, options);
}

}  // namespace tenon::cli
