// Input: a header, a zero byte, and the data. Unless it begins with a brace, it is the whole file.
#include "checkpoint/safetensors.h"

#include <array>

#include "fuzz.h"

void tenon::fuzz::run(std::string_view input) {
  static const ScratchFolder folder;
  if (input.starts_with('{')) {
    // A mutation seldom changes a header and its length together.
    const std::string_view header = take_part(input);
    const uint64_t length = header.size();
    std::string file(reinterpret_cast<const char*>(&length), sizeof length);
    folder.write("model.safetensors", file.append(header).append(input));
  } else {
    folder.write("model.safetensors", input);
  }
  try {
    const Safetensors weights(folder.path());
    for (const std::string& name : weights.others_than({})) {
      const StoredTensor tensor{name, {2, 3}};
      weights.type_of(tensor);
      std::array<std::byte, 6 * sizeof(float)> values{};
      weights.read(tensor, {.length = 3, .count = 2, .stride = 3}, values.data());
    }
  } catch (const ModelError&) {
    return;
  }
}
