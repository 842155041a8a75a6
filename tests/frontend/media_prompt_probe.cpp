// media_prompt_probe MODEL TEXT FILE...: places the files in the prompt, given as text, as its ids, and as
// the ids that came of that. It prints a line for each: the ids, a bar, and the pieces' positions.
#include <fmt/ranges.h>

#include "base/files.h"
#include "frontend/prompt/media_prompt.h"

int main(int count, char** arguments) {
  using namespace tenon;
  const Frontend frontend(arguments[1], arguments[1],
                          {.load_format = LoadFormat::kDummy, .num_gpu_blocks_override = 1024, .threads = 1},
                          {});
  std::vector<PreparedMedia> media;
  for (int i = 3; i < count; ++i) {
    media.push_back(
        frontend.media_processor()->from_file(std::make_shared<std::string>(read_file(arguments[i]))));
  }
  const auto print = [](const Prompt& prompt) {
    fmt::print("{} |", fmt::join(prompt.ids, " "));
    for (const PlacedMedia& placed : prompt.media) fmt::print(" {}", fmt::join(placed.positions, " "));
    fmt::print("\n");
  };

  WorkLease lease(frontend.pool());
  const Prompt from_text = prompt_from_text(frontend, arguments[2], false, media, lease, "prompt");
  print(from_text);
  print(prompt_from_ids(frontend, frontend.tokenizer()->encode(arguments[2], false), media, lease, "prompt"));
  print(prompt_from_ids(frontend, from_text.ids, media, lease, "prompt"));
}
