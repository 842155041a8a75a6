#include "text/tokenizer/tokenizer_file.h"

#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace tenon::tokenization {
namespace {

// Takes the parser's events. Those inside model.vocab and model.merges fill flat lists; the rest build a
// tree.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : path_(path) {}

  TokenizerFile result() && {
    const Field root(std::move(root_), path_);
    return {root, root["model"]["vocab"], std::move(vocab_), std::move(merges_)};
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }

  bool number_unsigned(uint64_t value) {
    if (place_ != Place::kVocab) return add(value);
    vocab_.push_back({key_, value});
    return true;
  }

  bool string(std::string& text) {
    if (place_ == Place::kMerges) {
      add_spaced_merge(text);
    } else if (place_ == Place::kPair) {
      merges_.back().joined += text;
      if (++pair_size_ == 1) merges_.back().left_size = text.size();
    } else {
      add(text);
    }
    return true;
  }

  bool key(std::string& text) {
    key_ = text;
    return true;
  }

  bool start_object(size_t /*size*/) {
    const bool vocab = at_model_key("vocab");
    open(Json::object());
    if (vocab) place_ = Place::kVocab;
    return true;
  }

  bool start_array(size_t /*size*/) {
    if (place_ == Place::kMerges) {
      place_ = Place::kPair;
      pair_size_ = 0;
      merges_.emplace_back();
      return true;
    }
    const bool merges = at_model_key("merges");
    open(Json::array());
    if (merges) place_ = Place::kMerges;
    return true;
  }

  bool end_object() { return close(); }

  bool end_array() {
    if (place_ != Place::kPair) return close();
    if (pair_size_ != 2) bad_merge();
    place_ = Place::kMerges;
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/, const Json::exception& /*error*/) {
    throw ModelError("{} is not valid JSON at byte {}: if it is damaged or cut short, download it again",
                     path_.string(), position);
  }

 private:
  enum class Place { kTree, kVocab, kMerges, kPair };

  bool at_model_key(std::string_view key) const {
    return in_model_ && open_.size() == 2 && open_.back()->is_object() && key_ == key;
  }

  Json& insert(Json value) {
    if (place_ == Place::kVocab) {
      throw ModelError("{}: the id of {} in model.vocab must be a whole number from 0", path_.string(),
                       quote(key_));
    }
    if (place_ != Place::kTree) bad_merge();
    if (open_.empty()) {
      if (!value.is_object()) throw ModelError("{} must hold a JSON object", path_.string());
      return root_ = std::move(value);
    }
    Json& parent = *open_.back();
    if (parent.is_object()) return parent[key_] = std::move(value);
    return parent.emplace_back(std::move(value));
  }

  bool add(Json value) {
    insert(std::move(value));
    return true;
  }

  void open(Json container) {
    if (open_.size() == kMaxJsonDepth) {
      throw ModelError("{} nests more than {} levels deep", path_.string(), kMaxJsonDepth);
    }
    if (open_.size() == 1) in_model_ = key_ == "model";
    open_.push_back(&insert(std::move(container)));
  }

  bool close() {
    place_ = Place::kTree;
    open_.pop_back();
    return true;
  }

  // The older form, "left right", in which the header line of merges.txt may have been kept.
  void add_spaced_merge(std::string& text) {
    if (text.starts_with("#version")) return;
    const size_t space = text.find(' ');
    if (space == std::string::npos || space != text.rfind(' ')) bad_merge();
    merges_.push_back({text.erase(space, 1), space});
  }

  [[noreturn]] void bad_merge() const {
    throw ModelError("{}: model.merges[{}] must be two tokens, as a pair or with one space between them",
                     path_.string(), merges_.size() - (place_ == Place::kPair ? 1 : 0));
  }

  std::filesystem::path path_;
  Json root_;
  std::deque<VocabEntry> vocab_;
  std::deque<MergeEntry> merges_;

  std::vector<Json*> open_;
  std::string key_;
  Place place_ = Place::kTree;
  bool in_model_ = false;
  int pair_size_ = 0;
};

}  // namespace

std::string read_vocabulary_text(const std::filesystem::path& path) {
  std::string text;
  try {
    text = read_file(path);
  } catch (const Error& error) {
    throw ModelError("{}", error.what());
  }
  if (text.starts_with("version https://git-lfs")) {
    throw ModelError("{} is a Git LFS pointer: run `git lfs pull` to fetch the file", path.string());
  }
  return text;
}

TokenizerFile read_tokenizer_file(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error) {
    throw ModelError(
        "{} does not exist: write one with transformers' save_pretrained, name another folder with "
        "--tokenizer, or serve token ids with --skip-tokenizer-init",
        path.string());
  }
  const std::string text = read_vocabulary_text(path);
  Reader reader(path);
  Json::sax_parse(text.data(), text.data() + text.size(), &reader);
  return std::move(reader).result();
}

}  // namespace tenon::tokenization
