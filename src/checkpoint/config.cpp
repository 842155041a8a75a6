#include "checkpoint/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include <cmath>
#include "base/error.h"
#include "base/json_field.h"

namespace tenon {
namespace {

constexpr int kMaxCount = 1 << 24;
constexpr size_t kMaxQuotedValue = 80;

template <typename Test>
bool is_list_of(const Json* value, const Test& test) {
  return value && value->is_array() && std::all_of(value->begin(), value->end(), test);
}

}  // namespace

Config Config::read(const std::filesystem::path& folder, std::string_view overrides,
                    const std::map<std::string, std::filesystem::path>& linked) {
  Json values = read_json_file(folder / "config.json");
  // AutoGPTQ and ModelOpt kept these settings in files of their own.
  for (const auto& [file, method] :
       {std::pair("quantize_config.json", "gptq"), {"hf_quant_config.json", "modelopt"}}) {
    if (values.contains("quantization_config") || !std::filesystem::exists(folder / file)) continue;
    (values["quantization_config"] = read_json_file(folder / file)).emplace("quant_method", method);
  }
  // Whisper's names some heads, which shape its programs.
  if (const auto file = folder / "generation_config.json";
      values.contains("model_type") && values["model_type"] == "whisper" && std::filesystem::exists(file))
    values["generation_config"] = read_json_file(file);
  for (const auto& [key, other] : linked) values[key] = read_json_file(other / "config.json");
  if (!overrides.empty()) {
    const Json changes = parse_json(overrides, "--hf-overrides");
    if (!changes.is_object()) throw UsageError("--hf-overrides must be a JSON object");
    for (const auto& [key, value] : changes.items()) {
      // As in vLLM, a nested model's configuration is updated, and any other value is replaced whole.
      if (key.ends_with("_config") && value.is_object() && values[key].is_object()) {
        values[key].update(value);
      } else {
        values[key] = value;
      }
      // A multimodal model's rope is its language model's.
      const bool is_rope = key == "rope_scaling" || key == "rope_theta";
      if (is_rope && values.contains("text_config") && values["text_config"].is_object())
        values["text_config"][key] = value;
    }
  }
  return of_file(std::move(values), "config.json");
}

Config Config::parse(std::string_view text) {
  return of_file(parse_json(text, "config.json"), "config.json");
}

Config Config::of_file(Json values, const std::string& file) {
  return {std::make_shared<const Json>(std::move(values)), file + ": "};
}

Config Config::read_other(const std::filesystem::path& file) {
  return of_file(read_json_file(file), file.string());
}

const Json* Config::find(const std::string& key) const { return find_member(*values_, key); }

bool Config::is_null(const std::string& key) const { return values_->contains(key) && !has(key); }

void Config::reject(const std::string& key, std::string_view reason) const {
  const Json* value = find(key);
  const std::string shown = value ? abridged(*value, kMaxQuotedValue) : "missing";
  throw ModelError("{}{} is {}, but {}", path_, key, shown, reason);
}

int Config::count(const std::string& key, std::optional<int> fallback, int least) const {
  const Json* value = find(key);
  if (!value && fallback) return *fallback;
  return JsonSetting(*this, key, value).count(least, kMaxCount);
}

double Config::positive(const std::string& key, std::optional<double> fallback) const {
  const Json* value = find(key);
  if (!value && fallback) return *fallback;
  if (!value || !value->is_number() || value->get<double>() <= 0) reject(key, "it must be a positive number");
  if (!std::isnormal(static_cast<float>(value->get<double>())))
    reject(key, "it is beyond the range of float32");
  return value->get<double>();
}

bool Config::flag(const std::string& key, bool fallback) const {
  return JsonSetting(*this, key, find(key)).boolean_or(fallback);
}

std::string Config::text(const std::string& key, const std::optional<std::string>& fallback) const {
  const Json* value = find(key);
  if (!value && fallback) return *fallback;
  return JsonSetting(*this, key, value).string();
}

std::vector<std::string> Config::texts(const std::string& key) const {
  const Json* value = find(key);
  if (!value) return {};
  if (!is_list_of(value, [](const Json& item) { return item.is_string(); })) {
    reject(key, "it must be a list of strings");
  }
  return value->get<std::vector<std::string>>();
}

std::vector<double> Config::positives(const std::string& key, int count) const {
  const Json* value = find(key);
  const auto is_positive = [](const Json& item) { return item.is_number() && item.get<double>() > 0; };
  if (!is_list_of(value, is_positive) || std::ssize(*value) != count) {
    reject(key, fmt::format("it must be a list of {} positive numbers", count));
  }
  return value->get<std::vector<double>>();
}

std::vector<int> Config::indices(const std::string& key, int limit) const {
  const Json* value = find(key);
  const auto is_index = [&](const Json& item) {
    return item.is_number_unsigned() && item.get<double>() < limit;
  };
  if (!is_list_of(value, is_index))
    reject(key, fmt::format("it must list whole numbers from 0 to {}", limit - 1));
  return value->get<std::vector<int>>();
}

double Config::number(const std::string& key, double fallback) const {
  return JsonSetting(*this, key, find(key)).number_or(fallback);
}

std::optional<Config> Config::object(const std::string& key) const {
  const Json* value = find(key);
  if (!value) return std::nullopt;
  if (!value->is_object()) reject(key, "it must be an object");
  return Config(std::shared_ptr<const Json>(values_, value), path_ + key + ".");
}

Config Config::part(const std::string& key) const {
  return object(key).value_or(Config(std::make_shared<const Json>(Json::object()), path_ + key + "."));
}

Config Config::with_flag(const std::string& key, bool value) const {
  Json values = *values_;
  values[key] = value;
  if (values.value("text_config", Json()).is_object()) values["text_config"][key] = value;
  return {std::make_shared<const Json>(std::move(values)), path_};
}

std::vector<std::pair<int, int>> Config::pairs(const std::string& key, int most) const {
  const auto in_range = [&](const Json& item) {
    return item.is_number_unsigned() && item.get<double>() >= 1 && item.get<double>() <= most;
  };
  const auto is_pair = [&](const Json& item) { return is_list_of(&item, in_range) && item.size() == 2; };
  const Json* value = find(key);
  if (!is_list_of(value, is_pair) || value->empty()) {
    reject(key, fmt::format("it must list pairs of whole numbers from 1 to {}", most));
  }
  return value->get<std::vector<std::pair<int, int>>>();
}

}  // namespace tenon
