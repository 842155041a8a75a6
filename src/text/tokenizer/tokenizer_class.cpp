#include "text/tokenizer/tokenizer_class.h"

#include <fmt/core.h>
#include <algorithm>
#include <nlohmann/json.hpp>
#include "text/tokenizer/added_token.h"

namespace tenon::tokenization {
namespace {

using Family = TokenizerClass::Family;

std::string read_name(const Field& config, const std::filesystem::path& folder) {
  std::string name = config["tokenizer_class"].string_or("");
  if (!name.empty()) return name;
  const Field model = Field::read_optional(folder / "config.json");
  return model["tokenizer_class"].string_or(model["model_type"].string_or(""));
}

Family family_of(std::string_view name) {
  if (name.ends_with("Fast")) name.remove_suffix(4);
  for (const char* bert :
       {"BertTokenizer", "bert", "DistilBertTokenizer", "distilbert", "ElectraTokenizer", "electra"}) {
    if (name == bert) return Family::kBert;
  }
  if (name == "MPNetTokenizer" || name == "mpnet") return Family::kMpNet;
  if (name == "RobertaTokenizer" || name == "roberta") return Family::kRoberta;
  return name == "XLMRobertaTokenizer" || name == "xlm-roberta" ? Family::kXlmRoberta : Family::kOther;
}

// GPT-2's own files name neither a class nor a token.
Json default_tokens_of(Family family, std::string_view name) {
  if (family == Family::kBert) {
    return {{"unk_token", "[UNK]"},
            {"sep_token", "[SEP]"},
            {"pad_token", "[PAD]"},
            {"cls_token", "[CLS]"},
            {"mask_token", "[MASK]"}};
  }
  if (family != Family::kOther) {
    return {{"eos_token", "</s>"}, {"unk_token", family == Family::kMpNet ? "[UNK]" : "<unk>"},
            {"sep_token", "</s>"}, {"pad_token", "<pad>"},
            {"cls_token", "<s>"},  {"mask_token", "<mask>"}};
  }
  for (const char* start : {"GPT2", "gpt2", "Qwen", "qwen"}) {
    if (name.starts_with(start)) return {{"eos_token", "<|endoftext|>"}};
  }
  return name.starts_with("Llama") || name == "llama" ? Json{{"eos_token", "</s>"}} : Json::object();
}

// As a post-processor names it.
Json name_and_id(const TokenizerFile& file, const std::string& name) {
  const auto entry = std::ranges::find(file.vocab, name, &VocabEntry::name);
  if (entry == file.vocab.end())
    file.vocab_field.fail(fmt::format("lacks the special token {}", quote(name)));
  return Json::array({name, entry->id});
}

}  // namespace

TokenizerClass::TokenizerClass(const std::filesystem::path& folder)
    : config(Field::read_optional(folder / "tokenizer_config.json")),
      name(read_name(config, folder)),
      family(family_of(name)),
      default_tokens(default_tokens_of(family, name), folder) {}

std::string TokenizerClass::token(std::string_view role) const {
  return AddedToken::read((config[role].present() ? config : default_tokens)[role], true).content;
}

Stages::Stages(const Field& root)
    : normalizer(root["normalizer"].steps("normalizers")),
      pre_tokenizer(root["pre_tokenizer"]),
      post_processor(root["post_processor"]),
      decoder(root["decoder"]) {}

Stages choose_stages(const std::filesystem::path& folder, const TokenizerFile& file,
                     const TokenizerClass& named) {
  Stages stages(file.root);
  const auto stage = [&](Json settings) {
    return Field(std::move(settings), folder / "tokenizer_config.json");
  };
  const Field& config = named.config;
  if (named.is_bert() && file.kind == ModelKind::kWordPiece) {
    const bool lowercase = config["do_lower_case"].boolean_or(true);
    stages.normalizer = {
        stage({{"type", "BertNormalizer"},
               {"lowercase", lowercase},
               {"strip_accents", config["strip_accents"].boolean_or(lowercase)},
               {"handle_chinese_chars", config["tokenize_chinese_chars"].boolean_or(true)}})};
    stages.pre_tokenizer = stage({{"type", "BertPreTokenizer"}});
    stages.decoder = stage({{"type", "WordPiece"}});
    if (!stages.post_processor.present()) {
      stages.post_processor =
          stage({{"type", named.family == Family::kBert ? "BertProcessing" : "RobertaProcessing"},
                 {"cls", name_and_id(file, named.token("cls_token"))},
                 {"sep", name_and_id(file, named.token("sep_token"))}});
    }
  } else if (named.family == Family::kXlmRoberta && file.kind == ModelKind::kUnigram) {
    std::erase_if(stages.normalizer,
                  [](const Field& step) { return step["type"].string() != "Precompiled"; });
    const Json metaspace = {{"type", "Metaspace"},
                            {"replacement", "▁"},
                            {"add_prefix_space", config["add_prefix_space"].boolean_or(true)}};
    stages.pre_tokenizer =
        stage({{"type", "Sequence"},
               {"pretokenizers", Json::array({Json{{"type", "WhitespaceSplit"}}, metaspace})}});
    stages.decoder = stage(metaspace);
  } else if (named.family == Family::kRoberta && file.kind == ModelKind::kBpe) {
    stages.normalizer.clear();
    stages.pre_tokenizer =
        stage({{"type", "ByteLevel"}, {"add_prefix_space", config["add_prefix_space"].boolean_or(false)}});
  }
  if (Field::read_optional(folder / "sentence_bert_config.json")["do_lower_case"].boolean_or(false)) {
    stages.normalizer.insert(stages.normalizer.begin(), stage({{"type", "Lowercase"}}));
  }
  return stages;
}

}  // namespace tenon::tokenization
