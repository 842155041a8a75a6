#include "text/tokenizer/field.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

constexpr size_t kMaxQuotedBytes = 60;

// Pre-tokenizer steps call one another, so their number bounds the depth of the stack.
constexpr size_t kMaxSteps = 32;

}  // namespace

std::string quote(std::string_view text) {
  const std::string_view shown = text.substr(0, valid_prefix_size(text.substr(0, kMaxQuotedBytes)));
  return Json(shown).dump() + (shown.size() < text.size() ? "..." : "");
}

Field::Field(Json root, const std::filesystem::path& file)
    : Field(std::make_shared<const Json>(std::move(root)), file.string(), "") {}

Field::Field(std::shared_ptr<const Json> value, std::string file, std::string place)
    : value_(std::move(value)), file_(std::move(file)), place_(std::move(place)) {}

Field Field::parse(std::string_view text, const std::filesystem::path& file) {
  return {parse_json(text, file.string()), file};
}

Field Field::read_optional(const std::filesystem::path& file) {
  std::error_code error;
  // A link to nothing is a broken download, not an absent file.
  const bool exists = std::filesystem::exists(std::filesystem::symlink_status(file, error));
  return {exists ? read_json_file(file) : Json(), file};
}

Field Field::child(const Json* value, std::string place) const {
  return {std::shared_ptr<const Json>(value_, value), file_, std::move(place)};
}

bool Field::present() const { return value_ && !value_->is_null(); }
bool Field::has(std::string_view key) const { return (*this)[key].value_ != nullptr; }
bool Field::is_string() const { return value_ && value_->is_string(); }
bool Field::is_array() const { return value_ && value_->is_array(); }
bool Field::is_object() const { return value_ && value_->is_object(); }

Field Field::operator[](std::string_view key) const {
  std::string place = fmt::format("{}{}{}", place_, place_.empty() ? "" : ".", key);
  if (!present()) return child(nullptr, std::move(place));
  expect(is_object(), "an object");
  const auto found = value_->find(key);
  return child(found == value_->end() ? nullptr : &*found, std::move(place));
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  std::vector<std::pair<std::string, Field>> members;
  if (!present()) return members;
  expect(is_object(), "an object");
  for (const auto& [key, value] : value_->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, child(&value, fmt::format("{}[{}]", place_, quote(key))));
  }
  return members;
}

std::vector<Field> Field::items() const {
  std::vector<Field> items;
  if (!present()) return items;
  expect(is_array(), "a list");
  for (const Json& item : *value_) items.push_back(child(&item, fmt::format("{}[{}]", place_, items.size())));
  return items;
}

const std::string& Field::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

std::string Field::string_or(std::string_view fallback) const {
  return present() ? string() : std::string(fallback);
}

bool Field::boolean_or(bool fallback) const {
  if (!present()) return fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

int64_t Field::integer() const {
  expect(value_ && value_->is_number_integer(), "a whole number");
  return value_->get<int64_t>();
}

double Field::number() const {
  expect(value_ && value_->is_number(), "a number");
  return value_->get<double>();
}

const std::string& Field::character() const {
  const std::string& text = string();
  expect(!text.empty() && first_character(text).size == text.size(), "one character");
  return text;
}

std::vector<Field> Field::steps(std::string_view list_key) const {
  if (!present()) return {};
  if ((*this)["type"].string() != "Sequence") return {*this};
  const Field list = (*this)[list_key];
  list.expect(list.is_array(), "a list");
  std::vector<Field> steps;
  for (const Field& item : list.items()) {
    item.expect(item.is_object(), "an object");
    for (Field& step : item.steps(list_key)) steps.push_back(std::move(step));
    if (steps.size() > kMaxSteps) fail(fmt::format("has more than {} steps", kMaxSteps));
  }
  return steps;
}

void Field::expect(bool holds, std::string_view what) const {
  if (!holds) fail(fmt::format("{} {}", value_ ? "must be" : "is missing: it must be", what));
}

void Field::fail(std::string_view problem) const {
  throw ModelError("{}: {} {}", file_, place_.empty() ? "the file" : place_, problem);
}

void Field::unsupported(std::string_view supported) const {
  const std::string value = is_string() ? quote(string()) : value_ ? value_->dump() : "missing";
  fail(fmt::format("is {}, which is not supported (supported: {})", value, supported));
}

}  // namespace tenon::tokenization
