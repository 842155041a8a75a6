#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "flags/options.h"
#include "hub/hub.h"

// One table defines every flag. The command line, Python's keywords, --config files, --help and the manual's
// tables are all read from it.
namespace tenon {

class FlagValue;

// Everything that the flags say.
struct ServeSettings {
  ServeOptions serve;
  HubOptions hub;
  std::string tokenizer;           // empty: the model's
  std::string tokenizer_revision;  // empty: the model's revision for its own tokenizer, else "main"
  // From VLLM_CPU_KVCACHE_SPACE. It counts only if the device turns out to be the CPU.
  std::optional<uint64_t> cpu_cache_bytes;
  bool has_seed = false;  // whether --seed is given
  bool on_ray = false;    // --distributed-executor-backend ray
  // The flags that were given but have no effect, for a log line.
  std::vector<std::string> without_effect;
  // Those that have one, whether from the command line, a file or the environment, with secrets masked.
  std::vector<std::string> resolved;
};

struct Flag {
  enum class Arity {
    kSwitch,  // also has a --no- form, and takes =true or =false
    kOne,
    kMany,
  };
  enum class Support { kHonoured, kNothingToDo, kRefused };

  std::string_view name;  // without dashes in front, and with dashes between words
  Arity arity = Arity::kOne;
  std::string_view placeholder;
  std::string_view default_value;  // as a user would write it; empty if it cannot be written
  std::string_view help;           // with `code` as in Markdown; for a flag that is not honoured, the reason
  // Only honoured flags have it, unless they stand for other flags. Throws UsageError.
  void (*apply)(ServeSettings& settings, const FlagValue& value) = nullptr;
  std::string_view alias;  // a whole other spelling, such as "-tp"
  Support support = Support::kHonoured;
  // Values at which a refused flag asks for nothing, and so is accepted.
  std::vector<std::string_view> harmless;
  std::string_view group;
  // For a shorthand: the arguments that take its place. Throws UsageError.
  std::vector<std::string> (*expand)(const FlagValue& value) = nullptr;
  const char* variable = nullptr;  // of the environment, which gives the value if nothing else does
  bool secret = false;             // its value is never shown

  // Such a flag can also be given a key at a time: --limit-mm-per-prompt.image 2.
  bool takes_json() const { return placeholder == "JSON"; }
  // It has no meaning for an engine inside a Python program.
  bool is_for_server() const { return group == "Server" || group == "Access"; }
};

const std::vector<Flag>& serve_flags();

// The flag that `name`, with its dashes in front, stands for. Throws UsageError, which suggests a near one.
const Flag& find_flag(std::string name);

// One flag as it was given, on a command line or anywhere else. A switch has the value "true" or "false".
struct GivenFlag {
  const Flag* flag;
  std::vector<std::string> values;
  std::string keys;    // what followed the name, such as ".image.count", if it sets one member of an object
  std::string origin;  // a file and line, or a variable; empty for the command line
};

// Whether -h or --help is among them.
bool asks_for_help(std::span<const std::string> arguments);

// Splits the arguments that follow `tenon serve`. Throws UsageError.
std::vector<GivenFlag> split_arguments(std::span<const std::string> arguments);

// A later flag overrides an earlier one. Any of them overrides the --config files, which override the
// environment. Throws UsageError.
ServeSettings resolve_flags(std::span<const GivenFlag> given);

// The names of the VLLM_* variables that are set and that Tenon does not read, sorted.
std::vector<std::string> ignored_variables();

// What `tenon serve --help` and `tenon plan --help` say about the flags. With --help=all among
// `arguments`, it also names those that are not honoured.
std::string describe_flags(std::span<const std::string> arguments = {});

}  // namespace tenon
