#include "cli/client_commands.h"

#include <vector>

#include "cli/line_reader.h"
#include "cli/terminal.h"

namespace tenon::cli {
namespace {

// Prints a reply as it arrives, and returns it.
std::string show_reply(const std::function<std::string(const ApiClient::TextSink&)>& request) {
  std::string reply;
  std::string finish_reason;
  try {
    finish_reason = request([&](std::string_view text) {
      print(text);
      reply += text;
    });
  } catch (const KeyboardInterrupt&) {
    finish_reason = "interrupted";
  } catch (const Error&) {
    if (!reply.empty()) print("\n");
    throw;
  }
  print("\n");
  if (finish_reason == "length") prompt("[cut off at the token limit; see --max-tokens]\n");
  if (finish_reason == "interrupted") prompt("[stopped]\n");
  return reply;
}

void answer_each(const ApiClient& client, const std::optional<std::string>& quick,
                 const std::function<void(const std::string&)>& answer) {
  if (quick) {
    answer(*quick);
    return;
  }
  LineReader lines;
  prompt(fmt::format("Using {}. Ctrl-C stops a reply, and Ctrl-D ends the session.\n", client.model()));
  while (const std::optional<std::string> line = lines.next()) {
    try {
      answer(*line);
    } catch (const Refusal& refusal) {
      // A person can try a shorter message; a script must not miss the failure.
      if (!is_interactive()) throw;
      print_failure(refusal.what());
    }
  }
}

}  // namespace

void run_chat(const ClientOptions& options, const std::optional<std::string>& system_prompt,
              const std::optional<std::string>& quick) {
  ApiClient client(options, throw_if_interrupted);
  std::vector<Message> history;
  if (system_prompt) history.push_back({"system", *system_prompt});
  answer_each(client, quick, [&](const std::string& line) {
    // A copy, so that a refused message is forgotten.
    std::vector<Message> messages = history;
    messages.push_back({"user", line});
    std::string reply = show_reply([&](const auto& sink) { return client.chat(messages, sink); });
    messages.push_back({"assistant", std::move(reply)});
    history = std::move(messages);
  });
}

void run_complete(const ClientOptions& options, const std::optional<std::string>& quick) {
  ApiClient client(options, throw_if_interrupted);
  answer_each(client, quick, [&](const std::string& line) {
    show_reply([&](const auto& sink) { return client.complete(line, sink); });
  });
}

}  // namespace tenon::cli
