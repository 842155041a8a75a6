#include "media/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json_field.h"
#include "media/item.h"

namespace tenon {
namespace {

constexpr int kLongestEdge = 4096;
constexpr size_t kMaxQuotedValue = 100;

const Json* find_path(const Json& object, std::string_view path) {
  const size_t dot = path.find('.');
  const Json* member = find_member(object, path.substr(0, dot));
  if (dot == std::string_view::npos || member == nullptr) return member;
  return member->is_object() ? find_member(*member, path.substr(dot + 1)) : nullptr;
}

}  // namespace

ProcessorSettings::ProcessorSettings(const std::filesystem::path& folder,
                                     std::initializer_list<std::string> sections,
                                     std::initializer_list<std::string> files) {
  std::error_code unreadable;
  if (const auto path = folder / "processor_config.json"; exists(path, unreadable)) {
    const Json processor = read_json_file(path);
    for (const std::string& section : sections) {
      const Json* values = find_member(processor, section);
      if (values == nullptr) continue;
      if (!values->is_object()) throw ModelError("processor_config.json: {} must be an object.", section);
      source_ = "processor_config.json";
      saved_ = std::make_shared<Json>(*values);
      return;
    }
  }
  for (const std::string& file : files) {
    if (!exists(folder / file, unreadable)) continue;
    source_ = file;
    saved_ = std::make_shared<Json>(read_json_file(folder / file));
    return;
  }
}

ProcessorSettings ProcessorSettings::with(std::string_view arguments) const {
  if (arguments.empty()) return *this;
  ProcessorSettings result = *this;
  try {
    result.arguments_.push_back(std::make_shared<Json>(parse_json(arguments, arguments_name_)));
  } catch (const JsonError& error) {
    throw MediaError("{}", error.what());
  }
  if (!result.arguments_.back()->is_object()) throw MediaError("{} must be a JSON object.", arguments_name_);
  return result;
}

std::shared_ptr<const Json> ProcessorSettings::object_in(const std::shared_ptr<const Json>& layer,
                                                         const std::string& key) const {
  const Json* member = find_member(*layer, key);
  if (member == nullptr) return nullptr;
  if (!member->is_object()) throw MediaError("{}: {} must be an object.", arguments_name_, key);
  return {layer, member};
}

ProcessorSettings ProcessorSettings::opened(const std::string& key) const {
  ProcessorSettings result = *this;
  result.arguments_.clear();
  for (const auto& layer : arguments_) {
    result.arguments_.push_back(layer);
    if (auto members = object_in(layer, key)) result.arguments_.push_back(std::move(members));
  }
  return result;
}

ProcessorSettings ProcessorSettings::within(const std::string& key) const {
  ProcessorSettings result(fmt::format("{}.{}", arguments_name_, key));
  for (const auto& layer : arguments_) {
    if (auto members = object_in(layer, key)) result.arguments_.push_back(std::move(members));
  }
  return result;
}

void ProcessorSettings::allow_arguments(std::initializer_list<std::string_view> keys) const {
  for (const auto& layer : arguments_) {
    for (const auto& [key, value] : layer->items()) {
      if (std::ranges::find(keys, key) != keys.end()) continue;
      throw MediaError("{}: {} is not supported. This model takes: {}.", arguments_name_,
                       abridged(key, kMaxQuotedValue), fmt::join(keys, ", "));
    }
  }
}

// A null among the arguments takes back the earlier ones.
ProcessorSettings::Place ProcessorSettings::place_of(const std::string& key) const {
  for (auto layer = static_cast<int>(arguments_.size()); layer > 0; --layer) {
    if (const Json* value = find_path(*arguments_[layer - 1], key)) return {value, layer};
    if (arguments_[layer - 1]->contains(key)) break;
  }
  const Json* value = saved_ ? find_path(*saved_, key) : nullptr;
  return {value, value != nullptr ? 0 : -1};
}

bool ProcessorSettings::is_argument(const std::string& key) const { return place_of(key).layer > 0; }

std::string ProcessorSettings::latest(std::initializer_list<std::string> keys) const {
  return *std::ranges::max_element(keys, {}, [&](const std::string& key) { return place_of(key).layer; });
}

bool ProcessorSettings::flag(const std::string& key, bool fallback) const {
  return JsonSetting(*this, key, find(key)).boolean_or(fallback);
}

double ProcessorSettings::number(const std::string& key, double fallback) const {
  return JsonSetting(*this, key, find(key)).number_or(fallback);
}

int ProcessorSettings::count(const std::string& key, int fallback, int most) const {
  return has(key) ? JsonSetting(*this, key, find(key)).count(1, most) : fallback;
}

std::string ProcessorSettings::text(const std::string& key) const {
  return JsonSetting(*this, key, find(key)).string_or("");
}

std::vector<double> ProcessorSettings::numbers(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_array()) return {number(key, 0)};
  if (!std::ranges::all_of(*value, &Json::is_number)) reject(key, "it must hold only numbers");
  return value->get<std::vector<double>>();
}

std::array<double, 3> ProcessorSettings::colour(const std::string& key,
                                                const std::array<double, 3>& fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  std::array<double, 3> result{};
  for (size_t c = 0; c < result.size(); ++c) {
    const Json& part = value->is_array() && value->size() == result.size() ? (*value)[c] : *value;
    if (!part.is_number()) reject(key, "it must be three numbers");
    result[c] = part.get<double>();
  }
  return result;
}

std::optional<int> ProcessorSettings::edge(const std::string& key, const std::string& field) const {
  return common_length(key, {field});
}

std::optional<int> ProcessorSettings::square(const std::string& key) const {
  return common_length(key, {"height", "width"});
}

std::optional<int> ProcessorSettings::common_length(const std::string& key,
                                                    std::initializer_list<std::string> fields) const {
  const Json* size = find(key);
  if (size == nullptr) return std::nullopt;
  const auto is_set = [](const Json& value) { return !value.is_null(); };
  if (size->is_object() && std::count_if(size->begin(), size->end(), is_set) != std::ssize(fields))
    return std::nullopt;
  std::optional<int> result;
  for (const std::string& field : fields) {
    const Json* length = size->is_object() ? find_member(*size, field) : size;
    if (length == nullptr) return std::nullopt;
    const int pixels = whole_number<int>(*length).value_or(0);
    if (pixels < 1 || pixels > kLongestEdge) {
      reject(key, fmt::format("a length must be a whole number from 1 to {}", kLongestEdge));
    }
    if (result && result != pixels) return std::nullopt;
    result = pixels;
  }
  return result;
}

void ProcessorSettings::expect(const std::string& key, int value) const {
  if (number(key, value) != value) reject(key, fmt::format("this model needs {}", value));
}

void ProcessorSettings::expect_flag(const std::string& key, bool value) const {
  if (flag(key, value) != value) reject(key, fmt::format("only {} is supported", value));
}

void ProcessorSettings::reject(const std::string& key, std::string_view reason) const {
  const Json* value = find(key);
  const std::string problem =
      fmt::format("{} is {}, but {}.", key, value ? abridged(*value, kMaxQuotedValue) : "not set", reason);
  if (is_argument(key)) throw MediaError("{}: {}", arguments_name_, problem);
  throw ModelError("{}: {}", source_, problem);
}

}  // namespace tenon
