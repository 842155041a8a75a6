// Input: a byte that chooses a route, and a body. It is read and checked, but nothing is generated or
// fetched.
#include "frontend/document.h"
#include "frontend/unsupported.h"
#include "fuzz.h"
#include "server/api_call.h"
#include "server/token_routes.h"

namespace tenon::fuzz {
namespace {

FrontendOptions with_parsers() {
  FrontendOptions options{.served_model_names = {"model"}};
  options.enable_auto_tool_choice = true;
  options.tool_call_parser = "hermes";
  options.reasoning_parser = "qwen3";
  return options;
}

}  // namespace

void run(std::string_view input) {
  static const std::filesystem::path folder = models_folder() / "chat";
  static const Frontend frontend(folder, folder, {.load_format = LoadFormat::kDummy, .threads = 1},
                                 with_parsers());
  const int route = take_byte(input) % 4;
  WorkLease lease(frontend.pool());
  const HttpRequest http{.request_id = "id",
                         .admission = std::make_unique<Admission>(frontend.pool(), [] {})};
  try {
    lease.add(Document::bytes_to_parse(input), "");
    const Document document(input, "The request body");
    const Field body = document.root();
    refuse_unsupported_fields(body);
    if (route == 0) read_chat_call(frontend, body, nullptr, read_reply_options(frontend, http, body), lease);
    if (route == 1) read_completion_call(frontend, body, read_reply_options(frontend, http, body), lease);
    if (route == 2) read_tokenize_call(frontend, body, nullptr, lease);
    if (route == 3) read_detokenize_call(frontend, body);
  } catch (const RequestError&) {
    return;
  }
}

}  // namespace tenon::fuzz

// The JSON library's object type is padded under clang and not under GCC, and this target has code of both.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming): the sanitizer chose the name.
extern "C" const char* __asan_default_options() { return "new_delete_type_mismatch=0"; }
