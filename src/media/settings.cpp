#include "media/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "media/item.h"

namespace tenon {
namespace {

constexpr std::string_view kArguments = "mm_processor_kwargs";
constexpr int kLongestEdge = 4096;

const Json* member(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

bool is_count(const Json* value, int most) {
  return value != nullptr && value->is_number_integer() && value->get<double>() >= 1 &&
         value->get<double>() <= most;
}

// In ASCII, so that cutting it short cannot split a character.
std::string quoted(const Json& value) { return value.dump(-1, ' ', true).substr(0, 100); }

}  // namespace

ProcessorSettings::ProcessorSettings(const std::filesystem::path& folder,
                                     std::initializer_list<std::string> sections)
    : saved_(std::make_shared<Json>(Json::object())), arguments_(saved_) {
  std::error_code unreadable;
  if (const auto path = folder / "processor_config.json"; exists(path, unreadable)) {
    const Json processor = read_json_file(path);
    for (const std::string& section : sections) {
      const Json* values = member(processor, section);
      if (values == nullptr) continue;
      if (!values->is_object()) throw ModelError("processor_config.json: {} must be an object.", section);
      source_ = "processor_config.json";
      saved_ = std::make_shared<Json>(*values);
      return;
    }
  }
  if (const auto path = folder / "preprocessor_config.json"; exists(path, unreadable)) {
    source_ = "preprocessor_config.json";
    saved_ = std::make_shared<Json>(read_json_file(path));
  }
}

ProcessorSettings ProcessorSettings::with(std::string_view arguments) const {
  if (arguments.empty()) return *this;
  Json merged;
  try {
    merged = parse_json(arguments, kArguments);
  } catch (const JsonError& error) {
    throw MediaError("{}", error.what());
  }
  if (!merged.is_object()) throw MediaError("{} must be a JSON object.", kArguments);
  for (const auto& [key, value] : arguments_->items()) merged.emplace(key, Json(value));
  ProcessorSettings result = *this;
  result.arguments_ = std::make_shared<Json>(std::move(merged));
  return result;
}

void ProcessorSettings::allow_arguments(std::initializer_list<std::string_view> keys) const {
  for (const auto& [key, value] : arguments_->items()) {
    if (std::ranges::find(keys, key) != keys.end()) continue;
    throw MediaError("{}: {} is not supported. This model takes: {}.", kArguments, quoted(Json(key)),
                     fmt::join(keys, ", "));
  }
}

bool ProcessorSettings::is_argument(const std::string& key) const {
  return member(*arguments_, key) != nullptr;
}

const Json* ProcessorSettings::find(const std::string& key) const {
  return member(is_argument(key) ? *arguments_ : *saved_, key);
}

bool ProcessorSettings::flag(const std::string& key, bool fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_boolean()) reject(key, "it must be true or false");
  return value->get<bool>();
}

double ProcessorSettings::number(const std::string& key, double fallback) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!value->is_number()) reject(key, "it must be a number");
  return value->get<double>();
}

int ProcessorSettings::count(const std::string& key, int fallback, int most) const {
  const Json* value = find(key);
  if (value == nullptr) return fallback;
  if (!is_count(value, most)) reject(key, fmt::format("it must be a whole number from 1 to {}", most));
  return value->get<int>();
}

std::string ProcessorSettings::text(const std::string& key) const {
  const Json* value = find(key);
  if (value == nullptr) return {};
  if (!value->is_string()) reject(key, "it must be a string");
  return value->get<std::string>();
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
    const Json* length = size->is_object() ? member(*size, field) : size;
    if (length == nullptr) return std::nullopt;
    if (!is_count(length, kLongestEdge)) {
      reject(key, fmt::format("a length must be a whole number from 1 to {}", kLongestEdge));
    }
    if (result && result != length->get<int>()) return std::nullopt;
    result = length->get<int>();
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
      fmt::format("{} is {}, but {}.", key, value ? quoted(*value) : "not set", reason);
  if (is_argument(key)) throw MediaError("{}: {}", kArguments, problem);
  throw ModelError("{}: {}", source_, problem);
}

}  // namespace tenon
