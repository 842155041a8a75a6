#include "text/tokenizer/tiktoken_file.h"

#include <algorithm>
#include <bitset>
#include <charconv>

#include "base/error.h"
#include "text/tiktoken.h"
#include "text/tokenizer/base64.h"
#include "text/tokenizer/byte_alphabet.h"

namespace tenon::tokenization {
namespace {

// The special tokens take the ids that follow the ranks.
constexpr size_t kRanks = 100'256;
constexpr size_t kSpecialTokens = 96;
constexpr std::string_view kEndOfTurn = "<|end|>";

// Words are Llama 3's, except that white space at the very end stays in one piece. Escaped for JSON.
constexpr std::string_view kWords =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N}{1,3}| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|)"
    R"(\\s+\\z|\\s*[\\r\\n]|\\s+(?!\\S)|\\s)";

std::string stages() {
  return fmt::format(R"({{
    "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
      {{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": "{}"}}}},
      {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}}]}},
    "model": {{"ignore_merges": true}},
    "decoder": {{"type": "ByteLevel"}}}})",
                     kWords);
}

// In the order of their ids.
std::vector<AddedToken> special_tokens() {
  std::vector<AddedToken> tokens;
  const auto add = [&](std::string_view content) {
    tokens.push_back({.content = std::string(content), .special = true});
  };
  const auto add_dummies = [&](int first, int last) {
    for (int number = first; number <= last; ++number) add(fmt::format("<|dummy_id_{}|>", number));
  };
  add_dummies(2, 2);
  tokens.back().special = false;  // Decoding skips the ids from <|endoftext|> on.
  add(tiktoken::kEndOfText);
  for (const char* name : {"fim_prefix", "fim_middle", "fim_suffix", "system", "user", "assistant"}) {
    add(fmt::format("<|{}|>", name));
  }
  add_dummies(0, 1);
  add(kEndOfTurn);
  add_dummies(3, 11);
  add("<|endofprompt|>");
  add_dummies(12, 86);
  TENON_ASSERT(tokens.size() == kSpecialTokens);
  return tokens;
}

bool has_content(const std::vector<AddedToken>& tokens, std::string_view content) {
  return std::ranges::find(tokens, content, &AddedToken::content) != tokens.end();
}

struct RankedToken {
  std::string bytes;
  uint64_t rank = 0;
};

std::optional<RankedToken> parse_line(std::string_view line) {
  const size_t space = line.find(' ');
  if (space == std::string_view::npos) return std::nullopt;
  RankedToken token{decode_base64(line.substr(0, space))};
  const char* const end = line.data() + line.size();
  const auto [parsed_to, error] = std::from_chars(line.data() + space + 1, end, token.rank);
  if (token.bytes.empty() || error != std::errc() || parsed_to != end) return std::nullopt;
  return token;
}

std::deque<VocabEntry> read_ranks(const std::filesystem::path& path) {
  const auto damaged = [&](std::string_view problem) {
    return ModelError("{} {}: if it is damaged or cut short, download it again", path.string(), problem);
  };
  const std::string text = read_vocabulary_text(path);
  const std::vector<AddedToken> specials = special_tokens();
  std::deque<VocabEntry> entries;
  std::bitset<256> single_bytes;
  std::string_view rest = text;
  for (size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = take_line(rest);
    if (line.empty()) continue;
    const std::optional<RankedToken> token = parse_line(line);
    if (!token || token->rank >= kRanks) {
      throw damaged(fmt::format("has {} on line {}, which is not base64, a space and a rank under {}",
                                quote(line), number, kRanks));
    }
    if (token->bytes.starts_with("<|") && has_content(specials, token->bytes)) {
      throw damaged(fmt::format("ranks the special token {} on line {}", token->bytes, number));
    }
    if (token->bytes.size() == 1) single_bytes.set(static_cast<uint8_t>(token->bytes.front()));
    entries.push_back({to_byte_alphabet(token->bytes), token->rank});
  }
  if (entries.size() != kRanks) throw damaged(fmt::format("has {} tokens, not {}", entries.size(), kRanks));
  for (size_t byte = 0; byte < single_bytes.size(); ++byte) {
    if (!single_bytes[byte]) throw damaged(fmt::format("has no token for the byte 0x{:02X}", byte));
  }
  return entries;
}

}  // namespace

TokenizerFile read_tiktoken_file(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / tiktoken::kFileName;
  const Field root = Field::parse(stages(), path);
  return {.root = root, .vocab_field = root, .vocab = read_ranks(path), .scores = {}, .merges = std::nullopt};
}

TokenizerConfig read_tiktoken_config(const std::filesystem::path& folder) {
  // Another class would put other special tokens after the same ranks.
  constexpr std::string_view kClass = "Phi3SmallTokenizer";
  const TokenizerClass named_class(folder);
  if (const Field name = named_class.config["tokenizer_class"]; name.string_or(kClass) != kClass) {
    name.unsupported(fmt::format("{}, where there is no tokenizer.json", kClass));
  }

  const TokenizerConfig named = read_tokenizer_config(folder, named_class, Field::parse("[]", folder));
  TokenizerConfig config;
  config.added_tokens = special_tokens();
  for (const AddedToken& token : named.added_tokens) {
    if (has_content(config.added_tokens, token.content)) continue;
    throw ModelError("the tokenizer settings in {} add {}, but {} takes only Phi-3-small's special tokens",
                     folder.string(), quote(token.content), tiktoken::kFileName);
  }
  config.end_tokens = named.end_tokens;
  config.end_tokens.emplace_back(tiktoken::kEndOfText);
  config.end_tokens.emplace_back(kEndOfTurn);
  return config;
}

}  // namespace tenon::tokenization
