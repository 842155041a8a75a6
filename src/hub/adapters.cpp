#include "hub/adapters.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include "base/environment.h"
#include "checkpoint/config.h"
#include "hub/model_files.h"
#include "hub/names.h"

namespace tenon {

namespace fs = std::filesystem;

fs::path find_adapter(const std::string& adapter, const HubOptions& options, ModelParts parts) {
  if (adapter.find('\0') != std::string::npos) throw ModelError("an adapter's path cannot hold a zero byte");
  parts.config = false;
  parts.adapter = true;
  // A shell leaves the tilde in name=~/folder as it is.
  const std::string path = adapter.starts_with("~/") ? first_variable({"HOME"}) + adapter.substr(1) : adapter;
  return find_model(path, parts, options);
}

BaseOfAdapter read_adapter_base(const std::string& adapter, const fs::path& folder) {
  constexpr int kUsualRank = 8;
  const std::string key = "base_model_name_or_path";
  const Config config = Config::read_other(folder / hub::kAdapterConfigFile);
  BaseOfAdapter base{config.text(key, ""), config.text("revision", HubOptions().revision),
                     config.count("r", kUsualRank)};
  const Config ranks = config.part("rank_pattern");
  for (const auto& [pattern, rank] : ranks.json().items())
    base.rank = std::max(base.rank, ranks.count(pattern));

  const auto refuse = [&](std::string_view reason) {
    config.reject(key, fmt::format("{}; name the base yourself: tenon serve BASE --lora-modules NAME={}",
                                   reason, adapter));
  };
  if (base.model.empty()) refuse("the adapter does not say what it was trained on");
  std::error_code ignored;
  const bool is_folder = fs::is_directory(base.model, ignored);
  if (is_downloaded(adapter, folder)) {
    // A stranger's file must not choose which of this machine's folders is read and served.
    if (is_folder || !hub::is_repository_name(base.model))
      refuse("a downloaded adapter may not name a folder");
  } else if (!is_folder && fs::is_directory(folder / base.model, ignored)) {
    base.model = folder / base.model;
  } else if (!is_folder && !hub::is_repository_name(base.model)) {
    refuse("there is no such folder on this machine");
  }
  return base;
}

}  // namespace tenon
