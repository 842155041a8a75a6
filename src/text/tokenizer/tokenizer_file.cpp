#include "text/tokenizer/tokenizer_file.h"

#include <nlohmann/json.hpp>
#include <vector>

#include <algorithm>
#include "base/error.h"
#include "base/files.h"
#include "text/tokenizer/utf8.h"

namespace tenon::tokenization {
namespace {

ModelKind read_kind(const Field& model) {
  // Early files give no type.
  const char* implied = model["merges"].present()                     ? "BPE"
                        : model["vocab"].is_array()                   ? "Unigram"
                        : model["max_input_chars_per_word"].present() ? "WordPiece"
                                                                      : "";
  const std::string type = model["type"].string_or(implied);
  if (type != "BPE" && type != "WordPiece" && type != "Unigram")
    model["type"].unsupported("BPE, Unigram, WordPiece");
  if (model["vocab"].is_array() != (type == "Unigram")) {
    model["vocab"].fail(type == "Unigram" ? "must list tokens with their scores"
                                          : "must map tokens to their ids");
  }
  return type == "BPE" ? ModelKind::kBpe : type == "Unigram" ? ModelKind::kUnigram : ModelKind::kWordPiece;
}

// Takes the parser's events. Those inside model.vocab and model.merges fill flat lists; the rest build a
// tree.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path) : path_(path) {}

  TokenizerFile result() && {
    const Field root(std::move(root_), path_);
    return {root,
            read_kind(root["model"]),
            root["model"]["vocab"],
            std::move(vocab_),
            std::move(scores_),
            std::move(merges_)};
  }

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(int64_t value) { return add_number(value); }
  bool number_float(double value, const std::string& /*text*/) { return add_number(value); }
  static bool binary(Json::binary_t& /*value*/) { return false; }

  bool number_unsigned(uint64_t value) {
    if (place_ != Place::kVocab) return add_number(value);
    vocab_.push_back({key_, value});
    return true;
  }

  bool string(std::string& text) {
    if (place_ == Place::kMerges) {
      add_spaced_merge(text);
    } else if (place_ == Place::kPair) {
      merges_.back().joined += text;
      if (++pair_size_ == 1) merges_.back().left_size = text.size();
    } else if (place_ == Place::kScored && pair_size_ == 0) {
      ++pair_size_;
      vocab_.push_back({text, vocab_.size()});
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
    if (vocab) start_vocab(Place::kVocab);
    return true;
  }

  bool start_array(size_t /*size*/) {
    if (place_ == Place::kMerges) {
      place_ = Place::kPair;
      pair_size_ = 0;
      merges_.emplace_back();
      return true;
    }
    if (place_ == Place::kScoredList) {
      place_ = Place::kScored;
      pair_size_ = 0;
      return true;
    }
    const bool merges = at_model_key("merges");
    const bool vocab = at_model_key("vocab");
    open(Json::array());
    if (merges) place_ = Place::kMerges;
    if (vocab) start_vocab(Place::kScoredList);
    return true;
  }

  bool end_object() { return close(); }

  bool end_array() {
    if (place_ == Place::kScored) {
      if (pair_size_ != 2) bad_score();
      place_ = Place::kScoredList;
      return true;
    }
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
  enum class Place { kTree, kVocab, kScoredList, kScored, kMerges, kPair };

  void start_vocab(Place place) {
    place_ = place;
    vocab_.clear();
    scores_.clear();
  }

  template <typename Number>
  bool add_number(Number value) {
    if (place_ != Place::kScored || pair_size_ != 1) return add(value);
    ++pair_size_;
    scores_.push_back(static_cast<double>(value));
    return true;
  }

  bool at_model_key(std::string_view key) const {
    return in_model_ && open_.size() == 2 && open_.back()->is_object() && key_ == key;
  }

  Json& insert(Json value) {
    if (place_ == Place::kVocab) {
      throw ModelError("{}: the id of {} in model.vocab must be a whole number from 0", path_.string(),
                       quote(key_));
    }
    if (place_ == Place::kScoredList || place_ == Place::kScored) bad_score();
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

  [[noreturn]] void bad_score() const {
    throw ModelError("{}: model.vocab[{}] must be a token and its score", path_.string(),
                     scores_.size() - (place_ == Place::kScored && pair_size_ == 2 ? 1 : 0));
  }

  [[noreturn]] void bad_merge() const {
    throw ModelError("{}: model.merges[{}] must be two tokens, as a pair or with one space between them",
                     path_.string(), merges_.size() - (place_ == Place::kPair ? 1 : 0));
  }

  std::filesystem::path path_;
  Json root_;
  std::deque<VocabEntry> vocab_;
  std::vector<double> scores_;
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

// Windows line ends come from a checkout with core.autocrlf.
std::string_view take_line(std::string_view& text) {
  std::string_view line = text.substr(0, text.find('\n'));
  text.remove_prefix(std::min(line.size() + 1, text.size()));
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

TokenizerFile read_word_list(const std::filesystem::path& path, std::string_view unknown_token) {
  const std::string text = read_vocabulary_text(path);
  if (const size_t valid = valid_prefix_size(text); valid < text.size()) {
    throw ModelError("{} is not UTF-8 at byte {}", path.string(), valid);
  }
  std::string_view rest = text;
  if (constexpr std::string_view kByteOrderMark = "\uFEFF"; rest.starts_with(kByteOrderMark))
    rest.remove_prefix(kByteOrderMark.size());
  std::deque<VocabEntry> vocab;
  while (!rest.empty()) vocab.push_back({std::string(without_trailing_space(take_line(rest))), vocab.size()});
  if (std::ranges::count(vocab, unknown_token, &VocabEntry::name) == 0) {
    throw ModelError("{} must have one token on each line, and none is {}", path.string(),
                     quote(unknown_token));
  }
  const Json model = {{"vocab", Json::array()},
                      {"unk_token", unknown_token},
                      {"continuing_subword_prefix", "##"},
                      {"max_input_chars_per_word", 100}};
  const Field root(Json{{"model", model}}, path);
  return {root, ModelKind::kWordPiece, root["model"]["vocab"], std::move(vocab), {}, std::nullopt};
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
