#include "hub/linked_models.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/config.h"
#include "checkpoint/safetensors.h"
#include "hub/names.h"

namespace tenon {

struct LinkedModels::Part {
  const char* id_key;
  const char* revision_key;
  const char* config_key;
  bool is_audio;
  // A checkpoint may hold only the tensors that training changed. One that has these has the whole part.
  std::array<const char*, 2> landmarks;
};

namespace {

namespace fs = std::filesystem;

constexpr ModelParts kWeights{.tokenizer = false};
// For a configuration that has a stand-in, a machine without a network should not wait long.
constexpr std::chrono::seconds kShortWait(3);

bool is_ultravox(const Config& config) {
  return config.text("model_type", "") == "ultravox" ||
         std::ranges::count(config.texts("architectures"), "UltravoxModel") > 0;
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

std::string way_out(const char* id_key) {
  return fmt::format(R"(--hf-overrides '{{"{}": "MODEL"}}' names another copy)", id_key);
}

}  // namespace

LinkedModels::LinkedModels(const std::string& model, const fs::path& folder, std::string_view overrides,
                           const HubOptions& options)
    : folder_(folder) {
  static constexpr std::array<Part, 2> kParts{{
      {"text_model_id",
       "text_model_revision",
       "text_config",
       false,
       {"language_model.model.embed_tokens.weight", "language_model.model.norm.weight"}},
      {"audio_model_id",
       "audio_model_revision",
       "audio_config",
       true,
       {"audio_tower.embed_positions.weight", "audio_tower.conv1.weight"}},
  }};
  const Config config = Config::read(folder, overrides);
  if (!is_ultravox(config)) return;
  const Config given = Config::parse(overrides.empty() ? "{}" : overrides);

  for (const Part& part : kParts) {
    const std::string id = config.text(part.id_key, "");
    if (id.empty()) continue;
    Link& link = links_.emplace_back(Link{&part, id, options, {}});
    link.options.revision = config.text(part.revision_key, HubOptions().revision);
    const bool from_user = given.has(part.id_key);
    // A stranger's file must not choose which of this machine's folders are read and served.
    link.options.names_only = !from_user && is_downloaded(model, folder);
    if (!from_user && !link.options.names_only && is_folder(folder / id)) link.model = folder / id;

    const bool has_stand_in = !from_user && !given.has(part.revision_key) && config.has(part.config_key);
    HubOptions first_try = link.options;
    if (has_stand_in) first_try.only_attempt = kShortWait;
    try {
      link.folder = find_configuration(link.model, first_try);
    } catch (const ModelError& error) {
      if (!has_stand_in) {
        throw ModelError("cannot get the configuration of {}: {}; {}", part.id_key, error.what(),
                         way_out(part.id_key));
      }
      log::info("Using the {} inside config.json, as that of {} cannot be had: {}", part.config_key,
                part.id_key, error.what());
    }
  }
}

std::map<std::string, fs::path> LinkedModels::folders() const {
  std::map<std::string, fs::path> found;
  for (const Link& link : links_) {
    if (link.folder) found[link.part->config_key] = *link.folder;
  }
  return found;
}

void LinkedModels::fetch_weights(bool with_audio, const std::function<void()>& before_download) {
  if (links_.empty()) return;
  const std::vector<std::string> held = Safetensors(folder_).others_than({});
  const auto is_held = [&](const char* name) { return std::ranges::count(held, name) > 0; };
  std::vector<Link*> needed;
  for (Link& link : links_) {
    if (link.part->is_audio && !with_audio) continue;
    if (!std::ranges::all_of(link.part->landmarks, is_held)) needed.push_back(&link);
  }

  const auto find = [](Link& link, bool weights) {
    try {
      link.folder = weights ? find_model(link.model, kWeights, link.options)
                            : find_configuration(link.model, link.options);
    } catch (const ModelError& error) {
      throw ModelError("the checkpoint lacks the weights of {}, and they cannot be had: {}; {}",
                       link.part->id_key, error.what(), way_out(link.part->id_key));
    }
  };
  bool downloads = false;
  for (Link* link : needed) {
    if (!link->folder) find(*link, false);
    downloads = downloads || !is_on_disk(link->model, kWeights, link->options);
  }
  if (downloads) before_download();
  for (Link* link : needed) find(*link, true);
  for (const Link& link : links_) {
    if (!link.folder || !is_downloaded(link.model, *link.folder)) continue;
    log::info(R"(Using commit {0} of {1}; --hf-overrides '{{"{2}": "{0}"}}' pins it)",
              link.folder->filename().string(), link.model, link.part->revision_key);
  }
}

}  // namespace tenon
