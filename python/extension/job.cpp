#include "extension/job.h"

#include <algorithm>
#include "engine/check_request.h"
#include "extension/call.h"
#include "frontend/admission.h"
#include "frontend/document.h"
#include "frontend/generation.h"
#include "frontend/token_text.h"

namespace tenon::python {
namespace {

std::vector<Part::Position> listed(const std::vector<PositionLogprobs>& positions,
                                   const Tokenizer* tokenizer) {
  std::vector<Part::Position> all;
  all.reserve(positions.size());
  for (const PositionLogprobs& position : positions) {
    Part::Position& entries = all.emplace_back();
    const auto add = [&](const TokenLogprob& entry) {
      entries.emplace_back(
          entry.token, entry.logprob, entry.rank,
          tokenizer != nullptr ? std::optional(token_text(*tokenizer, entry.token)) : std::nullopt);
    };
    add(position.chosen);
    for (const TokenLogprob& entry : position.top) {
      if (entry.token != position.chosen.token) add(entry);
    }
  }
  return all;
}

void require_success(const ChoiceOutput& output) {
  if (output.finish == FinishReason::kBadMedia) throw RequestError("multi_modal_data", "{}", output.error);
  if (!output.blamed.empty()) throw RequestError(output.blamed, "{}", output.error);
  if (output.failed()) throw EngineError("{}", output.error.empty() ? "the request was ended" : output.error);
}

Part part_of(ChoiceOutput output, ChoiceDecoder& decoder, const Tokenizer* tokenizer) {
  require_success(output);
  Part part{.index = output.index,
            .logprobs = listed(output.logprobs, tokenizer),
            .prompt_logprobs = listed(output.prompt_logprobs, tokenizer),
            .cached_tokens = output.cached_tokens,
            .stop_reason = output.stop_reason};
  for (size_t i = 0; i < output.tokens.size(); ++i)
    part.text += decoder.push(output.tokens[i], output.place_of(i)).text;
  part.tokens = std::move(output.tokens);
  if (output.finish) part.finish_reason = output.finish == FinishReason::kStop ? "stop" : "length";
  return part;
}

std::vector<Part> pooled_parts(std::vector<ChoiceOutput> outputs, const std::vector<Prompt>& prompts,
                               const PooledForm& form) {
  if (outputs.empty()) return {};
  std::ranges::for_each(outputs, require_success);
  const std::vector<float> cosines = form.queries > 0 ? form.scores(outputs) : std::vector<float>();
  std::vector<Part> parts(outputs.size() - form.queries);
  for (size_t index = 0; index < parts.size(); ++index) {
    Part& part = parts[index];
    const auto add_prompt = [&](size_t prompt) {
      part.tokens.insert(part.tokens.end(), prompts[prompt].ids.begin(), prompts[prompt].ids.end());
      part.cached_tokens += outputs[prompt].cached_tokens;
    };
    part.index = static_cast<int>(index);
    if (form.queries > 0) add_prompt(form.query_of(index));
    add_prompt(form.queries + index);
    if (form.queries > 0) {
      part.pooled = {cosines[index]};
      continue;
    }
    for (std::span rows(outputs[index].pooled); !rows.empty(); rows = rows.subspan(form.width)) {
      const std::span<const float> row = form.finish(rows.first(form.width));
      part.pooled.insert(part.pooled.end(), row.begin(), row.end());
    }
  }
  return parts;
}

}  // namespace

struct Job::Work {
  // The caller's own data, which the host pool does not count. It goes once the request is submitted.
  std::optional<Document> body;
  std::vector<Attachment> attachments;

