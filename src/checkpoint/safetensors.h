#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "checkpoint/weight_source.h"

namespace tenon {

// The safetensors files of a model's folder: model.safetensors, or the shards that an index names.
class Safetensors final : public WeightSource {
 public:
  // Reads and checks every header. Throws ModelError.
  explicit Safetensors(const std::filesystem::path& folder, std::vector<Alias> aliases = {});

  bool contains(const std::string& name) const { return search(name) != entries_.end(); }

  DType type_of(const StoredTensor& tensor) const override;
  void read(const StoredTensor& tensor, Runs runs, std::byte* out) const override;

  // The tensors in the files that are none of `wanted`.
  std::vector<std::string> others_than(const std::vector<StoredTensor>& wanted) const;

 private:
  struct Entry {
    const InputFile* file = nullptr;
    std::string type;
    std::vector<int64_t> shape;
    uint64_t offset = 0;
    uint64_t bytes = 0;
  };
  using Entries = std::map<std::string, Entry>;

  void add_file(const std::filesystem::path& path);
  Entries::const_iterator search(const std::string& name) const;
  const Entries::value_type& find(const std::string& name) const;

  std::filesystem::path folder_;
  std::vector<Alias> aliases_;
  std::vector<std::unique_ptr<InputFile>> files_;
  Entries entries_;
};

}  // namespace tenon
