#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tenon {

// The names in a folder, those of broken links too. None if it cannot be read.
std::vector<std::string> files_in(const std::filesystem::path& folder);

// Among a model's files, the one that holds its weights, or else the index of its shards, which ends in
// .json.
std::optional<std::string> main_weights_file(const std::vector<std::string>& names);

}  // namespace tenon
