#include <algorithm>
#include "base/error.h"
#include "flags/serving_table.h"
#include "flags/value.h"

namespace tenon {
namespace {

using enum Flag::Arity;
using S = ServeSettings&;
using V = const FlagValue&;

LoraModule read_module(V v) {
  LoraModule module;
  if (v.looks_like_object()) {
    v.for_each_member([&](const std::string& key, V member) {
      if (key == "name" || key == "path") {
        (key == "name" ? module.name : module.path) = member.text() == "null" ? "" : member.text();
      } else if (key == "base_model_name") {
        module.base_model_name = member.text();
      } else if (key !=
                 "is_3d_lora_weight") {  // It describes experts' adapters, which are refused as they load.
        throw UsageError("{} is not supported; the keys are name, path and base_model_name", member.source());
      }
    });
  } else if (const size_t equals = v.text().find('='); equals != std::string::npos) {
    module = {.name = v.text().substr(0, equals), .path = v.text().substr(equals + 1)};
  }
  if (module.name.empty() || module.path.empty()) v.reject(R"(NAME=PATH or {"name": NAME, "path": PATH})");
  return module;
}

void set_modules(S s, V v) {
  std::vector<LoraModule>& modules = s.serve.frontend.adapters.modules;
  // Scripts pass an empty variable for none.
  for (const std::string& text : v.texts()) {
    if (text.empty() || text == "None" || text == "[]") continue;
    LoraModule module = read_module(FlagValue(v.source(), {&text, 1}));
    if (std::ranges::count(modules, module.name, &LoraModule::name) > 0) {
      throw UsageError("{} gives the name '{}' twice", v.source(), excerpt(module.name));
    }
    modules.push_back(std::move(module));
  }
}

}  // namespace

// clang-format off
std::vector<Flag> lora_flags() {
  return {
      {"enable-lora", kSwitch, "", "false", "Plan room for LoRA adapters",
       [](S s, V v) { s.serve.engine.lora.enabled = v.boolean(); }},
      {"lora-modules", kMany, "NAME=PATH...", "",
       R"(Adapters to serve, each a folder or a Hugging Face name, also as `{"name": NAME, "path": PATH}`. )"
       "It implies `--enable-lora`",
       set_modules},
      {"max-loras", kOne, "N", "1", "The most adapters in one step; requests for others wait their turn",
       [](S s, V v) { s.serve.engine.lora.max_loras = v.integer(); }},
      {"max-lora-rank", kOne, "N", "16", "The highest rank that an adapter may have, up to 512",
       [](S s, V v) { s.serve.engine.lora.max_lora_rank = v.integer(); }},
      {"max-cpu-loras", kOne, "N", "",
       "The adapters whose weights stay in host memory, by default `--max-loras`; others are read again when used",
       [](S s, V v) { if (!v.is_none()) s.serve.engine.lora.max_cpu_loras = v.integer(); }},
      {"lora-dtype", kOne, "TYPE", "auto", "`auto` or the model's own type, in which adapters are always stored",
       [](S s, V v) { s.serve.frontend.adapters.dtype = v.dtype(); }},
  };
}
// clang-format on

}  // namespace tenon
