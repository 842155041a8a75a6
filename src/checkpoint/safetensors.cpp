#include "checkpoint/safetensors.h"

#include <fmt/ranges.h>

#include <bit>
#include <nlohmann/json.hpp>
#include <set>

#include <algorithm>
#include "base/error.h"
#include "base/json.h"
#include "base/weight_files.h"
#include "checkpoint/quantized/column_cache.h"
#include "checkpoint/stacked_experts.h"

namespace tenon {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit

std::set<fs::path> shards_of(const fs::path& index_path) {
  const Json index = read_json_file(index_path);
  const auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object()) throw ModelError("{} has no weight_map", index_path.string());
  std::set<fs::path> shards;
  for (const Json& file : *map) {
    const fs::path name = file.is_string() ? fs::path(file.get<std::string>()).lexically_normal() : "";
    if (name.empty() || name.is_absolute() || *name.begin() == "..") {
      throw ModelError("{} names {}, which is not a file in its folder", index_path.string(), file.dump());
    }
    shards.insert(index_path.parent_path() / name);
  }
  return shards;
}

std::set<fs::path> weight_files(const fs::path& folder) {
  if (folder.extension() == ".safetensors" && !fs::is_directory(folder)) return {folder};
  // A broken link counts as present, so that the error names it.
  if (const std::optional<std::string> name = main_weights_file(files_in(folder)))
    return name->ends_with(".json") ? shards_of(folder / *name) : std::set{folder / *name};
  throw ModelError(
      "{} has neither model.safetensors nor model.safetensors.index.json; other weight formats are not read "
      "(--load-format dummy runs without weights)",
      folder.string());
}

std::string read_header(const InputFile& file) {
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  const std::string path = file.path().string();
  if (std::string_view(reinterpret_cast<const char*>(&length), sizeof length) == "version ") {
    throw ModelError("{} is a Git LFS pointer, not the weights; run `git lfs pull` in its folder", path);
  }
  if (length > kMaxHeaderBytes) throw ModelError("{} is not a safetensors file", path);
  if (length > file.size() - sizeof length) {
    throw ModelError("{} is truncated: its header alone needs {} bytes, and it has {}", path, length,
                     file.size());
  }
  std::string header(length, '\0');
  file.read(sizeof length, std::as_writable_bytes(std::span(header)));
  return header;
}

std::optional<std::vector<int64_t>> sizes_at(const Json& description, const char* key) {
  const auto list = description.find(key);
  if (list == description.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& item : *list) {
    if (!item.is_number_integer() || item.get<int64_t>() < 0) return std::nullopt;
    sizes.push_back(item.get<int64_t>());
  }
  return sizes;
}

// `first` counts elements column by column.
void read_columns(const FileTensor& tensor, ColumnCache& cache, int64_t first, std::span<std::byte> out) {
  if (first == 0) tensor.file->prefetch(tensor.offset, tensor.bytes);
  ColumnCache::Cursor cursor(cache, tensor);
  const size_t column_bytes = tensor.element_bytes() * tensor.shape[0];
  for (size_t at = tensor.element_bytes() * first; !out.empty();) {
    const size_t bytes = std::min(out.size(), column_bytes - at % column_bytes);
    std::copy_n(cursor.column(static_cast<int>(at / column_bytes)) + at % column_bytes, bytes, out.data());
    at += bytes;
    out = out.subspan(bytes);
  }
}

}  // namespace

std::optional<DType> FileTensor::float_type() const {
  if (type == "F32") return DType::kF32;
  if (type == "F16") return DType::kF16;
  if (type == "BF16") return DType::kBF16;
  return std::nullopt;
}

size_t FileTensor::element_bytes() const {
  if (type.ends_with("64")) return sizeof(int64_t);
  return type.ends_with("32") ? 4 : type.ends_with("16") ? 2 : 1;
}

std::string FileTensor::place() const {
  return stack.empty() ? fmt::format("{}: {}", path(), name)
                       : fmt::format("{}: the part of {} that is {}", path(), stack, name);
}

void FileTensor::check(std::string_view wanted_type, const std::vector<int64_t>& wanted_shape) const {
  if (type != wanted_type) {
    throw ModelError("{} has type {}, but config.json calls for {}", place(), type, wanted_type);
  }
  if (shape != wanted_shape) {
    throw ModelError("{} has shape {}, but config.json calls for {}", place(), shape, wanted_shape);
  }
  uint64_t needed = element_bytes();
  for (const int64_t size : shape) needed *= static_cast<uint64_t>(size);
  if (needed != bytes) {
    throw ModelError("{} takes {} bytes, but its shape needs {}", place(), bytes, needed);
  }
}

DType FileTensor::check_floats(const std::vector<int64_t>& wanted_shape) const {
  const std::optional<DType> found = float_type();
  if (!found) {
    throw ModelError("{} has type {}, and only BF16, F16 and F32 are supported", place(), type);
  }
  check(type, wanted_shape);
  return *found;
}

