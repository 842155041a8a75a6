#include "text/tokenizer/tokenizer_config.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <map>
#include <set>

namespace tenon::tokenization {
namespace {

// In the order in which transformers adds those that the tokenizer lacks.
constexpr std::array<std::string_view, 7> kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                    "pad_token", "cls_token", "mask_token"};

// tokenizer_config.json, under special_tokens_map.json where that applies.
struct Settings {
  Field config;
  std::optional<Field> overrides;

  bool has(std::string_view key) const { return config.has(key) || (overrides && overrides->has(key)); }
  Field operator[](std::string_view key) const {
    return overrides && overrides->has(key) ? (*overrides)[key] : config[key];
  }
};

// Special tokens that have a role, such as eos_token or a model's own image_token.
std::vector<AddedToken> named_tokens(const Settings& settings, const TokenizerClass& named_class) {
  std::vector<AddedToken> tokens;
  const auto add = [&](const Field& field) {
    if (field.present()) tokens.push_back(AddedToken::read(field, true));
  };
  // A decoder's default end token is not added: a vocabulary that lacks it has no use for it.
  const bool has_defaults = named_class.family != TokenizerClass::Family::kOther;
  for (const std::string_view role : kRoles) {
    add(has_defaults && !settings.has(role) ? named_class.default_tokens[role] : settings[role]);
  }
  for (const auto& [key, field] : settings.config.members()) {
    if (key.ends_with("_token") && field.is_string() && std::ranges::count(kRoles, key) == 0) add(field);
  }
  if (const Field extra = settings["extra_special_tokens"]; extra.is_object()) {
    for (const auto& [key, field] : extra.members()) add(field);
  }
  for (AddedToken& token : tokens) token.special = true;
  return tokens;
}

std::vector<AddedToken> extra_tokens(const Settings& settings) {
  const Field extra = settings["extra_special_tokens"];
  const bool listed = extra.is_array() && !extra.items().empty();
  std::vector<AddedToken> tokens;
  for (const Field& item : (listed ? extra : settings["additional_special_tokens"]).items()) {
    tokens.push_back(AddedToken::read(item, true));
  }
  return tokens;
}

std::map<int64_t, AddedToken> read_added_tokens_decoder(const Field& decoder) {
  std::map<int64_t, AddedToken> tokens;
  for (const auto& [key, field] : decoder.members()) {
    int64_t id = 0;
    const auto [end, error] = std::from_chars(key.data(), key.data() + key.size(), id);
    if (error != std::errc() || end != key.data() + key.size()) field.fail("must have an id as its key");
    tokens[id] = AddedToken::read(field, false);
  }
  return tokens;
}

// The tokens of added_tokens.json that tokenizer.json does not list.
std::map<int64_t, AddedToken> read_added_tokens_file(const Field& file, const std::set<std::string>& listed,
                                                     const std::vector<AddedToken>& specials) {
  std::map<int64_t, AddedToken> tokens;
  for (const auto& [content, id] : file.members()) {
    if (listed.contains(content)) continue;
    const bool special = std::ranges::count(specials, content, &AddedToken::content) > 0;
    tokens[id.integer()] = {.content = content, .special = special, .normalized = !special};
  }
  return tokens;
}

std::optional<bool> optional_flag(const Field& field) {
  return field.present() ? std::optional(field.boolean_or(false)) : std::nullopt;
}

}  // namespace

TokenizerConfig read_tokenizer_config(const std::filesystem::path& folder, const TokenizerClass& named_class,
                                      const Field& listed) {
  Settings settings{named_class.config, std::nullopt};
  if (const Field split = settings["split_special_tokens"]; split.boolean_or(false))
    split.unsupported("false");
  // added_tokens_decoder took the place of special_tokens_map.json and added_tokens.json.
  const Field decoder = settings["added_tokens_decoder"];
  if (!decoder.present()) settings.overrides = Field::read_optional(folder / "special_tokens_map.json");
  const std::vector<AddedToken> named = named_tokens(settings, named_class);
  std::vector<AddedToken> specials = named;
  for (AddedToken& token : extra_tokens(settings)) specials.push_back(std::move(token));

  TokenizerConfig result;
  std::set<std::string> contents;
  const auto add = [&](AddedToken token) {
    contents.insert(token.content);
    result.added_tokens.push_back(std::move(token));
  };
  for (const Field& item : listed.items()) add(AddedToken::read(item, false));

  const size_t listed_count = result.added_tokens.size();
  for (auto& [id, token] :
       decoder.present()
           ? read_added_tokens_decoder(decoder)
           : read_added_tokens_file(Field::read_optional(folder / "added_tokens.json"), contents, specials)) {
    // A role makes a token special, unless both files agree that it is not.
    if (!token.special && std::ranges::count(named, token.content, &AddedToken::content) > 0) {
      token.special =
          std::count(result.added_tokens.begin(), result.added_tokens.begin() + listed_count, token) == 0;
    }
    add(std::move(token));
  }
  for (const AddedToken& token : specials) {
    if (!contents.contains(token.content)) add(token);
  }

  const Field eos =
      settings.has("eos_token") ? settings["eos_token"] : named_class.default_tokens["eos_token"];
  if (eos.present()) result.end_tokens.push_back(AddedToken::read(eos, true).content);
  result.add_bos_token = optional_flag(settings["add_bos_token"]);
  result.add_eos_token = optional_flag(settings["add_eos_token"]);
  return result;
}

}  // namespace tenon::tokenization
