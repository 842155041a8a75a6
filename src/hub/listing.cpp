#include "hub/listing.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "hub/names.h"

namespace tenon::hub {
namespace {

constexpr int kCachedFormat = 1;

// Calls `read` on the parsed text, and turns the library's complaints about shape into ours.
template <typename Read>
auto read_json(std::string_view text, std::string_view what, Read read) {
  try {
    return read(parse_json(text, what));
  } catch (const Json::exception&) {
    throw Error("{} lacks a field, or has one of the wrong type", what);
  }
}

std::string text_or_empty(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? "" : found->get<std::string>();
}

void add_file(Listing& listing, const std::string& path, const Json& size, RemoteFile file) {
  if (!is_contained_path(path)) return;
  if (!size.is_number_unsigned() || !is_hash(file.id())) {
    throw Error("the list of files gives no valid size and hash for {}", one_line(path));
  }
  file.size = size.get<uint64_t>();
  listing[path] = std::move(file);
}

}  // namespace

std::string parse_commit(std::string_view reply) {
  std::string commit =
      read_json(reply, "the reply", [](const Json& json) { return text_or_empty(json, "sha"); });
  if (!is_hash(commit)) throw Error("the reply names no valid commit");
  return commit;
}

bool parse_tree_page(std::string_view reply, Listing& listing) {
  return read_json(reply, "the list of files", [&](const Json& entries) {
    for (const Json& entry : entries.get_ref<const Json::array_t&>()) {
      if (text_or_empty(entry, "type") != "file") continue;
      RemoteFile file{.git_id = text_or_empty(entry, "oid"), .xet_hash = text_or_empty(entry, "xetHash")};
      if (entry.contains("lfs")) file.lfs_sha256 = text_or_empty(entry["lfs"], "oid");
      if (file.id().starts_with('*')) return false;
      add_file(listing, text_or_empty(entry, "path"), entry.at("size"), std::move(file));
    }
    return true;
  });
}

Listing parse_cached_listing(std::string_view text) {
  return read_json(text, "the cached list of files", [](const Json& json) {
    if (json.at("format_version") != kCachedFormat)
      throw Error("the cached list of files has a newer format");
    Listing listing;
    for (const auto& [path, entry] : json.at("files").get_ref<const Json::object_t&>()) {
      add_file(listing, path, entry.at("size"),
               {.git_id = text_or_empty(entry, "blob_id"),
                .lfs_sha256 = text_or_empty(entry, "lfs_sha256"),
                .xet_hash = text_or_empty(entry, "xet_hash")});
    }
    return listing;
  });
}

std::string format_cached_listing(const Listing& listing) {
  Json json;
  json["format_version"] = kCachedFormat;
  Json& files = json["files"] = Json::object();
  for (const auto& [path, file] : listing) {
    Json& entry = files[path];
    entry["size"] = file.size;
    entry["blob_id"] = file.git_id;
    if (!file.lfs_sha256.empty()) {
      entry["lfs_sha256"] = file.lfs_sha256;
      entry["lfs_size"] = file.size;
    }
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
  }
  return json.dump(1);
}

}  // namespace tenon::hub
