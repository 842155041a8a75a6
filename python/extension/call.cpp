#include "extension/call.h"

#include <limits>

#include "engine/check_request.h"
#include "frontend/document.h"
#include "frontend/limits.h"
#include "frontend/prompt/conversation.h"
#include "frontend/prompt/media_prompt.h"
#include "frontend/structured.h"
#include "frontend/unsupported.h"

namespace tenon::python {
namespace {

void require_some_work(const Field& fields) {
  if (fields["max_tokens"].get<int>() == 0 && !fields["prompt_logprobs"]) {
    fields["max_tokens"].reject("must be at least 1, unless prompt_logprobs is set");
  }
}

void attach(const Attachment& attachment, const MediaProcessor& processor, WorkLease& lease,
            RequestMedia& media) {
  media.items.push_back(attachment.prepare(processor, [&](uint64_t bytes) {
    lease.add(bytes, "multi_modal_data");
    media.bytes += bytes;
  }));
}

}  // namespace

void check_sampling(std::string_view fields) {
  constexpr int kAny = std::numeric_limits<int>::max();
  const Document document(fields, "SamplingParams");
  const Field root = document.root();
  refuse_unsupported_fields(root);
  require_some_work(root);
  read_output_format(root);
  if (const int n = root["n"].get<int>().value_or(1); n < 1 || n > kMaxChoicesPerPrompt) {
    root["n"].reject("must be between 1 and {}, and is {}", kMaxChoicesPerPrompt, n);
  }
  SamplingParams params{.max_tokens = root["max_tokens"].get<int>().value_or(kAny),
                        .logprobs = root["logprobs"].get<int>(),
                        .prompt_logprobs = root["prompt_logprobs"].get<int>()};
  read_shared_sampling_fields(root, params);
  root["min_tokens"].read(params.min_tokens);
  check_request({.prompt = {0}, .params = params},
                {.vocab_size = kAny, .max_model_len = kAny, .max_logprobs = -1});
}

Call::Call(Session& session, const Frontend& frontend, Field body, std::span<const Attachment> attachments)
    : session_(session), frontend_(frontend), body_(std::move(body)), attachments_(attachments) {
  if (pools()) {
    frontend.pooling_for("model");
  } else if (frontend.task() == Task::kPool) {
    throw RequestError("model",
                       "This model pools, and generates no text: use embed, score, classify or encode");
  }
  if (frontend.task() == Task::kTranscribe && (body_["messages"] || body_["structured_outputs"])) {
    throw RequestError("model",
                       "This model only turns speech into text: use generate, with audio and no format");
  }
  refuse_unsupported_fields(body_, frontend.task());
  require_some_work(body_);
}

std::vector<std::string> Call::urls() const {
  return body_["messages"] ? remote_urls(frontend_, body_) : std::vector<std::string>();
}

GenerationRequest Call::read(const Downloads* downloads, WorkLease& lease) const {
  std::vector<Prompt> prompts;
  if (frontend_.task() == Task::kTranscribe) {
    prompts.push_back(read_speech_prompt(lease));
  } else {
    prompts.push_back(body_["messages"] ? read_chat_prompt(downloads, lease) : read_plain_prompt(lease));
  }
  // vLLM refuses a max_tokens that does not fit only over HTTP. Here it gives way to the prompt as a default
  // does, unless the prompt is to give way to it.
  const Field max_tokens = body_["max_tokens"];
  const bool is_firm = body_["truncate_prompt_tokens"].equals("-1") || max_tokens.equals("0");
  GenerationRequest request = read_generation_request(
      frontend_, body_, std::move(prompts), is_firm ? max_tokens : body_[""], max_tokens.get<int>(), lease);
  request.params.logprobs = body_["logprobs"].get<int>();
  read_names(request);
  return request;
}

void Call::read_names(GenerationRequest& request) const {
  request.model = frontend_.models().find(body_["model"].string_or(""));
  request.label = read_short_string(body_["request_id"]);
  request.trace_parent = read_short_string(body_["traceparent"]);
}

PoolingRequest Call::read_pooling(WorkLease& lease) const {
  PoolingRequest request =
      scores() ? read_pairs(lease)
               : read_pooling_fields(frontend_, body_, read_pooling_task(frontend_, body_["pooling_task"]));
  std::vector<Prompt>& prompts = request.generation.prompts;
  if (!attachments_.empty()) {
    prompts.push_back(InputReader(frontend_, body_, lease).fitted(read_plain_prompt(lease), body_["prompt"]));
  } else if (!scores()) {
    prompts = read_pooling_inputs(frontend_, body_, nullptr, lease);
  }
  read_names(request.generation);
  return request;
}

PoolingRequest Call::read_pairs(WorkLease& lease) const {
  std::optional<PromptTemplate> own;
  if (const Field source = body_["own_template"])
    own = PromptTemplate{session_.compile_template(source.string())};
  const std::vector<ScoredText> queries = read_scored_texts(body_["data_1"]);
  return read_scoring_request(frontend_, body_, queries, read_scored_texts(body_["data_2"]), lease,
                              own ? &*own : nullptr);
}

RequestMedia Call::read_attachments(WorkLease& lease) const {
  const char* field = "multi_modal_data";
  const EngineLimits& limits = frontend_.engine().limits();
  for (const char* modality : {"image", "video", "audio"}) {
    check_media_count(limits, modality, std::ranges::count(attachments_, modality, &Attachment::modality),
                      field);
  }
  const std::optional<MediaProcessor> processor = processor_for(frontend_, body_);
  RequestMedia media;
  for (const Attachment& attachment : attachments_) {
    try {
      attach(attachment, *processor, lease, media);
    } catch (const MediaError& error) {
      throw RequestError(field, "{} cannot be used: {}", field, error.what());
    }
  }
  return media;
}

// The decoder's prompt has no placeholder: it attends to the whole clip.
Prompt Call::read_speech_prompt(WorkLease& lease) const {
  RequestMedia media = read_attachments(lease);
  if (media.items.size() != 1) {
    throw RequestError("multi_modal_data", "Whisper takes one clip, as the audio of multi_modal_data");
  }
  const Field ids = body_["prompt_token_ids"];
  return {.ids = ids ? ids.as<std::vector<TokenId>>()
                     : tokenize(frontend_.tokenizer_for("prompt"), body_["prompt"].as<std::string>(), false,
                                lease, "prompt"),
          .media = {{std::make_shared<const MediaItem>(std::move(media.items.front().item)), {0}}},
          .media_bytes = media.bytes};
}

Prompt Call::read_plain_prompt(WorkLease& lease) const {
  RequestMedia media = read_attachments(lease);

  const Field ids = body_["prompt_token_ids"];
  const bool adds = body_["add_special_tokens"].get<bool>().value_or(true);
  Prompt prompt = ids ? prompt_from_ids(frontend_, ids.as<std::vector<TokenId>>(), std::move(media.items),
                                        lease, "prompt")
                      : prompt_from_text(frontend_, body_["prompt"].as<std::string>(), adds,
                                         std::move(media.items), lease, "prompt");
  prompt.text.reset();
  prompt.media_bytes = media.bytes;
  return prompt;
}

Prompt Call::read_chat_prompt(const Downloads* downloads, WorkLease& lease) const {
  const auto supply = [&](const Field& part, const MediaProcessor& processor, RequestMedia& media) {
    const std::optional<uint64_t> index = part["attachment"].get<uint64_t>();
    if (!index || *index >= attachments_.size()) return false;
    attach(attachments_[*index], processor, lease, media);
    return true;
  };
  RequestMedia media = read_media(frontend_, body_, downloads, lease, supply);
  const std::optional<std::string> source = body_["own_template"].get<std::string>();
  const ChatTemplate chosen =
      source ? session_.compile_template(*source).with_content_parts(frontend_.options().content_as_parts)
             : frontend_.chat_template_for("messages");
  std::string text = render_conversation(
      frontend_, body_, chosen.with_content_parts(body_["content_as_parts"].get<bool>()), lease);
  Prompt prompt = prompt_from_text(frontend_, text, body_["add_special_tokens"].get<bool>(),
                                   std::move(media.items), lease, "messages");
  prompt.text = Shield::without_marks(std::move(text));
  prompt.media_bytes = media.bytes;
  return prompt;
}

}  // namespace tenon::python
