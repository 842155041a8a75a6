#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "checkpoint/weight_source.h"

namespace tenon {

class ColumnCache;

// One tensor of a safetensors file. Its methods throw ModelError.
struct FileTensor {
  const InputFile* file = nullptr;
  std::string name;
  std::string type;  // as the format spells it
  std::vector<int64_t> shape;
  uint64_t offset = 0;
  uint64_t bytes = 0;
  // If set, this is its transpose from `first_column` on, and only a ColumnCache can read it.
  std::shared_ptr<const FileTensor> transpose_of;
  int64_t first_column = 0;

  std::string stack;  // the tensor of the file that it is cut from, if any

  std::string path() const { return file->path().string(); }
  // For errors.
  std::string place() const;
  // If it has 16 or 32 bits.
  std::optional<DType> float_type() const;
  size_t element_bytes() const;

  // Either must pass before a tensor is read.
  void check(std::string_view wanted_type, const std::vector<int64_t>& wanted_shape) const;
  DType check_floats(const std::vector<int64_t>& wanted_shape) const;
  void read(int64_t first_element, std::span<std::byte> out) const;
};

// The safetensors files of a model's folder: model.safetensors, or the shards that an index names.
class Safetensors final : public WeightSource {
 public:
  // Reads and checks every header. `folder` may also be one such file. Throws ModelError.
  explicit Safetensors(const std::filesystem::path& folder, std::vector<Alias> aliases = {},
                       std::span<const StackedTensor> stacked = {});

  // Under its name or an alias. If there is none, `search` gives null and `find` throws ModelError.
  const FileTensor* search(const std::string& name) const;
  const FileTensor& find(const std::string& name) const;

  DType type_of(const StoredTensor& tensor) const override;
  void read(const StoredTensor& tensor, Runs runs, std::byte* out) const override;
  void drop_buffers() override;

  // The tensors in the files that are none of `wanted`.
  std::vector<std::string> others_than(const std::vector<StoredTensor>& wanted) const;

 private:
  void add_file(const std::filesystem::path& path);

  std::filesystem::path folder_;
  std::vector<Alias> aliases_;
  std::vector<std::unique_ptr<InputFile>> files_;
  std::map<std::string, FileTensor> entries_;
  std::shared_ptr<ColumnCache> columns_;
};

}  // namespace tenon
