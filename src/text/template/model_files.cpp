#include "text/template/model_files.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/json.h"
#include "text/tiktoken.h"

namespace tenon::jinja {
namespace {

namespace fs = std::filesystem;
using Sources = std::map<std::string, TemplateSource>;
using Tokens = std::map<std::string, std::string>;

// A broken link counts, so that an unfinished download is reported instead of passed over.
bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

Json read_if_present(const fs::path& path) {
  return is_present(path) ? read_json_file(path) : Json::object();
}

// Null if `object` is not an object or has no such key.
const Json* member(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

Sources from_template_files(const fs::path& folder) {
  Sources sources;
  const auto add = [&](const std::string& name, const fs::path& path) {
    sources[name] = {read_file(path), path.string()};
  };
  try {
    if (is_present(folder / "chat_template.jinja")) add("default", folder / "chat_template.jinja");
    if (const fs::path more = folder / "additional_chat_templates"; fs::is_directory(more)) {
      for (const fs::path& path : fs::directory_iterator(more)) {
        if (path.extension() == ".jinja") add(path.stem().string(), path);
      }
    }
  } catch (const std::runtime_error& error) {
    throw ModelError("{}", error.what());
  }
  return sources;
}

Sources from_config(const fs::path& path) {
  const Json config = read_if_present(path);
  const Json* field = member(config, "chat_template");
  if (!field || (field->is_string() && field->get_ref<const std::string&>().empty())) return {};
  if (field->is_string()) return {{"default", {field->get<std::string>(), path.string()}}};

  const auto as_string = [&](const Json* value) {
    if (value && value->is_string()) return value->get<std::string>();
    throw ModelError("{}: chat_template must be a string, or a list of objects with a name and a template",
                     path.string());
  };
  Sources sources;
  for (const auto& item : field->items()) {
    const bool keyed = field->is_object();
    const std::string name = keyed ? item.key() : as_string(member(item.value(), "name"));
    sources[name] = {as_string(keyed ? &item.value() : member(item.value(), "template")),
                     fmt::format("{} (\"{}\")", path.string(), name)};
  }
  return sources;
}

// A token is a string, or an object with the string as its content. Flags such as add_bos_token are neither.
void add_token(Tokens& tokens, const std::string& name, const Json& token) {
  const Json* content = token.is_object() ? member(token, "content") : &token;
  if (content && content->is_string()) tokens[name] = content->get<std::string>();
}

void add_tokens(Tokens& tokens, const Json& config) {
  for (const auto& item : config.items()) {
    if (item.key().ends_with("_token")) add_token(tokens, item.key(), item.value());
  }
  for (const char* key : {"extra_special_tokens", "model_specific_special_tokens"}) {
    const Json* named = member(config, key);
    if (!named || !named->is_object()) continue;
    for (const auto& item : named->items()) add_token(tokens, item.key(), item.value());
  }
}

}  // namespace

Sources read_templates(const fs::path& folder) {
  Sources sources = from_template_files(folder);
  // A processor's file. Where there is one, the tokenizer's template knows nothing of images or audio.
  if (sources.empty()) sources = from_config(folder / "chat_template.json");
  if (sources.empty()) sources = from_config(folder / "tokenizer_config.json");
  return sources;
}

Tokens read_special_tokens(const fs::path& folder) {
  const Json config = read_if_present(folder / "tokenizer_config.json");
  Tokens tokens;
  if (tiktoken::is_used_by(folder)) tokens["bos_token"] = tokens["eos_token"] = tiktoken::kEndOfText;
  add_tokens(tokens, config);
  // The older file wins, unless the config is of the newer kind that replaced it.
  if (!config.contains("added_tokens_decoder")) {
    add_tokens(tokens, read_if_present(folder / "special_tokens_map.json"));
  }
  return tokens;
}

}  // namespace tenon::jinja
