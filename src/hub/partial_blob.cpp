#include "hub/partial_blob.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/files.h"

namespace tenon::hub {
namespace {

void check(int openssl_result) {
  if (openssl_result != 1) throw ModelError("OpenSSL cannot compute the hash that verifies a download");
}

}  // namespace

PartialBlob::PartialBlob(const std::filesystem::path& path, RemoteFile expected)
    : file_(path), expected_(std::move(expected)), hash_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  if (file_.size() > expected_.size) file_.clear();
  begin_hash();
  const InputFile earlier(path);
  std::string buffer;
  for (; size_ < earlier.size(); size_ += buffer.size()) {
    buffer.resize(std::min<uint64_t>(earlier.size() - size_, 1 << 20));
    earlier.read(size_, std::as_writable_bytes(std::span(buffer)));
    add_to_hash(buffer);
  }
}

PartialBlob::~PartialBlob() {
  std::error_code ignored;
  if (size_ == 0) std::filesystem::remove(file_.path(), ignored);
}

void PartialBlob::append(std::string_view bytes) {
  file_.append(bytes);
  add_to_hash(bytes);
  size_ += bytes.size();
}

void PartialBlob::restart() {
  file_.clear();
  size_ = 0;
  begin_hash();
}

bool PartialBlob::finish(const std::filesystem::path& target) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  check(EVP_DigestFinal_ex(hash_.get(), digest.data(), &length));
  std::string id;
  for (const unsigned char byte : std::span(digest).first(length)) id += fmt::format("{:02x}", byte);
  if (size_ != expected_.size || id != expected_.id()) {
    restart();
    return false;
  }
  file_.publish_as(target);
  return true;
}

void PartialBlob::begin_hash() {
  check(hash_
            ? EVP_DigestInit_ex(hash_.get(), expected_.id().size() == 40 ? EVP_sha1() : EVP_sha256(), nullptr)
            : 0);
  // Git hashes a header before the content.
  if (expected_.lfs_sha256.empty()) add_to_hash(fmt::format("blob {}", expected_.size) + '\0');
}

void PartialBlob::add_to_hash(std::string_view bytes) {
  check(EVP_DigestUpdate(hash_.get(), bytes.data(), bytes.size()));
}

}  // namespace tenon::hub
