#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace tenon::hub {

struct RemoteFile {
  uint64_t size = 0;
  std::string git_id;      // of the git blob, which for a large file is only a pointer to it
  std::string lfs_sha256;  // of a large file's content; empty for others
  std::string xet_hash;    // not used here, but huggingface_hub wants it in the listings that we share

  // What the content hashes to, and its name in the cache.
  const std::string& id() const { return lfs_sha256.empty() ? git_id : lfs_sha256; }
};

// Every file of one commit, by path. Its paths and ids have been checked, and are safe to use in the cache.
using Listing = std::map<std::string, RemoteFile>;

// The readers throw Error for text of any other shape.

// From the hub's reply about a revision.
std::string parse_commit(std::string_view reply);

// Adds one page of the hub's reply about a tree. False if the hub has blanked out the hashes, as it does for
// those who may not read a gated model.
bool parse_tree_page(std::string_view reply, Listing& listing);

// The format of the cache's trees/COMMIT.json.
Listing parse_cached_listing(std::string_view text);
std::string format_cached_listing(const Listing& listing);

}  // namespace tenon::hub
