#pragma once

#include <openssl/types.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string_view>

#include "hub/disk.h"
#include "hub/listing.h"

namespace tenon::hub {

// A file on its way into the cache, hashed as it grows. Failures throw ModelError.
class PartialBlob {
 public:
  // Takes up whatever an earlier attempt left at `path`.
  PartialBlob(const std::filesystem::path& path, RemoteFile expected);
  // What has arrived stays on the disk, for the next attempt.
  ~PartialBlob();

  uint64_t size() const { return size_; }
  void append(std::string_view bytes);
  void restart();

  // If the size and hash are as expected, moves the file to `target`. If not, restarts and returns false.
  bool finish(const std::filesystem::path& target);

 private:
  void begin_hash();
  void add_to_hash(std::string_view bytes);

  OutputFile file_;
  RemoteFile expected_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash_;
  uint64_t size_ = 0;
};

}  // namespace tenon::hub
