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

struct Field::File {
  Json root;
  std::string name;
};

Field::Field(Json root, const std::filesystem::path& file)
    : Field(std::make_shared<const File>(File{std::move(root), file.string()})) {}

Field::Field(const std::shared_ptr<const File>& file) : Field(file, &file->root, "") {}

Field::Field(std::shared_ptr<const File> file, const Json* value, std::string path)
    : JsonField(value, std::move(path)), file_(std::move(file)) {}

Field Field::parse(std::string_view text, const std::filesystem::path& file) {
  return {parse_json(text, file.string()), file};
}

Field Field::read_optional(const std::filesystem::path& file) {
  std::error_code error;
  // A link to nothing is a broken download, not an absent file.
  const bool exists = std::filesystem::exists(std::filesystem::symlink_status(file, error));
  return {exists ? read_json_file(file) : Json(), file};
}

bool Field::has(std::string_view key) const { return member_value(key) != nullptr; }

Field Field::operator[](std::string_view key) const { return {file_, member_value(key), member_path(key)}; }

std::vector<std::pair<std::string, Field>> Field::members() const {
  std::vector<std::pair<std::string, Field>> members;
  if (!present()) return members;
  expect(is_object(), "an object");
  for (const auto& [key, member] : value()->get_ref<const Json::object_t&>()) {
    members.emplace_back(key, Field(file_, &member, fmt::format("{}[{}]", path(), quote(key))));
  }
  return members;
}

std::vector<Field> Field::items() const {
  std::vector<Field> items;
  if (!present()) return items;
  expect(is_array(), "a list");
  for (const Json& item : *value()) items.push_back({file_, &item, item_path(items.size())});
  return items;
}

int64_t Field::integer() const {
  const std::optional<int64_t> number = present() ? whole_number<int64_t>(*value()) : std::nullopt;
  expect(number.has_value(), "a whole number");
  return number.value();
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

void Field::reject_type(std::string_view expected) const {
  fail(fmt::format("{} {}", value() ? "must be" : "is missing: it must be", expected));
}

void Field::fail(std::string_view problem) const {
  throw ModelError("{}: {} {}", file_->name, path().empty() ? "the file" : path(), problem);
}

void Field::unsupported(std::string_view supported) const {
  const std::string shown = is_string() ? quote(string()) : value() ? value()->dump() : "missing";
  fail(fmt::format("is {}, which is not supported (supported: {})", shown, supported));
}

}  // namespace tenon::tokenization
