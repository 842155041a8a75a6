#include "cli/serve_command.h"

#include <algorithm>

#include "base/log.h"
#include "cli/terminal.h"
#include "frontend/flags.h"
#include "hub/hub.h"
#include "server/serve.h"

namespace tenon::cli {
namespace {

struct Folders {
  std::filesystem::path model;
  std::filesystem::path tokenizer;
};

Folders find_folders(const ServeSettings& settings) {
  const std::string& model = settings.serve.model;
  const std::string& tokenizer = settings.tokenizer.empty() ? model : settings.tokenizer;
  HubOptions tokenizer_hub = settings.hub;
  if (tokenizer != model) tokenizer_hub.revision = HubOptions().revision;
  if (!settings.tokenizer_revision.empty()) tokenizer_hub.revision = settings.tokenizer_revision;

  const bool wanted = !settings.serve.frontend.skip_tokenizer_init;
  const bool apart = wanted && (tokenizer != model || tokenizer_hub.revision != settings.hub.revision);
  const bool weights = settings.serve.engine.load_format != LoadFormat::kDummy;
  Folders folders;
  // First, so that a mistake in its name shows before a long download.
  if (apart) folders.tokenizer = find_model(tokenizer, {.config = false, .weights = false}, tokenizer_hub);
  folders.model = find_model(model, {.tokenizer = wanted && !apart, .weights = weights}, settings.hub);
  if (!apart) folders.tokenizer = folders.model;
  return folders;
}

bool asks_for_help(const std::string& argument) {
  return argument == "-h" || argument == "--help" || argument.starts_with("--help=");
}

}  // namespace

void run_serve(std::span<const std::string> arguments) {
  if (std::ranges::any_of(arguments, asks_for_help)) {
    print(describe_flags());
    return;
  }
  const ServeSettings settings = resolve_flags(split_arguments(arguments));
  std::string without_effect;
  for (const std::string& flag : settings.without_effect) {
    without_effect += (without_effect.empty() ? "" : ", ") + flag;
  }
  if (!without_effect.empty()) log::info("Tenon has nothing to do for {}", without_effect);
  const Folders folders = find_folders(settings);
  serve(settings.serve, folders.model, folders.tokenizer);
}

}  // namespace tenon::cli
