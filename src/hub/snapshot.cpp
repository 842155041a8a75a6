#include "hub/snapshot.h"

#include <algorithm>
#include <utility>
#include <vector>

#include <fnmatch.h>
#include "base/log.h"
#include "base/weight_files.h"
#include "hub/disk.h"
#include "hub/model_files.h"
#include "hub/names.h"
#include "hub/partial_blob.h"
#include "hub/progress.h"
#include "hub/sentence_files.h"

namespace tenon::hub {
namespace {

namespace fs = std::filesystem;

uint64_t size_or_zero(const fs::path& path) {
  std::error_code failure;
  const uint64_t size = fs::file_size(path, failure);
  return failure ? 0 : size;
}

fs::path partial_name(const fs::path& blob) { return blob.string() + ".incomplete"; }

// People edit a cached config.json on purpose, so only weights must still have their size.
bool is_intact(const fs::path& path, const std::string& name, const RemoteFile& file) {
  return is_file(path) && (!name.ends_with(".safetensors") || size_or_zero(path) == file.size);
}

class SnapshotDownload {
 public:
  SnapshotDownload(const Repository& repository, const std::string& commit, Listing listing)
      : repository_(repository),
        cache_(repository.cache),
        commit_(commit),
        folder_(cache_.snapshot(commit)),
        listing_(std::move(listing)) {}

  void run(ModelParts parts) {
    require_essentials(parts);
    std::vector<std::string> names = wanted_text_files(listing_, parts);
    std::ranges::copy(files_of_modules(parts), std::back_inserter(names));
    // Weights come last, so that a snapshot that has them has everything.
    if (parts.weights && parts.adapter) names.emplace_back(kAdapterWeightsFile);
    if (parts.weights && !parts.adapter) std::ranges::copy(weight_files(), std::back_inserter(names));
    std::erase_if(names, [&](const std::string& name) { return is_present(name); });
    for (const std::string& name : names) check_not_ignored(name);
    announce(names);
    for (const std::string& name : names) fetch(name);
    note_absences(parts);
  }

 private:
  bool is_present(const std::string& name) const {
    return is_intact(folder_ / name, name, listing_.at(name));
  }

