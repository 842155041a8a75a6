#include "text/tokenizer/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "base/log.h"
#include "text/tiktoken.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/pipeline.h"
#include "text/tokenizer/shield.h"
#include "text/tokenizer/tiktoken_file.h"
#include "text/tokenizer/utf8.h"

namespace tenon {

using namespace tokenization;

namespace {

void warn_if_overruled(std::string_view key, std::optional<bool> wanted, bool done) {
  if (wanted.value_or(done) == done) return;
  log::warning(
      "tokenizer_config.json sets {} to {}, but as in transformers 5 the post_processor of tokenizer.json "
      "decides, and it adds {}",
      key, !done, done ? "that token" : "none");
}

TokenizerFile read_model(const std::filesystem::path& folder, const TokenizerClass& named) {
  std::error_code ignored;
  const auto has = [&](const char* name) { return exists(symlink_status(folder / name, ignored)); };
  if (named.is_bert() && !has("tokenizer.json") && has("vocab.txt")) {
    return read_word_list(folder / "vocab.txt", named.token("unk_token"));
  }
  TokenizerFile file = read_tokenizer_file(folder / "tokenizer.json");
  if (file.kind == ModelKind::kBpe) Bpe::check_supported(file.root["model"]);
  return file;
}

const PostProcessor::Pair& pair_of(const PostProcessor& processor) {
  if (processor.pair) return *processor.pair;
  throw RequestError("input",
                     "the tokenizer cannot join two texts: post_processor.pair in tokenizer.json must hold "
                     "each text once, with type ids that are zeros followed by ones");
}

}  // namespace

Tokenizer::Pipeline::Pipeline(TokenizerFile file, const Stages& stages, const TokenizerConfig& config)
    : normalizer(stages.normalizer),
      pre_tokenizer(stages.pre_tokenizer),
      vocabulary(std::move(file.vocab), file.vocab_field),
      added(config.added_tokens, vocabulary, normalizer),
      model(make_model(file)),
      post_processor(read_post_processor(stages.post_processor, size())),
      decoder(stages.decoder) {
  for (const std::string& token : config.end_tokens) {
    const std::optional<TokenId> end = id(token);
    if (end && std::ranges::count(end_ids, *end) == 0) end_ids.push_back(*end);
  }
}

Tokenizer::Pipeline::Model Tokenizer::Pipeline::make_model(TokenizerFile& file) const {
  const Field settings = file.root["model"];
  if (file.kind == ModelKind::kWordPiece) return WordPiece(settings, vocabulary);
  if (file.kind == ModelKind::kUnigram) return Unigram(settings, vocabulary, std::move(file.scores));
  return Bpe(settings, vocabulary, file.merges, pre_tokenizer.is_byte_level());
}

std::optional<std::string_view> Tokenizer::Pipeline::name(TokenId id) const {
  if (const auto* entry = added.find(id)) return entry->name;
  return vocabulary.name(id);
}

std::optional<TokenId> Tokenizer::Pipeline::id(std::string_view name) const {
  if (const auto* entry = added.find(name)) return entry->id;
  return vocabulary.find(name);
}

int Tokenizer::Pipeline::size() const { return std::max(vocabulary.id_limit(), added.id_limit()); }

void Tokenizer::Pipeline::split_at_added_tokens(std::string_view text, std::vector<TokenId>& ids,
                                                const PreTokenizer::Sink& gaps) const {
  added.split({text, true}, /*normalized=*/false, ids, [&](Piece raw) {
    const std::string normalized = normalizer.apply(raw.text);
    added.split({normalized, raw.starts_input}, /*normalized=*/true, ids, gaps);
  });
}

Tokenizer::Tokenizer(const std::filesystem::path& folder) {
  if (tiktoken::is_used_by(folder)) {
    const TokenizerConfig config = read_tiktoken_config(folder);
    TokenizerFile file = read_tiktoken_file(folder);
    const Stages stages(file.root);
    pipeline_ = std::make_unique<const Pipeline>(std::move(file), stages, config);
    return;
  }
  const TokenizerClass named(folder);
  TokenizerFile file = read_model(folder, named);
  const TokenizerConfig config = read_tokenizer_config(folder, named, file.root["added_tokens"]);
  const Stages stages = choose_stages(folder, file, named);
  pipeline_ = std::make_unique<const Pipeline>(std::move(file), stages, config);
  warn_if_overruled("add_bos_token", config.add_bos_token, !pipeline_->post_processor.before.empty());
  warn_if_overruled("add_eos_token", config.add_eos_token, !pipeline_->post_processor.after.empty());
}

Tokenizer::~Tokenizer() = default;

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens,
                                       bool is_shielded) const {
  if (const size_t valid = valid_prefix_size(text); valid < text.size()) {
    throw RequestError("prompt", "the text is not valid UTF-8 at byte {}", valid);
  }
  const Pipeline& stages = *pipeline_;
  std::vector<TokenId> ids;
  if (add_special_tokens) ids = stages.post_processor.before;

  const auto encoder_of = [&]<typename Model>(const Model& model) -> PreTokenizer::Sink {
    return [&, scratch = typename Model::Scratch()](Piece word) mutable {
      model.encode(word.text, scratch, ids);
    };
  };
  const PreTokenizer::Sink encode_words = stages.pre_tokenizer.feeding(std::visit(encoder_of, stages.model));
  const PreTokenizer::Sink encode_unmarked = [&](Piece plain) {
    if (plain.text.find(Shield::kMark) == std::string_view::npos) return encode_words(plain);
    const std::string unmarked = Shield::without_marks(std::string(plain.text));
    if (!unmarked.empty()) encode_words({unmarked, plain.starts_input});
  };
  stages.split_at_added_tokens(text, ids, is_shielded ? encode_unmarked : encode_words);

  const std::vector<TokenId>& after = stages.post_processor.after;
  if (add_special_tokens) ids.insert(ids.end(), after.begin(), after.end());
  return ids;
}

