#include "base/json.h"

#include <nlohmann/json.hpp>
#include <unordered_map>
#include <vector>

#include "base/files.h"

namespace tenon {
namespace {

constexpr size_t kLongestQuotedKey = 100;

// The library's messages begin with a tag and end with raw input, which may not be valid UTF-8.
std::string_view reason(std::string_view message) {
  if (const size_t tag = message.find("] "); tag != std::string_view::npos) message.remove_prefix(tag + 2);
  return message.substr(0, message.find("; last read"));
}

// Receives the parser's events. Members are gathered in a plain vector because inserting into an ordered
// object compares the key with every earlier one.
class Builder {
 public:
  Builder(Json& root, std::string_view what) : root_(root), what_(what) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_unsigned(uint64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(Json::binary_t& /*value*/) { return false; }

  bool start_object(size_t /*size*/) { return open(); }
  bool start_array(size_t /*size*/) { return open(); }

  bool key(std::string& name) {
    if (open_.size() == 1) field_.assign(name, 0, kLongestQuotedKey);
    open_.back().keys.push_back(std::move(name));
    return true;
  }

  bool end_array() { return close(std::move(open_.back().values)); }

  bool end_object() {
    auto& [keys, values] = open_.back();
    Json::object_t members;
    members.reserve(keys.size());
    std::unordered_map<std::string_view, size_t> places;
    for (size_t i = 0; i < keys.size(); ++i) {
      // As in Python, a repeated key keeps its first place and its last value.
      const auto [place, is_new] = places.try_emplace(keys[i], members.size());
      if (is_new) members.emplace_back(keys[i], nullptr);
      std::next(members.begin(), static_cast<ptrdiff_t>(place->second))->second = std::move(values[i]);
    }
    return close(std::move(members));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) {
    fail(fmt::format("is not valid JSON: {:.200}", reason(error.what())));
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Json::array_t values;
  };

  [[noreturn]] void fail(std::string_view problem) const { throw JsonError(field_, what_, problem); }

  bool add(Json value) {
    if (open_.size() <= 1) field_.clear();
    (open_.empty() ? root_ : open_.back().values.emplace_back()) = std::move(value);
    return true;
  }

  bool open() {
    if (open_.size() == kMaxJsonDepth) fail(fmt::format("nests more than {} levels deep", kMaxJsonDepth));
    open_.emplace_back();
    return true;
  }

  bool close(Json value) {
    open_.pop_back();
    return add(std::move(value));
  }

  Json& root_;
  std::string_view what_;
  std::vector<Container> open_;
  std::string field_;  // the top-level key whose value is being read
};

}  // namespace

Json parse_json(std::string_view text, std::string_view what) {
  Json root;
  Builder builder(root, what);
  Json::sax_parse(text, &builder);
  return root;
}

Json read_json_value(const std::filesystem::path& path) {
  try {
    return parse_json(read_file(path), path.string());
  } catch (const Error& error) {
    throw ModelError("{}", error.what());
  }
}

Json read_json_file(const std::filesystem::path& path) {
  Json value = read_json_value(path);
  if (!value.is_object()) throw ModelError("{} must hold a JSON object", path.string());
  return value;
}

}  // namespace tenon
