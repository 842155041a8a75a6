#include "server/multipart.h"

#include <algorithm>
#include <cstring>
#include <optional>
#include <string>

#include "base/error.h"

namespace tenon {
namespace {

constexpr std::string_view kLineEnd = "\r\n";
constexpr std::string_view kBlanks = " \t";
constexpr size_t kMaxBoundaryBytes = 256;  // the standard's 70 is not kept by every client

[[noreturn]] void malformed(std::string_view why) {
  throw RequestError("", "The request body is not valid multipart/form-data: {}", why);
}

bool equals_ignoring_case(std::string_view text, std::string_view word) {
  const auto lower = [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; };
  return std::ranges::equal(text, word, {}, lower, lower);
}

void skip_blanks(std::string_view& text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
}

std::string_view trimmed(std::string_view text) {
  skip_blanks(text);
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

bool skip(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// Takes what comes before `end`, and `end` with it. Unlike string_view::find, memmem is linear on any input.
std::optional<std::string_view> take_until(std::string_view& text, std::string_view end) {
  const void* found = text.empty() ? nullptr : memmem(text.data(), text.size(), end.data(), end.size());
  if (found == nullptr) return std::nullopt;
  const std::string_view taken = text.substr(0, static_cast<const char*>(found) - text.data());
  text.remove_prefix(taken.size() + end.size());
  return taken;
}

// Takes the next of the items that semicolons separate.
std::string_view take_item(std::string_view& text) {
  size_t end = 0;
  for (bool quoted = false; end < text.size() && (quoted || text[end] != ';'); ++end) {
    if (text[end] == '"') quoted = !quoted;
    if (quoted && text[end] == '\\') ++end;
  }
  const std::string_view item = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return trimmed(item);
}

// The value of `name` among the parameters of a header, without its quotes. Escapes are left as they are: no
// boundary and no field that we know needs any.
std::optional<std::string_view> find_parameter(std::string_view parameters, std::string_view name) {
  while (!parameters.empty()) {
    std::string_view value = take_item(parameters);
    if (!equals_ignoring_case(trimmed(take_until(value, "=").value_or("")), name)) continue;
    skip_blanks(value);
    const bool quoted = value.size() >= 2 && value.front() == '"' && value.back() == '"';
    return quoted ? value.substr(1, value.size() - 2) : value;
  }
  return std::nullopt;
}

std::string_view boundary_of(std::string_view content_type) {
  if (const std::string_view type = take_item(content_type);
      !equals_ignoring_case(type, "multipart/form-data")) {
    throw RequestError("", "Content-Type must be multipart/form-data, not \"{:.100}\"", type);
  }
  const std::string_view boundary = find_parameter(content_type, "boundary").value_or("");
  if (boundary.empty() || boundary.size() > kMaxBoundaryBytes) {
    throw RequestError(
        "",
        "Content-Type must name a boundary of 1 to {} bytes. Let the HTTP client write that header "
        "for the form",
        kMaxBoundaryBytes);
  }
  return boundary;
}

FormPart parse_part(std::string_view part) {
  std::optional<std::string_view> name;
  // A part with no content need not have the empty line.
  while (!part.empty() && !skip(part, kLineEnd)) {
    std::optional<std::string_view> line = take_until(part, kLineEnd);
    if (!line) malformed("a part's headers do not end with an empty line");
    const std::optional<std::string_view> header = take_until(*line, ":");
    if (!header) malformed("a part's header has no colon");
    if (equals_ignoring_case(*header, "Content-Disposition")) name = find_parameter(*line, "name");
  }
  if (!name) malformed("a part has no Content-Disposition with a name");
  return {*name, part};
}

}  // namespace

std::vector<FormPart> parse_multipart(std::string_view content_type, std::string_view body) {
  const std::string text = fmt::format("\r\n--{}", boundary_of(content_type));
  const std::string_view delimiter = text;
  if (!skip(body, delimiter.substr(kLineEnd.size())) && !take_until(body, delimiter)) {
    malformed("it does not hold the boundary that Content-Type names");
  }
  std::vector<FormPart> parts;
  while (!skip(body, "--")) {
    skip_blanks(body);
    if (!body.empty() && !skip(body, kLineEnd)) malformed("a boundary is not on a line of its own");
    const std::optional<std::string_view> part = take_until(body, delimiter);
    if (!part) malformed("it ends before its closing boundary");
    if (parts.size() == kMaxFormParts)
      throw RequestError("", "The form has more than {} parts", kMaxFormParts);
    parts.push_back(parse_part(*part));
  }
  return parts;
}

std::string_view form_value(const std::vector<FormPart>& form, std::string_view name) {
  std::string_view value;
  for (const FormPart& part : form) {
    if (part.name == name) value = part.content;
  }
  return value;
}

}  // namespace tenon
