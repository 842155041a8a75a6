#include "hub/cache.h"

#include "base/error.h"
#include "base/files.h"
#include "hub/disk.h"
#include "hub/model_files.h"
#include "hub/names.h"

namespace tenon::hub {
namespace {

namespace fs = std::filesystem;

std::string folder_name(std::string model) {
  if (const size_t slash = model.find('/'); slash != std::string::npos) model.replace(slash, 1, "--");
  return "models--" + model;
}

bool try_to_write(const fs::path& path, std::string_view content) {
  try {
    replace_file(path, content);
    return true;
  } catch (const ModelError&) {
    return false;
  }
}

}  // namespace

ModelCache::ModelCache(const Settings& settings, const std::string& model)
    : folder_(settings.cache / folder_name(model)),
      locks_(settings.cache / ".locks" / folder_name(model)),
      symlinks_(settings.symlinks) {}

std::optional<std::string> ModelCache::commit_of(const std::string& revision) const {
  if (is_hash(revision)) return revision;
  const fs::path ref = folder_ / "refs" / revision;
  if (!is_file(ref)) return std::nullopt;
  std::string commit = read_file(ref);
  commit.erase(commit.find_last_not_of("\r\n") + 1);
  if (!is_hash(commit)) return std::nullopt;
  return commit;
}

std::optional<Listing> ModelCache::listing(const std::string& commit) const {
  try {
    return parse_cached_listing(read_file(folder_ / "trees" / (commit + ".json")));
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool ModelCache::known_absent(const std::string& commit, const std::string& name) const {
  return is_file(folder_ / ".no_exist" / commit / name);
}

void ModelCache::note_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) != commit) try_to_write(folder_ / "refs" / revision, commit);
}

void ModelCache::note_listing(const std::string& commit, const Listing& listing) const {
  try_to_write(folder_ / "trees" / (commit + ".json"), format_cached_listing(listing));
}

void ModelCache::note_absent(const std::string& commit, const std::string& name) const {
  if (!known_absent(commit, name)) try_to_write(folder_ / ".no_exist" / commit / name, "");
}

void ModelCache::place(const RemoteFile& file, const fs::path& in_snapshot) const {
  const fs::path blob = blobs() / file.id();
  if (symlinks_ && replace_link(in_snapshot, blob)) return;
  // Another snapshot may link to the blob, so it keeps its name wherever it can have two.
  const fs::path second_name = private_name(blob);
  std::error_code failure;
  fs::create_hard_link(fs::canonical(blob), second_name, failure);
  move_file(failure ? blob : second_name, in_snapshot);
}

}  // namespace tenon::hub
