#include "server/local_client.h"

#include <utility>
#include "server/request_log.h"

namespace tenon {

void LocalClient::post(std::string path, std::string body, Receiver receive) {
  const uint64_t number = next_number_++;
  Waker wake = [inbox = inbox_, number] {
    const std::lock_guard lock(inbox->mutex);
    inbox->woken.push_back(number);
    inbox->changed.notify_one();
  };
  Call& call = calls_[number];
  call.request_id = random_id();
  call.receive = std::move(receive);
  waiting_bytes_ += body.size();
  call.request = HttpRequest{.method = "POST",
                             .path = std::move(path),
                             .request_id = call.request_id,
                             .content_type = "application/json",
                             .api_key = 0,
                             .body = std::move(body),
                             .admission = std::make_unique<Admission>(pool_, std::move(wake))};
  attend(number);
}

void LocalClient::advance(std::chrono::milliseconds patience) {
  std::unique_lock lock(inbox_->mutex);
  inbox_->changed.wait_for(lock, patience, [&] { return !inbox_->woken.empty(); });
  const std::vector<uint64_t> woken = std::exchange(inbox_->woken, {});
  lock.unlock();
  for (const uint64_t number : woken) attend(number);
}

void LocalClient::dispatch(Call& call) {
  while (call.request && !call.request->admission->is_waiting()) {
    Answer answer = routes_.handle(*call.request);
    if (std::holds_alternative<Postponed>(answer)) continue;
    waiting_bytes_ -= call.request->body.size();
    call.request.reset();
    if (auto* response = std::get_if<HttpResponse>(&answer)) {
      call.response = std::move(*response);
    } else {
      call.pending = std::move(std::get<std::unique_ptr<PendingResponse>>(answer));
    }
  }
}

void LocalClient::attend(uint64_t number) {
  const auto found = calls_.find(number);
  if (found == calls_.end()) return;
  Call& call = found->second;
  dispatch(call);
  while (!call.response || !call.response->complete) {
    if (!call.pending || !call.pending->poll()) return;
    HttpResponse piece = call.pending->read();
    if (call.response) {
      call.response->body += piece.body;
      call.response->complete = piece.complete;
    } else {
      call.response = std::move(piece);
    }
  }
  const TokenCounts tokens = call.pending ? call.pending->tokens().value_or(TokenCounts{}) : TokenCounts{};
  call.receive({std::move(*call.response), std::move(call.request_id), tokens});
  calls_.erase(found);
}

}  // namespace tenon
