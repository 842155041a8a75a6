#include "checkpoint/quantized/layer_rules.h"

#include <pcre2.h>

#include <fnmatch.h>
#include <algorithm>
#include <memory>
#include <new>

namespace tenon {
namespace {

// Names are short, so only a pattern that backtracks exponentially takes this many.
constexpr uint32_t kMostSteps = 100'000;

template <typename Test>
LayerTest any_spelling(Test test) {
  return
      [test = std::move(test)](const LayerName& layer) { return std::ranges::any_of(layer.spellings, test); };
}

int match(const pcre2_code* code, const std::string& name) {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, void (*)(pcre2_match_context*)> limits(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!data || !limits) throw std::bad_alloc();
  pcre2_set_match_limit(limits.get(), kMostSteps);
  return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(name.data()), name.size(), 0, 0, data.get(),
                     limits.get());
}

}  // namespace

LayerTest of_kind(std::vector<LayerName::Kind> kinds) {
  return [kinds = std::move(kinds)](const LayerName& layer) {
    return std::ranges::count(kinds, layer.kind) > 0;
  };
}

LayerTest named(std::string name) {
  return any_spelling([name = std::move(name)](const std::string& spelling) { return spelling == name; });
}

LayerTest name_contains(std::string text) {
  return any_spelling(
      [text = std::move(text)](const std::string& spelling) { return spelling.find(text) != spelling.npos; });
}

LayerTest name_has_path(const std::string& path) {
  return any_spelling([dotted = "." + path + "."](const std::string& spelling) {
    return ("." + spelling + ".").find(dotted) != spelling.npos;
  });
}

LayerTest name_fits(std::string wildcards) {
  return any_spelling([wildcards = std::move(wildcards)](const std::string& spelling) {
    return fnmatch(wildcards.c_str(), spelling.c_str(), FNM_NOESCAPE) == 0;
  });
}

LayerTest lies_in(std::set<std::string> paths) {
  return any_spelling([paths = std::move(paths)](const std::string& spelling) {
    for (size_t end = spelling.size(); end != spelling.npos && end > 0; end = spelling.rfind('.', end - 1)) {
      if (paths.contains(spelling.substr(0, end))) return true;
    }
    return false;
  });
}

LayerTest name_matches(const std::string& pattern, const Config& config, const std::string& key) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  const std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(pattern.data()), pattern.size(), PCRE2_ANCHORED, &error,
                    &offset, nullptr),
      pcre2_code_free);
  if (!code) config.reject(key, fmt::format("{} is not a regular expression", pattern));
  return any_spelling([=](const std::string& spelling) {
    const int result = match(code.get(), spelling);
    if (result < PCRE2_ERROR_NOMATCH) {
      config.reject(key, fmt::format("{} takes too long to match with {}", pattern, spelling));
    }
    return result >= 0;
  });
}

}  // namespace tenon