JoinedIds Tokenizer::join(std::span<const TokenId> first,
                          std::optional<std::span<const TokenId>> second) const {
  const PostProcessor& processor = pipeline_->post_processor;
  JoinedIds joined;
  joined.ids.reserve(first.size() + (second ? second->size() : 0) + special_token_count(second.has_value()));
  const auto append = [&](std::span<const TokenId> ids) {
    joined.ids.insert(joined.ids.end(), ids.begin(), ids.end());
  };
  if (!second) {
    append(processor.before);
    append(first);
    append(processor.after);
    joined.second_segment = joined.ids.size();
    return joined;
  }
  const PostProcessor::Pair& pair = pair_of(processor);
  for (size_t done = 0; const TokenId item : pair.items) {
    append(item == PostProcessor::kFirstText    ? first
           : item == PostProcessor::kSecondText ? *second
                                                : std::span(&item, 1));
    if (++done == pair.first_segment) joined.second_segment = joined.ids.size();
  }
  return joined;
}

int Tokenizer::special_token_count(bool is_pair) const {
  const PostProcessor& processor = pipeline_->post_processor;
  return static_cast<int>(is_pair ? pair_of(processor).items.size() - 2
                                  : processor.before.size() + processor.after.size());
}

std::string Tokenizer::decode(std::span<const TokenId> ids, DecodeOptions options) const {
  Detokenizer detokenizer(*this, {}, options);
  std::string text;
  for (const TokenId id : ids) text += detokenizer.push(id);
  return text + detokenizer.finish();
}

std::string Tokenizer::token_bytes(TokenId id) const {
  const auto name = pipeline_->name(id);
  return name ? pipeline_->decoder.bytes(*name, /*first=*/false) : std::string();
}

std::string_view Tokenizer::token_name(TokenId id) const { return pipeline_->name(id).value_or(""); }

std::optional<TokenId> Tokenizer::token_id(std::string_view name) const { return pipeline_->id(name); }

bool Tokenizer::is_special(TokenId id) const {
  const auto* entry = pipeline_->added.find(id);
  return entry != nullptr && entry->token.special;
}

std::vector<Tokenizer::Added> Tokenizer::added_tokens() const {
  std::vector<Added> tokens;
  for (const AddedVocabulary::Entry& entry : pipeline_->added.entries()) {
    tokens.push_back({entry.id, entry.token.content, entry.token.normalized});
  }
  return tokens;
}

std::vector<TokenId> Tokenizer::added_tokens_in(std::string_view text) const {
  std::vector<TokenId> ids;
  pipeline_->split_at_added_tokens(text, ids, [](Piece) {});
  return ids;
}

std::span<const TokenId> Tokenizer::end_token_ids() const { return pipeline_->end_ids; }

// The worst text is one long word. Under BPE each of its bytes is a symbol and some entries in the queue of
// merges. Unigram keeps a score for each byte of the normalized word, which can be six times as long.
uint64_t Tokenizer::working_bytes_per_byte() const {
  return std::holds_alternative<Unigram>(pipeline_->model) ? 128 : 72;
}

int Tokenizer::size() const { return pipeline_->size(); }

}  // namespace tenon