  void check_not_ignored(const std::string& name) const {
    for (const std::string& pattern : repository_.settings.ignore_patterns) {
      if (!name.ends_with(".safetensors") || ::fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
      throw UsageError(
          "{} needs {}, which --ignore-patterns {} rules out; Tenon reads weights in no other form",
          repository_.name, name, one_line(pattern));
    }
  }

  void require_essentials(ModelParts parts) const {
    const std::string& model = repository_.name;
    if (parts.adapter) {
      for (const char* name : {kAdapterConfigFile, kAdapterWeightsFile}) {
        if (!listing_.contains(name))
          throw ModelError("{} has no {}, and Tenon reads adapters in no other form", model, name);
      }
      return;
    }
    if (parts.config || parts.weights) refuse_gguf(model, names_in(listing_));
    if (parts.config && is_only_adapter(names_in(listing_))) throw IsAdapter(model);
    if (parts.config && !listing_.contains(kConfigFile)) {
      throw ModelError("{} has no {}: Tenon needs a model as transformers saves it", model, kConfigFile);
    }
    if (parts.weights && !main_weights()) {
      throw ModelError("{} has no safetensors weights ({} or {}), and Tenon reads no other format", model,
                       kWeightsFile, kWeightsIndexFile);
    }
    if (parts.tokenizer && !listing_.contains(kTokenizerFile) && !listing_.contains(kTiktokenFile) &&
        !listing_.contains(kWordListFile)) {
      throw ModelError(
          "{} has no {}; serve it with --tokenizer naming a model that has one, or with "
          "--skip-tokenizer-init",
          model, kTokenizerFile);
    }
  }

  std::optional<std::string> main_weights() const { return main_weights_file(names_in(listing_)); }

  std::vector<std::string> files_of_modules(ModelParts parts) {
    if (!(parts.config || parts.adapter) || !listing_.contains(kModulesFile)) return {};
    if (!is_present(kModulesFile)) fetch(kModulesFile);
    std::vector<std::string> names = module_files(folder_, parts);
    for (const std::string& name : names) {
      if (listing_.contains(name)) continue;
      throw ModelError("{} has no {}, which its {} needs{}", repository_.name, name, kModulesFile,
                       name.ends_with(kWeightsFile) ? ", and Tenon reads no other format" : "");
    }
    return names;
  }

  std::vector<std::string> weight_files() {
    const std::string weights = main_weights().value_or(kWeightsFile);
    if (!weights.ends_with(".json")) return {weights};
    if (!is_present(weights)) fetch(weights);
    std::vector<std::string> shards = shard_names(folder_ / weights);
    for (const std::string& shard : shards) {
      if (!listing_.contains(shard)) {
        throw ModelError("{} has no {}, though its {} names it", repository_.name, shard, weights);
      }
    }
    return shards;
  }

  void announce(const std::vector<std::string>& names) const {
    uint64_t bytes = 0;
    for (const std::string& name : names) {
      const RemoteFile& file = listing_.at(name);
      const fs::path blob = cache_.blobs() / file.id();
      if (is_intact(blob, name, file)) continue;
      const uint64_t left = file.size - std::min(file.size, size_or_zero(partial_name(blob)));
      bytes += std::min(left, UINT64_MAX - bytes);
    }
    if (bytes == 0) return;
    require_space(cache_.blobs(), bytes);
    if (repository_.settings.progress) {
      log::info("Downloading {} of {} into {}", format_size(bytes), repository_.name,
                repository_.settings.cache.string());
    }
  }

  void fetch(const std::string& name) {
    const RemoteFile& file = listing_.at(name);
    const FileLock lock(cache_.lock(file), name);
    if (is_present(name)) return;
    fs::remove(folder_ / name);  // damaged weights must not pass for a model if this download fails
    const fs::path blob = cache_.blobs() / file.id();
    if (!is_intact(blob, name, file)) {
      download(name, file, lock.held() ? partial_name(blob) : private_name(blob), blob);
    }
    cache_.place(file, folder_ / name);
  }

  void download(const std::string& name, const RemoteFile& file, const fs::path& partial_path,
                const fs::path& blob) {
    PartialBlob partial(partial_path, file);
    Progress progress(name, file.size, repository_.settings.progress);
    // The second round is for bytes that were damaged on the way, or on the disk since an earlier attempt.
    for (int round = 0; round < 2; ++round) {
      with_retries(
          repository_.settings, [&] { receive_rest(name, file, partial, progress); },
          [&] { return partial.size(); });
      if (partial.finish(blob)) return;
    }
    throw ModelError(
        "{} of {} arrived twice with another hash than the hub lists ({}); check any proxy or mirror", name,
        repository_.name, file.id());
  }

  void receive_rest(const std::string& name, const RemoteFile& file, PartialBlob& partial,
                    Progress& progress) {
    if (partial.size() == file.size) return;
    bool begun = false;
    repository_.remote.read(
        commit_, name, partial.size(), [&](const HttpResponse& head, std::string_view piece) {
          if (!std::exchange(begun, true) && head.status != 206) partial.restart();
          if (piece.size() > file.size - partial.size()) {
            partial.restart();
            throw ModelError(
                "{} of {} is longer than the {} bytes that the hub lists; check any proxy or mirror", name,
                repository_.name, file.size);
          }
          partial.append(piece);
          progress.update(partial.size());
        });
    if (partial.size() < file.size) {
      throw TransientError(fmt::format("{} of {} ended after {} of its {} bytes", name, repository_.name,
                                       partial.size(), file.size));
    }
  }

  // With these marks transformers knows, offline, that an optional file is not merely uncached.
  void note_absences(ModelParts parts) const {
    std::vector<std::string> names = text_file_names(parts);
    if (parts.weights) names.emplace_back(kWeightsFile);
    for (const std::string& name : names) {
      if (!listing_.contains(name)) cache_.note_absent(commit_, name);
    }
  }

  const Repository& repository_;
  const ModelCache& cache_;
  const std::string& commit_;
  fs::path folder_;
  Listing listing_;
};

// A cache that was filled file by file has no listing, but may account for every file all the same.
bool is_accounted_for(const ModelCache& cache, const std::string& commit, ModelParts parts) {
  const fs::path folder = cache.snapshot(commit);
  return !missing_essential(folder, parts) &&
         std::ranges::all_of(text_file_names(parts), [&](const auto& name) {
           return is_file(folder / name) || cache.known_absent(commit, name) || is_of_no_use(folder, name);
         });
}

}  // namespace

void complete_snapshot(const Repository& repository, const std::string& commit, ModelParts parts) {
  std::optional<Listing> listing = repository.cache.listing(commit);
  if (!listing) {
    if (is_accounted_for(repository.cache, commit, parts)) return;
    listing = repository.remote.list_files(commit);
    repository.cache.note_listing(commit, *listing);
  }
  SnapshotDownload(repository, commit, std::move(*listing)).run(parts);
}

}  // namespace tenon::hub