  std::optional<Admission> admission;
  std::optional<Generation> generation;
  std::vector<ChoiceDecoder> decoders;
  std::optional<PooledForm> form;  // if it pools
};

Job::Job(std::shared_ptr<Session> session, std::shared_ptr<Inbox> inbox, int64_t ticket,
         const std::string& body, std::vector<Attachment> attachments, bool streams)
    : session_(std::move(session)), inbox_(std::move(inbox)), ticket_(ticket), streams_(streams) {
  const Session::Use use(*session_);
  work_ = std::make_unique<Work>();
  work_->body.emplace(body, "The request");
  work_->attachments = std::move(attachments);
  const std::scoped_lock lock(session_->mutex_);
  session_->jobs_.insert(this);
}

Job::~Job() { close(); }

std::function<void()> Job::waker() const {
  return [inbox = inbox_, ticket = ticket_] { inbox->post(ticket); };
}

void Job::check() {
  const Session::Use use(*session_);
  const std::scoped_lock lock(mutex_);
  if (!work_ || work_->generation) return;
  const Call call(*session_, use.frontend(), work_->body->root(), work_->attachments);
  if (!call.urls().empty()) return;
  HostPool idle_pool(use.frontend().pool().usage().total);
  idle_pool.set_input_capacity(use.frontend().pool().input_capacity());
  WorkLease lease(idle_pool);
  if (call.pools()) {
    call.read_pooling(lease);
    return;
  }
  GenerationRequest request = call.read(nullptr, lease);
  Prompt& prompt = request.prompts.front();
  check_request({.prompt = std::move(prompt.ids),
                 .params = std::move(request.params),
                 .priority = request.priority,
                 .media = std::move(prompt.media)},
                use.frontend().engine().limits());
}

bool Job::start() {
  const Session::Use use(*session_);
  const Frontend& frontend = use.frontend();
  const std::scoped_lock lock(mutex_);
  if (!work_) return false;
  Work& work = *work_;
  if (work.generation) return true;
  Admission& admission = work.admission ? *work.admission : work.admission.emplace(frontend.pool(), waker());
  const auto submit = [&] {
    const Call call(*session_, frontend, work.body->root(), work.attachments);
    if (call.pools()) {
      PoolingRequest request = call.read_pooling(*admission.lease());
      work.form = request.form;
      work.generation.emplace(frontend, std::move(request.generation), Delivery::kAtEnd, admission.lease(), 0,
                              admission.waker());
      return;
    }
    const Downloads* downloads = admission.require_downloads(frontend, [&] { return call.urls(); });
    GenerationRequest request = call.read(downloads, *admission.lease());
    admission.require_grammar(frontend, request);
    Prompt& prompt = request.prompts.front();
    prompt_ = {prompt.ids, std::exchange(prompt.text, std::nullopt)};
    work.generation.emplace(frontend, std::move(request), streams_ ? Delivery::kEachStep : Delivery::kAtEnd,
                            admission.lease(), 0, admission.waker());
  };
  if (admission.is_waiting() || !admission.attempt(submit)) return false;
  for (int i = 0; !work.form && i < work.generation->request().n; ++i)
    work.decoders.push_back(work.generation->decoder(i));
  work.body.reset();
  work.attachments.clear();
  work.admission.reset();
  return true;
}

std::pair<std::vector<TokenId>, std::optional<std::string>> Job::take_prompt() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(prompt_, {});
}

std::vector<Part> Job::take() {
  const Session::Use use(*session_);
  const std::scoped_lock lock(mutex_);
  std::vector<Part> parts;
  if (!work_ || !work_->generation) return parts;
  if (work_->form)
    return pooled_parts(work_->generation->take(), work_->generation->request().prompts, *work_->form);
  for (ChoiceOutput& output : work_->generation->take()) {
    ChoiceDecoder& decoder = work_->decoders.at(output.index);
    parts.push_back(part_of(std::move(output), decoder, use.frontend().tokenizer()));
  }
  return parts;
}

void Job::close() {
  if (session_->is_forked()) {
    [[maybe_unused]] const Work* leaked = work_.release();
    return;
  }
  const std::shared_lock open(session_->lifetime_);
  {
    const std::scoped_lock lock(mutex_);
    work_.reset();
  }
  const std::scoped_lock lock(session_->mutex_);
  session_->jobs_.erase(this);
}

void Job::interrupt() {
  work_.reset();
  inbox_->post(ticket_);
}

}  // namespace tenon::python