void FileTensor::read(int64_t first_element, std::span<std::byte> out) const {
  const uint64_t start = static_cast<uint64_t>(first_element) * element_bytes();
  TENON_ASSERT(start + out.size() <= bytes);
  try {
    file->read(offset + start, out);
  } catch (const Error& error) {
    throw ModelError("{}", error.what());
  }
}

Safetensors::Safetensors(const fs::path& folder, std::vector<Alias> aliases,
                         std::span<const StackedTensor> stacked)
    : folder_(folder),
      aliases_(std::move(aliases)),
      columns_(std::make_shared<ColumnCache>(ColumnCache::kCodeBandBytes)) {
  try {
    for (const fs::path& path : weight_files(folder)) add_file(path);
    for (const StackedTensor& stack : stacked) unstack(stack, entries_);
  } catch (const Error& error) {
    throw ModelError("{}", error.what());
  }
}

void Safetensors::add_file(const fs::path& path) {
  const InputFile& file = *files_.emplace_back(std::make_unique<InputFile>(path));
  const std::string text = read_header(file);
  const uint64_t data_start = sizeof(uint64_t) + text.size();
  const Json header = parse_json(text, "the header of " + path.string());
  if (!header.is_object()) throw ModelError("the header of {} is not a JSON object", path.string());

  for (const auto& [name, description] : header.items()) {
    if (name == "__metadata__") continue;
    const auto type = description.find("dtype");
    const auto shape = sizes_at(description, "shape");
    const auto span = sizes_at(description, "data_offsets");
    if (type == description.end() || !type->is_string() || !shape || !span || span->size() != 2 ||
        span->front() > span->back()) {
      throw ModelError("{}: the header's entry for {} is damaged", path.string(), name);
    }
    const uint64_t begin = data_start + static_cast<uint64_t>(span->front());
    const uint64_t end = data_start + static_cast<uint64_t>(span->back());
    if (end > file.size()) {
      throw ModelError("{} is truncated: {} ends at byte {}, and the file has {}; download it again",
                       path.string(), name, end, file.size());
    }
    FileTensor tensor{&file, name, type->get<std::string>(), *shape, begin, end - begin};
    if (!entries_.emplace(name, std::move(tensor)).second) {
      throw ModelError("{}: {} is in another shard too", path.string(), name);
    }
  }
}

const FileTensor* Safetensors::search(const std::string& name) const {
  // The first BERT checkpoints have TensorFlow's names for a norm's vectors.
  for (const auto& [ending, old] :
       {std::pair<std::string_view, const char*>("LayerNorm.weight", "LayerNorm.gamma"),
        {"LayerNorm.bias", "LayerNorm.beta"}}) {
    if (!name.ends_with(ending)) continue;
    if (const FileTensor* found = search(name.substr(0, name.size() - ending.size()) + old)) return found;
  }
  auto found = entries_.find(name);
  for (const auto& [prefix, stored] : aliases_) {
    if (found != entries_.end() || !name.starts_with(prefix)) continue;
    found = entries_.find(stored + name.substr(prefix.size()));
  }
  // A model saved without its head, as GPT-2 is, lacks the first part of each name.
  if (found == entries_.end()) found = entries_.find(name.substr(name.find('.') + 1));
  return found == entries_.end() ? nullptr : &found->second;
}

const FileTensor& Safetensors::find(const std::string& name) const {
  const FileTensor* found = search(name);
  if (found == nullptr) {
    throw ModelError("the weights in {} lack {}, which config.json calls for", folder_.string(), name);
  }
  return *found;
}

DType Safetensors::type_of(const StoredTensor& tensor) const {
  return find(tensor.name).check_floats(tensor.shape);
}

void Safetensors::read(const StoredTensor& tensor, Runs runs, std::byte* out) const {
  const FileTensor& stored = find(tensor.name);
  const size_t run_bytes = static_cast<size_t>(runs.length) * stored.element_bytes();
  for (int64_t run = 0; run < runs.count; ++run, out += run_bytes) {
    const int64_t first = runs.first + run * runs.stride;
    if (stored.transpose_of) {
      read_columns(*stored.transpose_of, *columns_, stored.first_column * stored.shape[1] + first,
                   {out, run_bytes});
    } else {
      stored.read(first, {out, run_bytes});
    }
  }
}

void Safetensors::drop_buffers() { columns_->clear(); }

std::vector<std::string> Safetensors::others_than(const std::vector<StoredTensor>& wanted) const {
  std::set<std::string> used;
  for (const StoredTensor& tensor : wanted) used.insert(find(tensor.name).name);
  std::vector<std::string> others;
  for (const auto& [name, entry] : entries_) {
    if (!used.contains(name)) others.push_back(name);
  }
  return others;
}

}  // namespace tenon
