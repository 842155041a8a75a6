// Renders chat templates for pytest: one JSON request a line in, one JSON reply a line out.
//
//   request  {"folder", "variables", "source"?, "continue"?, "threads"?}
//   reply    {"text", "parts"}, {"absent"}, {"model_error"} or {"request_error", "field"}

#include <future>
#include <iostream>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "text/template/chat_template.h"

namespace tenon {
namespace {

Json answer(const Json& request) {
  std::optional<std::string> source;
  if (request.contains("source")) source = request["source"].get<std::string>();
  const auto chat = ChatTemplate::load(request.at("folder").get<std::string>(), source);
  if (!chat) return {{"absent", true}};

  const Json& variables = request.at("variables");
  const auto render = [&] { return chat->render(variables, request.value("continue", false)); };
  std::vector<std::future<std::string>> others(request.value("threads", 1) - 1);
  for (auto& other : others) other = std::async(std::launch::async, render);
  const std::string text = render();
  for (auto& other : others) {
    if (other.get() != text) return {{"threads_disagree", true}};
  }
  return {{"text", text}, {"parts", chat->wants_content_parts(variables.contains("tools"))}};
}

}  // namespace
}  // namespace tenon

int main() {
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    tenon::Json reply;
    try {
      reply = tenon::answer(tenon::parse_json(line, "the request"));
    } catch (const tenon::ModelError& error) {
      reply = {{"model_error", error.what()}};
    } catch (const tenon::RequestError& error) {
      reply = {{"request_error", error.what()}, {"field", error.field()}};
    }
    std::cout << reply.dump() << '\n' << std::flush;
  }
}
