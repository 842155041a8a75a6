#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "hub/listing.h"
#include "hub/settings.h"

namespace tenon::hub {

// One model's part of the Hugging Face cache:
//
//   models--OWNER--NAME/refs/REVISION             the commit that a branch or tag was last seen at
//                       trees/COMMIT.json         the commit's list of files
//                       blobs/ID                  content, only ever whole and verified
//                       snapshots/COMMIT/FILE     a link to a blob
//                       .no_exist/COMMIT/FILE     marks a file that the commit does not have
//   .locks/models--OWNER--NAME/ID.lock
class ModelCache {
 public:
  ModelCache(const Settings& settings, const std::string& model);

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blobs() const { return folder_ / "blobs"; }
  std::filesystem::path lock(const RemoteFile& file) const { return locks_ / (file.id() + ".lock"); }

  std::optional<std::string> commit_of(const std::string& revision) const;
  std::optional<Listing> listing(const std::string& commit) const;
  bool known_absent(const std::string& commit, const std::string& name) const;

  // These only save later questions to the hub, so a read-only cache does without them.
  void note_commit(const std::string& revision, const std::string& commit) const;
  void note_listing(const std::string& commit, const Listing& listing) const;
  void note_absent(const std::string& commit, const std::string& name) const;

  // Makes a blob appear in a snapshot. Throws ModelError.
  void place(const RemoteFile& file, const std::filesystem::path& in_snapshot) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
  bool symlinks_;
};

}  // namespace tenon::hub
