#pragma once

#include <array>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include <vector>
#include "base/json.h"

namespace tenon {

// A processor's settings: those in the model's files, under any from mm_processor_kwargs. A null value counts
// as absent. A bad value in a file throws ModelError, and a bad argument MediaError; both name the key.
// A key may reach into an object, as "size.longest_edge" does.
class ProcessorSettings {
 public:
  // From the first of `sections` that processor_config.json has, or else from the first of `files`.
  ProcessorSettings(const std::filesystem::path& folder, std::initializer_list<std::string> sections,
                    std::initializer_list<std::string> files = {"preprocessor_config.json"});
  // From no file. Errors call its arguments `name`.
  explicit ProcessorSettings(std::string name) : arguments_name_(std::move(name)) {}

  // `arguments` is a JSON object.
  ProcessorSettings with(std::string_view arguments) const;
  // The members of the argument `key` go over the arguments that came with it.
  ProcessorSettings opened(const std::string& key) const;
  // Only the members of the argument `key`.
  ProcessorSettings within(const std::string& key) const;
  // Refuses any other key among the arguments.
  void allow_arguments(std::initializer_list<std::string_view> keys) const;

  bool has_file() const { return !source_.empty(); }
  bool has(const std::string& key) const { return find(key) != nullptr; }
  bool is_argument(const std::string& key) const;
  // Of several ways to say one thing, the one that was given last, or else the first of those given together.
  std::string latest(std::initializer_list<std::string> keys) const;

  bool flag(const std::string& key, bool fallback) const;
  double number(const std::string& key, double fallback) const;
  int count(const std::string& key, int fallback, int most) const;
  std::string text(const std::string& key) const;  // empty if absent
  // A list, or one number as a list. It is empty if the key is absent.
  std::vector<double> numbers(const std::string& key) const;
  // One number for each colour, or one for all.
  std::array<double, 3> colour(const std::string& key, const std::array<double, 3>& fallback) const;

  // A size is an object such as {"height": 336, "width": 336}. These give its lengths if it has just the
  // named fields, or if it is a bare number, as in older files.
  std::optional<int> edge(const std::string& key, const std::string& field) const;
  std::optional<int> square(const std::string& key) const;

  // The key is absent or has this value.
  void expect(const std::string& key, int value) const;
  void expect_flag(const std::string& key, bool value) const;

  // Throws "SOURCE: KEY is VALUE, but `reason`".
  [[noreturn]] void reject(const std::string& key, std::string_view reason) const;

 private:
  struct Place {
    const Json* value = nullptr;
    int layer = -1;  // 0 for the file, and then one for each of arguments_
  };

  Place place_of(const std::string& key) const;
  const Json* find(const std::string& key) const { return place_of(key).value; }
  std::shared_ptr<const Json> object_in(const std::shared_ptr<const Json>& layer,
                                        const std::string& key) const;
  std::optional<int> common_length(const std::string& key, std::initializer_list<std::string> fields) const;

  std::string source_;
  std::shared_ptr<const Json> saved_;
  std::string arguments_name_ = "mm_processor_kwargs";
  std::vector<std::shared_ptr<const Json>> arguments_;  // each goes over those before it
};

}  // namespace tenon
