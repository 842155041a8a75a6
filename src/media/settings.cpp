#include "media/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json_field.h"
#include "media/item.h"

namespace tenon {
namespace {

constexpr std::string_view kArguments = "mm_processor_kwargs";
constexpr int kLongestEdge = 4096;
constexpr size_t kMaxQuotedValue = 100;

}  // namespace

ProcessorSettings::ProcessorSettings(const std::filesystem::path& folder,
                                     std::initializer_list<std::string> sections)
    : saved_(std::make_shared<Json>(Json::object())), arguments_(saved_) {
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
    throw MediaError("{}: {} is not supported. This model takes: {}.", kArguments,
                     abridged(key, kMaxQuotedValue), fmt::join(keys, ", "));
  }
}

bool ProcessorSettings::is_argument(const std::string& key) const {
  return find_member(*arguments_, key) != nullptr;
}

const Json* ProcessorSettings::find(const std::string& key) const {
  return find_member(is_argument(key) ? *arguments_ : *saved_, key);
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
  if (is_argument(key)) throw MediaError("{}: {}", kArguments, problem);
  throw ModelError("{}: {}", source_, problem);
}

}  // namespace tenon
