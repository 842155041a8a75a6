#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace tenon {

// config.json, or an object inside it. A null value counts as absent. A value of the wrong type or range,
// or a missing one that has no fallback, throws a ModelError that names its key.
class Config {
 public:
  // `overrides` is empty or a JSON object, whose keys replace those in the file.
  // Before that, each key of `linked` is given the config.json of another folder.
  static Config read(const std::filesystem::path& folder, std::string_view overrides = {},
                     const std::map<std::string, std::filesystem::path>& linked = {});
  static Config parse(std::string_view text);
  // Another file of settings, which its errors then name.
  static Config read_other(const std::filesystem::path& file);
  static Config of_file(Json values, const std::string& file);

  bool has(const std::string& key) const { return find(key) != nullptr; }
  bool is_null(const std::string& key) const;

  // A whole number from `least` to 2^24, so that sizes in bytes cannot overflow 64 bits.
  int count(const std::string& key, std::optional<int> fallback = {}, int least = 1) const;
  double positive(const std::string& key, std::optional<double> fallback = {}) const;
  bool flag(const std::string& key, bool fallback) const;
  std::string text(const std::string& key, const std::optional<std::string>& fallback = {}) const;
  std::vector<std::string> texts(const std::string& key) const;  // empty if absent
  // Exactly `count` numbers above zero.
  std::vector<double> positives(const std::string& key, int count) const;
  // Whole numbers from 0 to below `limit`.
  std::vector<int> indices(const std::string& key, int limit) const;
  double number(const std::string& key, double fallback) const;
  // Pairs of whole numbers from 1 to `most`.
  std::vector<std::pair<int, int>> pairs(const std::string& key, int most) const;
  std::optional<Config> object(const std::string& key) const;
  // An empty one if it is absent, so that every default applies.
  Config part(const std::string& key) const;
  // For values that the readers above do not cover.
  const Json& json() const { return *values_; }
  // A copy in which `key` has this value, as it has in text_config too if that is there.
  Config with_flag(const std::string& key, bool value) const;

  // Throws "FILE: KEY is VALUE, but `reason`".
  [[noreturn]] void reject(const std::string& key, std::string_view reason) const;

 private:
  Config(std::shared_ptr<const Json> values, std::string path)
      : values_(std::move(values)), path_(std::move(path)) {}

  const Json* find(const std::string& key) const;

  std::shared_ptr<const Json> values_;
  std::string path_;  // the file, and the keys that lead here, each followed by a dot
};

}  // namespace tenon
