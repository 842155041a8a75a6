#include "frontend/pooling/pooling_request.h"

#include <fmt/ranges.h>
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include "frontend/document.h"
#include "frontend/limits.h"
#include "frontend/prompt/conversation.h"
#include "frontend/prompt/media_parts.h"

namespace tenon {
namespace {

size_t count_of(const Field& list) {
  if (list.size() == 0) list.reject("must hold at least one item");
  if (list.size() > kMaxSequences)
    list.reject("holds {} items, and the limit is {}", list.size(), kMaxSequences);
  return list.size();
}

// vLLM once had a field for each kind of activation.
bool read_activation(const Field& request, PoolingTask task, bool usual) {
  const Field older =
      embeds(task) ? request["normalize"] : request[request["activation"] ? "activation" : "softmax"];
  return request["use_activation"].get<bool>().value_or(older.get<bool>().value_or(usual));
}

// What a template is given besides the texts.
constexpr std::array kTemplateFields{"add_generation_prompt", "continue_final_message",
                                     "add_special_tokens",    "chat_template_kwargs",
                                     "instruction",           "tools",
                                     "reasoning_effort",      "mm_processor_kwargs",
                                     "media_io_kwargs"};

void check_repeats(const Field& request, size_t query_bytes, size_t count, const std::string& field) {
  size_t bytes = query_bytes;
  for (const char* name : kTemplateFields) bytes += request[name] ? request[name].dump().size() : 0;
  if (count == 1 || bytes * count <= kMaxRepeatedBytes) return;
  throw RequestError(field,
                     "{} has {} items, and the template is given the same {} bytes with each, which is over "
                     "the limit of {} in all. "
                     "Send fewer at once",
                     field, count, bytes, kMaxRepeatedBytes);
}

// The readers of conversations look in `messages`, so one that stands elsewhere gets a request of its own.
Prompt read_other_conversation(const Frontend& frontend, const Field& request, const Field& messages,
                               WorkLease& lease) {
  lease.borrow(Document::bytes_to_parse(messages.dump()), messages.top_path());
  Json alone{{"messages", messages.json()}};
  for (const char* name : kTemplateFields) {
    if (request[name]) alone[name] = request[name].json();
  }
  try {
    if (remote_urls(frontend, Field(alone)).empty())
      return read_conversation(frontend, Field(alone), nullptr, lease);
  } catch (const RequestError& error) {
    if (error.field() != "messages") throw;
    messages.reject("cannot be used: {}", error.what());
  }
  messages.reject("has media to fetch, which only a single conversation in messages may have");
}

// Null if a text goes to the model as it is. One that is to get no special tokens is a whole prompt already.
const PromptTemplate* template_for_texts(const PoolingSettings& settings, const InputReader& reader) {
  const bool applies =
      settings.prompt_template && embeds(settings.usual_task) && reader.adds_special_tokens();
  return applies ? &*settings.prompt_template : nullptr;
}

void refuse_template_fields(const Field& request, std::string_view reason) {
  for (const char* name : {"instruction", "chat_template_kwargs"}) {
    const Field field = request[name];
    if (field && !field.equals("{}") && !field.equals(R"("")")) field.reject("{}", reason);
  }
}

std::string_view text_of(const Field& field) {
  if (field.is_string()) return field.text();
  if (!field.is_object()) field.reject_type("a string");
  if (field["text"]) return field["text"].text();
  const Field content = field["content"];
  if (content.is_string()) return content.text();
  if (!content.is_array() || content.size() != 1 || !content.item(0)["text"]) {
    field.reject("must be a string, or an object with one text: media is not scored");
  }
  return content.item(0)["text"].text();
}

// max_tokens_per_query and max_tokens_per_doc.
size_t read_cap(const Field& field) {
  const int cap = field.get<int>().value_or(0);
  if (cap < 0) field.reject_type("at least 1, or 0 for no limit");
  return cap == 0 ? SIZE_MAX : cap;
}

struct Pairs {
  const std::vector<ScoredText>& queries;
  const std::vector<ScoredText>& documents;
  size_t query_cap;
  size_t document_cap;
};

std::vector<TokenId> start_of(const InputReader& reader, const ScoredText& text, size_t cap) {
  std::vector<TokenId> ids = reader.encode(text.text, text.field);
  ids.resize(std::min(ids.size(), cap));
  return ids;
}

// `writer` is null unless the model has a template.
std::vector<Prompt> prompts_apart(const InputReader& reader, PromptWriter* writer, const Pairs& pairs) {
  std::vector<Prompt> prompts;
  const auto add = [&](const ScoredText& text, size_t cap) {
    prompts.push_back(writer != nullptr ? writer->make("", writer->start_of(text, cap), text.field)
                                        : reader.from_text(start_of(reader, text, cap), text.field));
  };
  for (const ScoredText& query : pairs.queries) add(query, pairs.query_cap);
  for (const ScoredText& document : pairs.documents) add(document, pairs.document_cap);
  return prompts;
}

std::vector<Prompt> joined_prompts(const InputReader& reader, const Pairs& pairs) {
  std::vector<Prompt> prompts;
  std::vector<TokenId> query;
  for (const ScoredText& document : pairs.documents) {
    if (prompts.size() < pairs.queries.size())
      query = start_of(reader, pairs.queries[prompts.size()], pairs.query_cap);
    prompts.push_back(
        reader.from_pair(query, start_of(reader, document, pairs.document_cap), document.field));
  }
  return prompts;
}

std::vector<Prompt> written_prompts(PromptWriter& writer, const Pairs& pairs) {
  std::vector<Prompt> prompts;
  std::string query;
  for (const ScoredText& document : pairs.documents) {
    if (prompts.size() < pairs.queries.size())
      query = writer.start_of(pairs.queries[prompts.size()], pairs.query_cap);
    prompts.push_back(writer.make(query, writer.start_of(document, pairs.document_cap), document.field));
  }
  return prompts;
}

PoolingTask scoring_task(const PoolingSettings& settings) {
  if (is_per_token(settings.usual_task)) {
    throw RequestError(
        "model", "This model gives a row for each token, and scoring by late interaction is not supported");
  }
  if (!embeds(settings.usual_task) && settings.model.width != 1) {
    throw RequestError(
        "model",
        "This model has {} classes, and scoring needs a model with one: use /classify or LLM.classify",
        settings.model.width);
  }
  return settings.usual_task;
}

}  // namespace

PoolingTask read_pooling_task(const Frontend& frontend, const Field& field) {
  if (!field) return frontend.pooling_for("model").usual_task;
  const auto* known = std::ranges::find(kPoolingTaskNames, field.text());
  if (known == kPoolingTaskNames.end())
    field.reject("must be one of {}, not \"{:.50}\"", fmt::join(kPoolingTaskNames, ", "), field.text());
  return static_cast<PoolingTask>(known - kPoolingTaskNames.begin());
}

PoolingRequest read_pooling_fields(const Frontend& frontend, const Field& request, PoolingTask task) {
  const PoolingSettings& settings = frontend.pooling_for("model");
  if (const std::string why = settings.objection_to(task); !why.empty())
    throw RequestError("model", "{}", why);
  const int width = settings.model.width;
  PoolingRequest result{.generation = {.params = {.max_tokens = 0},
                                       .ignore_eos = true,
                                       .cache_salt = read_short_string(request["cache_salt"]),
                                       .pooling = task},
                        .form = {.width = width,
                                 .dimensions = std::min(settings.dimensions.value_or(width), width),
                                 .logit_mean = settings.logit_mean,
                                 .logit_sigma = settings.logit_sigma}};
  request["priority"].read(result.generation.priority);
  if (read_activation(request, task, settings.activates)) result.form.activation = settings.model.activation;
  if (const Field dimensions = request["dimensions"]) {
    result.form.dimensions = dimensions.as<int>();
    if (const std::string why = settings.objection_to_dimensions(result.form.dimensions); !why.empty())
      dimensions.reject("{}", why);
  }
  return result;
}

bool is_conversation(const Field& field) {
  return field.is_array() && field.size() > 0 && field.item(0).is_object();
}

std::vector<Prompt> read_pooling_inputs(const Frontend& frontend, const Field& request,
                                        const Downloads* downloads, WorkLease& lease) {
  const InputReader reader(frontend, request, lease);
  const bool has_messages = request["messages"].present();
  if (has_messages && request["input"]) request["input"].reject("and messages cannot both be given");
  const Field input = request[has_messages ? "messages" : "input"];
  // It may have no media to apply to, but a wrong value is still refused.
  processor_for(frontend, request);
  if (has_messages && is_conversation(input))
    return {reader.fitted(read_conversation(frontend, request, downloads, lease), input)};

  const bool several =
      input.is_array() && (input.size() == 0 || !(input.item(0).is_number() || is_conversation(input)));
  const size_t count = several ? count_of(input) : 1;
  check_repeats(request, 0, count, input.path());
  const PromptTemplate* source = template_for_texts(frontend.pooling_for("model"), reader);
  std::optional<PromptWriter> writer;
  const auto read_one = [&](const Field& one) {
    if (is_conversation(one))
      return reader.fitted(read_other_conversation(frontend, request, one, lease), one);
    if (has_messages) one.reject_type("an array of messages");
    if (one.is_string() && source != nullptr) {
      return (writer ? *writer : writer.emplace(frontend, request, source, reader, lease))
          .make("", one.text(), one);
    }
    refuse_template_fields(request, "is for a template, and this input goes to the model without one");
    if (one.is_string()) return reader.from_text(reader.encode(one.text(), one), one);
    if (!one.is_array()) one.reject_type("a string or an array of token ids");

    return reader.fitted({.ids = one.as<std::vector<TokenId>>()}, one);
  };
  std::vector<Prompt> prompts;
  prompts.reserve(count);
  for (size_t i = 0; i < count; ++i) prompts.push_back(read_one(several ? input.item(i) : input));
  return prompts;
}

std::vector<ScoredText> read_scored_texts(const Field& field) {
  if (!field.is_array()) return {{field, text_of(field)}};
  std::vector<ScoredText> texts;
  for (size_t i = 0, count = count_of(field); i < count; ++i)
    texts.push_back({field.item(i), text_of(field.item(i))});
  return texts;
}

PoolingRequest read_scoring_request(const Frontend& frontend, const Field& request,
                                    const std::vector<ScoredText>& queries,
                                    const std::vector<ScoredText>& documents, WorkLease& lease,
                                    const PromptTemplate* own_template) {
  const PoolingSettings& settings = frontend.pooling_for("model");
  const PoolingTask task = scoring_task(settings);
  PoolingRequest result = read_pooling_fields(frontend, request, task);
  if (queries.size() != 1 && queries.size() != documents.size()) {
    const std::string field = queries.front().field.top_path();
    throw RequestError(field, "{} has {} items and {} has {}: give one query, or one for each document",
                       field, queries.size(), documents.front().field.top_path(), documents.size());
  }
  frontend.tokenizer_for(documents.front().field.top_path());
  const Pairs pairs{queries, documents, read_cap(request["max_tokens_per_query"]),
                    read_cap(request["max_tokens_per_doc"])};
  if (embeds(task) && own_template != nullptr) {
    throw RequestError("chat_template",
                       "chat_template does not apply: this model scores by the cosine of two embeddings");
  }
  const InputReader reader(frontend, request, lease);
  const PromptTemplate* source = embeds(task) ? template_for_texts(settings, reader) : own_template;
  if (!embeds(task) && source == nullptr && settings.prompt_template) source = &*settings.prompt_template;
  if (source == nullptr)
    refuse_template_fields(
        request,
        "needs a score template, and this model has none; a reranker takes one from --chat-template");

  std::optional<PromptWriter> writer;
  if (source != nullptr || settings.concatenates_pairs) {
    check_repeats(request, queries.size() == 1 ? queries.front().text.size() : 0, documents.size(),
                  documents.front().field.top_path());
    writer.emplace(frontend, request, source, reader, lease);
  }
  if (embeds(task)) {
    result.form.queries = queries.size();
    result.generation.prompts = prompts_apart(reader, writer ? &*writer : nullptr, pairs);
  } else {
    result.generation.prompts = writer ? written_prompts(*writer, pairs) : joined_prompts(reader, pairs);
  }
  return result;
}

}  // namespace tenon
