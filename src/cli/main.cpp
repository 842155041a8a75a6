#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <csignal>
#include <new>

#include "base/error.h"
#include "cli/client_commands.h"
#include "cli/collect_env.h"
#include "cli/interrupted.h"
#include "cli/plan_command.h"
#include "cli/serve_command.h"
#include "cli/terminal.h"
#include "cli/tool_flags.h"
#include "hub/adapters.h"
#include "hub/hub.h"
#include "hub/linked_models.h"
#include "hub/names.h"

namespace tenon::cli {
namespace {

// The flags of every command but `serve` and `plan`, which have a table of their own.
// With the models that it builds on.
std::filesystem::path download_model(const std::string& model, HubOptions hub) {
  const auto download_whole = [&](const std::string& name) {
    std::filesystem::path folder = find_model(name, {}, hub);
    LinkedModels(name, folder, "", hub).fetch_weights(true, [] {});
    return folder;
  };
  try {
    return download_whole(model);
  } catch (const IsAdapter& error) {
    if (error.name() != model) throw;
  }
  std::filesystem::path folder = find_adapter(model, hub, {});
  const BaseOfAdapter base = read_adapter_base(model, folder);
  hub.revision = base.revision;
  download_whole(base.model);
  return folder;
}

struct Arguments {
  ClientOptions client;
  std::optional<std::string> system_prompt;
  std::optional<std::string> quick;
  std::string model;
  std::string download_dir;
  // Nobody is waiting for a first token here, so a slow hub is worth waiting for.
  HubOptions hub{.update_check = std::chrono::seconds(5)};
};

CLI::App* add_client(CLI::App& app, const char* name, const char* description, Arguments& arguments) {
  CLI::App* command = app.add_subcommand(name, description);
  ClientOptions& client = arguments.client;
  command->add_option("--url", client.url, "The server's address")->capture_default_str();
  command->add_option("--model-name", client.model_name,
                      "The model or adapter; by default the server's first");
  command->add_option("--api-key", client.api_key, "The server's key; by default OPENAI_API_KEY");
  command->add_option("--max-tokens", client.max_tokens, "The longest reply; by default the server's limit");
  command->add_option("-q,--quick", arguments.quick, "Print the reply to this text, and exit");
  return command;
}

void add_commands(CLI::App& app, Arguments& arguments) {
  app.add_subcommand("serve", "Serve a model through the OpenAI API");
  app.add_subcommand("plan", "Show whether and how a model fits, from its configuration alone");

  add_client(app, "chat", "Chat with a running server", arguments)
      ->callback([&] { run_chat(arguments.client, arguments.system_prompt, arguments.quick); })
      ->add_option("--system-prompt", arguments.system_prompt, "A system message to begin with");

  add_client(app, "complete", "Have a running server continue each line of text", arguments)->callback([&] {
    run_complete(arguments.client, arguments.quick);
  });

  CLI::App* download = app.add_subcommand("download", "Download a model, and print its folder");
  download->add_option("MODEL", arguments.model, "A Hugging Face name")->required();
  download->add_option("--revision", arguments.hub.revision, "A branch, tag or commit")
      ->capture_default_str();
  download->add_option("--download-dir", arguments.download_dir, "A cache folder in place of Hugging Face's");
  download->add_option("--hf-token", arguments.hub.token, "For private and gated models; prefer HF_TOKEN");
  download->add_option("--ignore-patterns", arguments.hub.ignore_patterns,
                       "Files of weights that must not be fetched");
  download->callback([&] {
    arguments.hub.download_dir = arguments.download_dir;
    print(download_model(arguments.model, arguments.hub).string() + "\n");
  });

  add_tool_commands(app);

  app.add_subcommand("collect-env", "Describe this build and machine, for a bug report")->callback([] {
    print(collect_env());
  });
}

// CLI11 can ignore underscores, but cannot take them for dashes.
std::string with_dashes(std::string word) {
  const auto name_end = std::ranges::find_if(word, [](char c) { return c == '=' || c == '.'; });
  if (word.starts_with("--") && std::find(word.begin(), name_end, ' ') == name_end) {
    std::replace(word.begin(), name_end, '_', '-');
  }
  return word;
}

void require_command(const CLI::App& app, const std::vector<std::string>& words) {
  std::string commands;
  for (const CLI::App* command : app.get_subcommands({})) {
    if (!words.empty() && command->check_name(words.front())) return;
    commands += (commands.empty() ? "" : ", ") + command->get_name();
  }
  if (words.empty()) throw UsageError("no command was given; the commands are {}", commands);
  if (words.front().starts_with('-') && app.get_option_no_throw(words.front()) != nullptr) return;
  throw UsageError("'{}' is not a command; the commands are {}", hub::one_line(words.front()), commands);
}

void run_other(const std::vector<std::string>& words) {
  CLI::App app(
      "Tenon serves language, vision and audio models. `tenon COMMAND --help` lists a command's flags.",
      "tenon");
  app.set_version_flag("-v,--version", "tenon " TENON_VERSION);
  app.option_defaults()->take_last();
  app.require_subcommand(0, 1);
  Arguments arguments;
  add_commands(app, arguments);
  require_command(app, words);
  std::vector<std::string> reversed;
  std::transform(words.rbegin(), words.rend(), std::back_inserter(reversed), with_dashes);
  try {
    app.parse(reversed);
  } catch (const CLI::CallForHelp&) {
    print(app.help());
  } catch (const CLI::CallForVersion& version) {
    print(fmt::format("{}\n", version.what()));
  } catch (const CLI::ParseError& error) {
    throw UsageError("{}; see `tenon {} --help`", hub::one_line(error.what()), words.front());
  }
}

// Returns the exit status.
int run(const std::vector<std::string>& words) {
  const std::string command = words.empty() ? "" : words.front();
  if (command == "plan") return run_plan(std::span(words).subspan(1)) ? 0 : 1;
  if (command == "serve") {
    run_serve(std::span(words).subspan(1));
  } else {
    run_other(words);
  }
  return 0;
}

}  // namespace
}  // namespace tenon::cli

int main(int argc, char** argv) {
  // A closed pipe or a file-size limit then fails a write, which is reported, instead of killing the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return tenon::cli::run({argv + 1, argv + argc});
  } catch (const tenon::UsageError& error) {
    tenon::cli::print_failure(error.what());
    return 2;
  } catch (const tenon::cli::Interrupted& stop) {
    tenon::cli::print_failure(stop.what());
    return 128 + stop.signal();
  } catch (const std::bad_alloc&) {
    tenon::cli::print_failure("out of memory");
  } catch (const std::exception& error) {
    tenon::cli::print_failure(error.what());
  }
  // From `plan`, 1 means that the model does not fit, and nothing else.
  return argc > 1 && std::string_view(argv[1]) == "plan" ? 2 : 1;
}
