#include "hub/hub.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "base/weight_files.h"
#include "hub/model_files.h"
#include "hub/names.h"
#include "hub/sentence_files.h"
#include "hub/snapshot.h"

namespace tenon {
namespace hub {
namespace {

namespace fs = std::filesystem;

// A file without which the snapshot cannot be served, or would pool in the wrong way.
std::optional<std::string> missing_file(const ModelCache& cache, const std::string& commit,
                                        ModelParts parts) {
  const fs::path folder = cache.snapshot(commit);
  const Listing listing = parts.config ? cache.listing(commit).value_or(Listing{}) : Listing{};
  for (const char* name : kSentenceFiles) {
    if (listing.contains(name) && !is_file(folder / name)) return name;
  }
  return missing_essential(folder, parts);
}

// The snapshot that `revision` last meant, if it can be served.
std::optional<std::string> servable_commit(const ModelCache& cache, const std::string& revision,
                                           ModelParts parts) {
  std::optional<std::string> commit = cache.commit_of(revision);
  if (commit && missing_file(cache, *commit, parts)) commit.reset();
  return commit;
}

// Without its chat template or generation_config.json a model runs, but answers differently.
fs::path use_as_it_is(const Repository& repository, const std::string& commit, ModelParts parts) {
  fs::path folder = repository.cache.snapshot(commit);
  const Listing listing = repository.cache.listing(commit).value_or(Listing{});
  for (const std::string& name : wanted_text_files(listing, parts)) {
    if (!is_file(folder / name)) {
      log::warning("The cached copy of {} lacks {}, so it is used without", repository.name, name);
    }
  }
  return folder;
}

fs::path find_offline(const Repository& repository, const std::string& revision, ModelParts parts) {
  const std::optional<std::string> commit = repository.cache.commit_of(revision);
  const std::optional<std::string> missing =
      commit ? missing_file(repository.cache, *commit, parts) : "revision " + revision;
  if (missing) {
    throw ModelError(
        "{} is not a folder, and the cache in {} lacks {} of it; unset HF_HUB_OFFLINE and "
        "TRANSFORMERS_OFFLINE to download it",
        repository.name, repository.settings.cache.string(), *missing);
  }
  return use_as_it_is(repository, *commit, parts);
}

std::string current_commit(const Repository& repository, ModelParts parts, const HubOptions& options) {
  const std::string& revision = options.revision;
  if (is_hash(revision)) return revision;
  const auto timeout = repository.settings.query_timeout;
  if (servable_commit(repository.cache, revision, parts)) {
    return repository.remote.commit_of(revision, std::min(timeout, options.update_check));
  }
  if (options.only_attempt)
    return repository.remote.commit_of(revision, std::min(timeout, *options.only_attempt));
  std::string commit;
  with_retries(repository.settings, [&] { commit = repository.remote.commit_of(revision, timeout); });
  return commit;
}

fs::path find_online(const Repository& repository, ModelParts parts, const HubOptions& options) {
  try {
    const std::string commit = current_commit(repository, parts, options);
    complete_snapshot(repository, commit, parts);
    // Only now, so that an update that is cut short leaves the revision at a commit that works.
    // Nor may a fetch of a few files take it from a commit that has the weights to one that has not.
    const ModelParts weights{.config = false, .tokenizer = false, .adapter = parts.adapter};
    if (!servable_commit(repository.cache, options.revision, weights) ||
        !missing_essential(repository.cache.snapshot(commit), weights)) {
      repository.cache.note_commit(options.revision, commit);
    }
    return repository.cache.snapshot(commit);
  } catch (const ModelError& error) {
    const std::optional<std::string> commit = servable_commit(repository.cache, options.revision, parts);
    if (!commit) throw;
    log::warning("Using the cached commit {:.8}: {}", *commit, error.what());
    return use_as_it_is(repository, *commit, parts);
  }
}

bool is_cached_adapter(const ModelCache& cache, const std::string& revision) {
  const std::optional<std::string> commit = cache.commit_of(revision);
  if (!commit || !is_file(cache.snapshot(*commit) / kAdapterConfigFile)) return false;
  const std::optional<Listing> listing = cache.listing(*commit);
  return is_only_adapter(listing ? names_in(*listing) : files_in(cache.snapshot(*commit)));
}

fs::path find_by_name(const std::string& name, ModelParts parts, const HubOptions& options) {
  if (!is_contained_path(options.revision)) {
    throw UsageError("the revision '{}' is not the name of a branch, tag or commit",
                     one_line(options.revision));
  }
  Settings settings = read_settings(options.download_dir);
  settings.on_transfer = options.on_transfer;
  settings.ignore_patterns = options.ignore_patterns;
  if (!options.token.empty()) settings.token = options.token;
  std::erase_if(settings.token, [](unsigned char c) { return c <= ' '; });
  const ModelCache cache(settings, name);
  if (parts.config && is_cached_adapter(cache, options.revision)) throw IsAdapter(name);
  RemoteModel remote(settings, name);
  const Repository repository{name, settings, cache, remote};
  return settings.offline ? find_offline(repository, options.revision, parts)
                          : find_online(repository, parts, options);
}

fs::path find(const std::string& model, ModelParts parts, const HubOptions& options) {
  if (options.names_only) {
    if (is_repository_name(model)) return find_by_name(model, parts, options);
    throw ModelError("'{}' is not a Hugging Face name, and a downloaded model may not name a folder",
                     one_line(model));
  }
  std::error_code failure;
  const fs::file_status status = fs::status(model, failure);
  if (fs::is_directory(status)) {
    if (parts.config) refuse_gguf(model, files_in(model));
    if (parts.config && is_only_adapter(files_in(model))) throw IsAdapter(model);
    if (parts.adapter && !is_file(fs::path(model) / kAdapterConfigFile)) {
      throw ModelError("the folder {} has no {}: Tenon needs an adapter as peft saves it", model,
                       kAdapterConfigFile);
    }
    if (parts.config && !fs::exists(fs::path(model) / kConfigFile)) {
      throw ModelError("the folder {} has no {}: Tenon needs a model as transformers saves it", model,
                       kConfigFile);
    }
    return model;
  }
  // llama.cpp and vLLM name one file of a repository as owner/model-GGUF:Q4_K_M.
  const size_t colon = model.find(':');
  const bool names_quantization = colon != std::string::npos && is_repository_name(model.substr(0, colon)) &&
                                  lower_case(model).find("gguf") < colon;
  if (fs::exists(status) || !is_repository_name(model))
    refuse_gguf(model, {names_quantization ? model + ".gguf" : model});
  if (fs::exists(status)) {
    throw ModelError("{} is a file; give the folder that holds the model's {}", model,
                     parts.adapter ? kAdapterConfigFile : kConfigFile);
  }
  if (is_repository_name(model)) return find_by_name(model, parts, options);
  if (status.type() != fs::file_type::not_found) {
    throw ModelError("cannot read {}: {}", one_line(model), failure.message());
  }
  throw ModelError("the folder '{}' does not exist, and that is not a Hugging Face name (owner/model) either",
                   one_line(model));
}

std::optional<fs::path> cached_snapshot(const std::string& model, ModelParts parts,
                                        const HubOptions& options) {
  std::error_code ignored;
  if ((!options.names_only && fs::exists(model, ignored)) || !is_repository_name(model) ||
      !is_contained_path(options.revision)) {
    return std::nullopt;
  }
  const ModelCache cache(read_settings(options.download_dir), model);
  const std::optional<std::string> commit = servable_commit(cache, options.revision, parts);
  if (!commit) return std::nullopt;
  return cache.snapshot(*commit);
}

}  // namespace
}  // namespace hub

std::filesystem::path find_model(const std::string& model, ModelParts parts, const HubOptions& options) {
  try {
    return hub::find(model, parts, options);
  } catch (const std::filesystem::filesystem_error& error) {
    throw ModelError("cannot use {}: {}", error.path1().string(), error.code().message());
  }
}

bool is_on_disk(const std::string& model, ModelParts parts, const HubOptions& options) {
  std::error_code ignored;
  return (!options.names_only && std::filesystem::is_directory(model, ignored)) ||
         hub::cached_snapshot(model, parts, options);
}

bool is_downloaded(const std::string& model, const std::filesystem::path& folder) {
  std::error_code ignored;
  // models--OWNER--NAME/snapshots/COMMIT
  const std::filesystem::path parent = std::filesystem::canonical(folder, ignored).parent_path();
  return !std::filesystem::is_directory(model, ignored) ||
         (parent.filename() == "snapshots" &&
          parent.parent_path().filename().string().starts_with("models--"));
}

bool may_lack_modules(const std::string& model, const std::filesystem::path& folder,
                      const HubOptions& options) {
  if (folder == model || hub::is_file(folder / hub::kModulesFile)) return false;
  const hub::ModelCache cache(hub::read_settings(options.download_dir), model);
  return !cache.known_absent(folder.filename(), hub::kModulesFile) && !cache.listing(folder.filename());
}

std::filesystem::path find_configuration(const std::string& model, const HubOptions& options) {
  // Asking the hub could move the cache's revision to a newer commit, whose weights are not there.
  if (const auto whole = hub::cached_snapshot(model, {.tokenizer = false}, options)) return *whole;
  return find_model(model, {.tokenizer = false, .weights = false}, options);
}

}  // namespace tenon
