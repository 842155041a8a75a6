#include "flags/config_file.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "flags/spelling.h"
#include "flags/value.h"

namespace tenon {
namespace {

// Aliases let a short file stand for any number of values, or for a value inside itself.
constexpr int kMaxValues = 100'000;

// Without quotes or a tag, and so possibly something other than a string.
bool is_plain(const YAML::Node& node) { return node.IsScalar() && node.Tag() == "?"; }

bool is_unset(const YAML::Node& node) { return node.IsNull() || (is_plain(node) && node.Scalar() == "None"); }

Json json_of_scalar(const YAML::Node& node) {
  if (is_unset(node)) return nullptr;
  if (!is_plain(node)) return node.Scalar();
  // Python's reader, for which these files are written, takes y and n for letters.
  if (bool on = false; node.Scalar().size() > 1 && YAML::convert<bool>::decode(node, on)) return on;
  if (int64_t whole = 0; YAML::convert<int64_t>::decode(node, whole)) return whole;
  if (double real = 0; YAML::convert<double>::decode(node, real) && std::isfinite(real)) return real;
  return node.Scalar();
}

Json json_of(const YAML::Node& node, int depth, int& values) {
  if (depth > kMaxJsonDepth || ++values > kMaxValues) throw UsageError("the value is too deep or too large");
  if (!node.IsSequence() && !node.IsMap()) return json_of_scalar(node);
  Json json = node.IsMap() ? Json::object() : Json::array();
  for (const auto& item : node) {
    if (node.IsSequence()) {
      json.push_back(json_of(item, depth + 1, values));
      continue;
    }
    if (!item.first.IsScalar()) throw UsageError("a key is not text; put a template or JSON in quotes");
    if (item.first.Scalar() == "<<") throw UsageError("merging with << is not supported; write the keys out");
    json[item.first.Scalar()] = json_of(item.second, depth + 1, values);
  }
  return json;
}

std::string json_text(const YAML::Node& node) {
  int values = 0;
  return json_of(node, 0, values).dump(-1, ' ', false, Json::error_handler_t::replace);
}

bool takes_objects(const Flag& flag) { return flag.name == "lora-modules"; }

std::vector<std::string> items_of(const Flag& flag, const YAML::Node& list) {
  std::vector<std::string> items;
  for (const YAML::Node& item : list) {
    if (!item.IsScalar() && !takes_objects(flag) && flag.support == Flag::Support::kHonoured) {
      throw UsageError("--{} takes a list of plain values; put one that has a colon in quotes", flag.name);
    }
    items.push_back(item.IsScalar() ? item.Scalar() : json_text(item));
  }
  return items;
}

// As they would be written on a command line. Empty if the flag is left unset.
std::vector<std::string> values_of(const Flag& flag, const YAML::Node& value) {
  if (is_unset(value)) return {};
  if (value.IsScalar()) return {value.Scalar()};
  if (value.IsSequence() && flag.arity == Flag::Arity::kMany) return items_of(flag, value);
  if (value.IsSequence() && flag.placeholder.ends_with("...]")) {
    std::string joined;
    for (const std::string& item : items_of(flag, value)) joined += (joined.empty() ? "" : ",") + item;
    return {joined};
  }
  if (flag.takes_json() || takes_objects(flag) || (value.IsSequence() && flag.placeholder == "LIST") ||
      flag.support != Flag::Support::kHonoured) {
    return {json_text(value)};
  }
  throw UsageError("--{} does not take {}; put text that has brackets or a colon in quotes", flag.name,
                   value.IsMap() ? "an object" : "a list");
}

GivenFlag read_entry(const YAML::Node& key, const YAML::Node& value) {
  if (!key.IsScalar()) throw UsageError("a key is not the name of a flag");
  const std::string name = key.Scalar().starts_with('-') ? key.Scalar() : "--" + key.Scalar();
  const size_t dot = name.find('.');
  const Spelling& spelling = look_up_flag(name.substr(0, dot));
  const Flag& flag = *spelling.flag;
  if (flag.name == "config") throw UsageError("one file cannot name another; give --config twice instead");
  if (dot != std::string::npos) return {&flag, {json_text(value)}, name.substr(dot)};

  GivenFlag given{&flag, values_of(flag, value)};
  if (given.values.empty()) {
    // Most likely a key that was to be filled in. Without it, the server would be open.
    if (flag.name == "api-key") throw UsageError("--api-key has no value; give it one, or remove the line");
  } else if (flag.arity == Flag::Arity::kSwitch) {
    bool on = false;
    if (!YAML::convert<bool>::decode(value, on)) on = FlagValue(spelling.text, given.values).boolean();
    return given_switch(spelling, on);
  }
  return given;
}

std::string place(const std::string& path, const YAML::Mark& mark) {
  return mark.is_null() ? path : fmt::format("{}:{}", path, mark.line + 1);
}

// yaml-cpp reads a byte order mark, UTF-16 and CRLF, but takes lines that end in CR alone for one line.
std::string read_text(const std::string& path) {
  std::string text = read_file(path);
  // A failed export leaves such a file, and the API key may have been in it.
  if (text.empty()) throw Error("{} is empty", path);
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

YAML::Node load(const std::string& path) {
  std::vector<YAML::Node> documents;
  try {
    documents = YAML::LoadAll(read_text(path));
  } catch (const YAML::Exception& error) {
    // What follows a colon quotes the file, which may hold a key.
    throw UsageError("{}: not valid YAML: {}", place(path, error.mark),
                     error.msg.substr(0, error.msg.find(':')));
  } catch (const Error& error) {
    throw UsageError("--config: {}", error.what());
  }
  const YAML::Node* found = nullptr;
  for (const YAML::Node& document : documents) {
    if (document.IsNull()) continue;
    if (!document.IsMap()) {
      throw UsageError("{}: expected a flag, a colon, a space and a value, such as `port: 8000`",
                       place(path, document.Mark()));
    }
    if (found != nullptr) {
      throw UsageError("{}: a second YAML document begins; look at the indentation and any ---",
                       place(path, document.Mark()));
    }
    found = &document;
  }
  return found != nullptr ? *found : YAML::Node();
}

}  // namespace

std::vector<GivenFlag> read_config_file(const std::string& path) {
  std::vector<GivenFlag> given;
  for (const auto& entry : load(path)) {
    const std::string origin = place(path, entry.first.Mark());
    try {
      GivenFlag one = read_entry(entry.first, entry.second);
      one.origin = origin;
      if (!one.values.empty()) given.push_back(std::move(one));
    } catch (const UsageError& error) {
      throw UsageError("{}: {}", origin, error.what());
    }
  }
  return given;
}

}  // namespace tenon
