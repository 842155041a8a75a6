#pragma once

#include <filesystem>
#include <map>
#include <string>

// What a model's folder says about chat. Both functions throw ModelError.
namespace tenon::jinja {

struct TemplateSource {
  std::string text;
  std::string origin;  // For errors.
};

// By name. A model with one template calls it "default".
std::map<std::string, TemplateSource> read_templates(const std::filesystem::path& folder);

// "bos_token" and the like, with their text.
std::map<std::string, std::string> read_special_tokens(const std::filesystem::path& folder);

}  // namespace tenon::jinja
