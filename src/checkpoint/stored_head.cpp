#include "checkpoint/stored_head.h"

#include <algorithm>

namespace tenon {
namespace {

const FileTensor* find_ending(const Safetensors& files, std::initializer_list<std::string_view> endings) {
  for (const std::string& name : files.others_than({})) {
    if (std::ranges::any_of(endings, [&](std::string_view ending) { return name.ends_with(ending); }))
      return &files.find(name);
  }
  return nullptr;
}

bool are_equal(const FileTensor& a, const FileTensor& b) {
  constexpr uint64_t kChunkBytes = 1 << 20;
  if (a.type != b.type || a.bytes != b.bytes) return false;
  std::vector<std::byte> ours;
  std::vector<std::byte> theirs;
  for (uint64_t done = 0; done < a.bytes && ours == theirs; done += kChunkBytes) {
    for (const auto& [tensor, chunk] : {std::pair(&a, &ours), {&b, &theirs}}) {
      chunk->resize(std::min(kChunkBytes, a.bytes - done));
      tensor->read(static_cast<int64_t>(done / a.element_bytes()), *chunk);
    }
  }
  return ours == theirs;
}

}  // namespace

const FileTensor* find_embeddings(const Safetensors& files) {
  return find_ending(files, {"embed_tokens.weight", "wte.weight"});
}

bool has_own_head(const Safetensors& files) {
  const FileTensor* head =
      find_ending(files, {"lm_head.weight", "lm_head.qweight", "lm_head.weight_packed", "proj_out.weight"});
  const FileTensor* embeddings = find_embeddings(files);
  return head != nullptr && embeddings != nullptr && !are_equal(*head, *embeddings);
}

}  // namespace tenon
