// Times the tokenizing of long runs of one character, the worst case for merging. Linear time is a ratio
// of 10.
//
//   tenon_tokenizer_scaling TOKENIZER_FOLDER...

#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <limits>
#include <span>

#include "base/error.h"
#include "text/tokenizer/tokenizer.h"

namespace tenon::bench {
namespace {

// The least processor time of several tries.
double milliseconds_to_encode(const Tokenizer& tokenizer, std::string_view character, size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += character;
  std::clock_t least = std::numeric_limits<std::clock_t>::max();
  for (int i = 0; i < 5; ++i) {
    const std::clock_t start = std::clock();
    tokenizer.encode(text, false);
    least = std::min(least, std::clock() - start);
  }
  return 1e3 * static_cast<double>(least) / CLOCKS_PER_SEC;
}

void run(std::span<char*> folders) {
  if (folders.empty()) throw UsageError("give the folders of one or more tokenizers");
  for (const char* folder : folders) {
    const Tokenizer tokenizer(folder);
    fmt::print("{}\n  run of  100 kB, ms    1 MB, ms   ratio\n", folder);
    for (const std::string_view character : {"a", " ", ".", "0", "é", "😀"}) {
      const double small = milliseconds_to_encode(tokenizer, character, 100'000);
      const double large = milliseconds_to_encode(tokenizer, character, 1'000'000);
      fmt::print("  {:6}{:12.2f}{:12.2f}{:8.1f}\n", fmt::format("'{}'", character), small, large,
                 large / small);
    }
  }
}

}  // namespace
}  // namespace tenon::bench

int main(int argc, char** argv) {
  try {
    tenon::bench::run({argv + 1, static_cast<size_t>(argc - 1)});
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
