#include "flags/value.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"

namespace tenon {
namespace {

template <typename Number>
std::optional<Number> parse_whole(std::string_view text) {
  Number value{};
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::optional<uint64_t> unit_of(std::string_view suffix, bool bytes) {
  if (suffix.empty() || (bytes && suffix == "B")) return 1;
  const size_t letter = std::string_view("kKmMgGtT").find(suffix.front());
  const std::string_view rest = suffix.substr(1);
  if (letter == std::string_view::npos || !(rest.empty() || (bytes && (rest == "B" || rest == "iB")))) {
    return std::nullopt;
  }
  const bool binary = rest.empty() ? letter % 2 == 1 : rest == "iB";
  uint64_t unit = 1;
  for (size_t power = 0; power <= letter / 2; ++power) unit *= binary ? 1024 : 1000;
  return unit;
}

// In integers, since 25.6 * 1000 in floating point may fall short of 25600. Rounds down.
std::optional<uint64_t> parse_scaled(std::string_view text, bool bytes) {
  std::string digits(text.substr(0, text.find_first_not_of("0123456789.")));
  const std::optional<uint64_t> unit = unit_of(text.substr(digits.size()), bytes);
  size_t decimals = 0;
  if (const size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    decimals = digits.size() - point;
  }
  const std::optional<uint64_t> mantissa = parse_whole<uint64_t>(digits);
  if (!mantissa || !unit || (decimals > 0 && unit == 1)) return std::nullopt;
  __uint128_t value = __uint128_t{*mantissa} * *unit;
  for (; decimals > 0; --decimals) value /= 10;
  if (value > std::numeric_limits<uint64_t>::max()) return std::nullopt;
  return static_cast<uint64_t>(value);
}

void store(std::string& object, const char* key, Json value) {
  Json json = object.empty() ? Json::object() : parse_json(object, key);
  json[key] = std::move(value);
  object = json.dump();
}

std::string without_credentials(std::string text) {
  constexpr std::string_view kMask = "***";
  for (size_t start = 0; (start = text.find("//", start)) != std::string::npos; start += 2) {
    if (start == 0 || text[start - 1] != ':') continue;
    const size_t host = start + 2;
    const auto end = [&] { return std::min(text.find_first_of(" \"\n", host), text.size()); };
    // The last one, since people leave an @ or a / in a password unescaped.
    if (const size_t at = text.rfind('@', end()); at != std::string::npos && at >= host) {
      text.replace(host, at - host, kMask);
    }
    if (const size_t query = text.find('?', host); query < end()) {
      text.replace(query + 1, end() - query - 1, kMask);
    }
  }
  return text;
}

}  // namespace

std::string excerpt(std::string_view whole) {
  const std::string text = without_credentials(std::string(whole));
  size_t length = std::min<size_t>(text.size(), 120);
  while (length > 0 && length < text.size() && (text[length] & 0xc0) == 0x80) --length;
  std::string line(text.substr(0, length));
  std::ranges::replace_if(line, [](unsigned char c) { return c < ' '; }, ' ');
  return length < text.size() ? line + "..." : line;
}

FlagValue::FlagValue(std::string source, std::span<const std::string> values)
    : source_(std::move(source)), values_(values) {
  TENON_ASSERT(!values.empty());
}

void FlagValue::reject(std::string_view expected) const {
  throw UsageError("{} takes {}, not '{}'", source_, expected, excerpt(text()));
}

std::string FlagValue::nonempty_text() const { return nonempty_texts().front(); }

std::vector<std::string> FlagValue::nonempty_texts() const {
  if (std::ranges::any_of(values_, &std::string::empty)) throw UsageError("{} is empty", source_);
  return {values_.begin(), values_.end()};
}

void FlagValue::for_each_item(const std::function<void(const FlagValue&)>& visit) const {
  for (size_t begin = 0; begin <= text().size();) {
    const size_t end = std::min(text().find(',', begin), text().size());
    const std::string item = text().substr(begin, end - begin);
    visit(FlagValue(source_, {&item, 1}));
    begin = end + 1;
  }
}

std::vector<std::string> FlagValue::text_list() const {
  constexpr std::string_view kExpected = R"(a JSON list of strings, such as '["a", "b"]', or a,b)";
  std::vector<std::string> items;
  if (text().find_first_of("[\"' ") == std::string::npos) {
    for_each_item([&](const FlagValue& item) { items.push_back(item.nonempty_text()); });
    return items;
  }
  try {
    const Json list = parse_json(text(), source_);
    if (!list.is_array()) reject(kExpected);
    for (const Json& item : list) {
      if (!item.is_string()) reject(kExpected);
      items.push_back(item.get<std::string>());
    }
  } catch (const JsonError&) {
    reject(kExpected);
  }
  return items;
}

bool FlagValue::is_none() const { return text() == "None" || text() == "none"; }

bool FlagValue::boolean() const {
  if (text() == "true" || text() == "True" || text() == "TRUE" || text() == "1") return true;
  if (text() == "false" || text() == "False" || text() == "FALSE" || text() == "0") return false;
  reject("true or false");
}

int FlagValue::integer(int least, int most) const {
  const std::optional<int> value = parse_whole<int>(text());
  if (value && *value >= least && *value <= most) return *value;
  if (least == std::numeric_limits<int>::min()) reject("a whole number that fits in 32 bits");
  reject(fmt::format("a whole number from {} to {}", least, most));
}

uint64_t FlagValue::unsigned_integer() const {
  const std::optional<uint64_t> value = parse_whole<uint64_t>(text());
  if (!value) reject("a whole number that is not negative");
  return *value;
}

double FlagValue::number() const {
  const std::optional<double> value = parse_whole<double>(text());
  if (!value || !std::isfinite(*value)) reject("a number");
  return *value;
}

int FlagValue::count() const {
  const std::optional<uint64_t> value = parse_scaled(text(), false);
  if (!value || *value > std::numeric_limits<int>::max()) {
    reject("a count below 2G, such as 4096, 8k (8000) or 8K (8192)");
  }
  return static_cast<int>(*value);
}

uint64_t FlagValue::bytes() const {
  const std::optional<uint64_t> value = parse_scaled(text(), true);
  if (!value) reject("a size in bytes, such as 1000000, 512M or 1.5GiB");
  return *value;
}

uint64_t FlagValue::positive_bytes() const {
  if (bytes() == 0) reject("a size above zero");
  return bytes();
}

std::optional<DType> FlagValue::dtype() const {
  const std::optional<DType> type = parse_dtype(text());
  if (!type && text() != "auto") reject("auto, bfloat16, float16 (half) or float32 (float)");
  return type;
}

size_t FlagValue::choice(std::initializer_list<std::string_view> choices) const {
  std::string listed;
  size_t index = 0;
  for (const std::string_view choice : choices) {
    if (choice == text()) return index;
    if (index > 0) listed += index + 1 == choices.size() ? " or " : ", ";
    listed += choice;
    ++index;
  }
  reject(listed);
}

Quantization FlagValue::quantization() const {
  using enum Quantization;
  constexpr std::array kMethods{kInt8,  kInt4,     kFp8, kAwq,  kGptq,    kCompressedTensors,
                                kMxFp4, kModelOpt, kAwq, kGptq, kModelOpt};
  if (is_none()) return kOff;
  return kMethods.at(choice({"int8", "int4", "fp8", "awq", "gptq", "compressed-tensors", "mxfp4", "modelopt",
                             "awq_marlin", "gptq_marlin", "modelopt_fp4"}));
}

std::string FlagValue::template_text() const {
  std::error_code ignored;
  if (std::filesystem::exists(text(), ignored)) {
    try {
      std::string content = read_file(text());
      if (content.empty()) throw Error("{} is empty", text());
      return content;
    } catch (const Error& error) {
      throw UsageError("{}: {}", source_, error.what());
    }
  }
  // A mistyped path would otherwise become a template that ignores every message.
  if (text().find_first_of("{}\n") == std::string::npos) reject("a file that exists or a Jinja template");
  return text();
}

std::string FlagValue::folder() const {
  std::error_code ignored;
  if (!std::filesystem::is_directory(text(), ignored)) reject("a folder that exists");
  return text();
}

bool FlagValue::looks_like_object() const {
  const size_t first = text().find_first_not_of(" \t\r\n");
  return first != std::string::npos && text()[first] == '{';
}

std::string FlagValue::json_object() const {
  bool is_object = false;
  try {
    is_object = parse_json(text(), source_).is_object();
  } catch (const Error& error) {
    throw UsageError("{}", error.what());
  }
  if (!is_object) reject("a JSON object");
  return text();
}

void FlagValue::for_each_member(
    const std::function<void(const std::string&, const FlagValue&)>& visit) const {
  const Json object = parse_json(json_object(), source_);
  for (const auto& [key, value] : object.items()) {
    const std::string member = value.is_string() ? value.get<std::string>() : value.dump();
    visit(key, FlagValue(source_ + "." + excerpt(key), {&member, 1}));
  }
}

void FlagValue::store_at(std::string& object, std::string_view keys) const {
  if (std::ranges::count(keys, '.') >= kMaxJsonDepth) throw UsageError("{} has too many keys", source_);
  Json json = parse_json(object, source_);
  Json* member = &json;
  for (size_t begin = 0; begin <= keys.size();) {
    const size_t end = std::min(keys.find('.', begin), keys.size());
    if (end == begin) throw UsageError("{} has an empty key", source_);
    if (!member->is_object()) *member = Json::object();
    member = &(*member)[std::string(keys.substr(begin, end - begin))];
    begin = end + 1;
  }
  try {
    *member = parse_json(text(), source_);
  } catch (const JsonError&) {
    *member = text();
  }
  object = json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void FlagValue::store_json_object(std::string& object, const char* key) const {
  store(object, key, parse_json(json_object(), source_));
}

void FlagValue::store_positive_number(std::string& object, const char* key) const {
  if (number() <= 0) reject("a positive number");
  store(object, key, number());
}

}  // namespace tenon
