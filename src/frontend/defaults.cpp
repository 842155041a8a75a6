#include "frontend/defaults.h"

#include <algorithm>
#include <array>

#include "base/files.h"
#include "frontend/document.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFileName = "generation_config.json";
constexpr auto kOverridable =
    std::to_array<std::string_view>({"temperature", "top_p", "top_k", "min_p", "presence_penalty",
                                     "frequency_penalty", "repetition_penalty", "max_new_tokens"});

template <typename Failure, typename Reader>
void read_text(std::string_view text, std::string_view source, const Reader& read) {
  try {
    read(Document(text, "the text").root());
  } catch (const RequestError& error) {
    throw Failure("{}: {}", source, error.what());
  }
}

template <typename Reader>
void read_if_present(const fs::path& path, const Reader& read) {
  std::error_code ignored;
  if (fs::exists(path, ignored)) read_text<ModelError>(read_file(path), path.string(), read);
}

void read_sampling(const Field& source, GenerationDefaults& defaults, bool from_operator) {
  read_shared_sampling_fields(source, defaults.sampling);
  if (const Field count = source["max_new_tokens"]) {
    if (count.as<int>() < 1) count.reject_type("at least 1");
    defaults.max_tokens = count.as<int>();
    if (from_operator) defaults.max_tokens_cap = defaults.max_tokens;
  }
}

void read_eos(const Field& source, std::vector<TokenId>& ids) {
  const Field eos = source["eos_token_id"];
  if (eos) ids = eos.is_array() ? eos.as<std::vector<TokenId>>() : std::vector{eos.as<TokenId>()};
}

}  // namespace

void read_shared_sampling_fields(const Field& source, SamplingParams& params) {
  source["temperature"].read(params.temperature);
  source["top_p"].read(params.top_p);
  source["top_k"].read(params.top_k);
  source["min_p"].read(params.min_p);
  source["presence_penalty"].read(params.presence_penalty);
  source["frequency_penalty"].read(params.frequency_penalty);
  source["repetition_penalty"].read(params.repetition_penalty);
}

GenerationDefaults load_generation_defaults(const fs::path& model_folder, const FrontendOptions& options,
                                            const EngineOptions& engine) {
  GenerationDefaults defaults;
  const auto take_eos = [&](const Field& source) {
    read_eos(source["text_config"], defaults.eos_token_ids);
    read_eos(source, defaults.eos_token_ids);
  };
  read_if_present(model_folder / "config.json", take_eos);
  if (const auto linked = engine.linked_models.find("text_config"); linked != engine.linked_models.end()) {
    read_if_present(linked->second / "config.json", take_eos);
    read_if_present(linked->second / kFileName, take_eos);
  }
  // End ids are facts about the model, not preferences, so --generation-config does not turn them off.
  read_if_present(model_folder / kFileName, [&](const Field& source) {
    take_eos(source);
    if (options.generation_config == "auto") read_sampling(source, defaults, false);
  });
  if (!engine.hf_overrides.empty()) read_text<UsageError>(engine.hf_overrides, "--hf-overrides", take_eos);

  if (options.generation_config != "auto" && options.generation_config != "vllm") {
    const fs::path path = fs::path(options.generation_config) / kFileName;
    if (std::error_code ignored; !fs::exists(path, ignored)) {
      throw UsageError("--generation-config takes auto, vllm or a folder, and there is no {}", path.string());
    }
    read_text<UsageError>(read_file(path), path.string(), [&](const Field& source) {
      take_eos(source);
      read_sampling(source, defaults, true);
    });
  }

  if (!options.override_generation_config.empty()) {
    const auto take_overrides = [&](const Field& source) {
      source.for_each_member([](const std::string& name, const Field& value) {
        if (std::ranges::count(kOverridable, name) == 0) value.reject("is not a default that Tenon can set");
      });
      read_sampling(source, defaults, true);
    };
    read_text<UsageError>(options.override_generation_config, "--override-generation-config", take_overrides);
  }
  return defaults;
}

}  // namespace tenon
