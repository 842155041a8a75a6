#include "frontend/admission.h"

#include "frontend/frontend.h"
#include "frontend/prompt/downloads.h"
#include "frontend/structured.h"

namespace tenon {
namespace {

// Unwinding frees what the attempt has prepared, before the lease stops counting it.
class NotReady : public std::exception {};

}  // namespace

Admission::Admission(HostPool& pool, Waker wake)
    : wake_(std::move(wake)), lease_(std::make_shared<WorkLease>(pool)) {}

Admission::~Admission() = default;

bool Admission::attempt(const std::function<void()>& submit) {
  try {
    submit();
    return true;
  } catch (const PoolIsBusy&) {
    has_queued_ = true;
    lease_->wait(wake_);
  } catch (const NotReady&) {
    lease_->release();
  }
  return false;
}

bool Admission::is_waiting() const {
  return lease_->waiting() || (downloads_ && !downloads_->finished()) ||
         (compilation_ && !compilation_->finished());
}

const ServedModel& Admission::choose_model(const Frontend& frontend, std::string_view name) {
  if (model_.name.empty()) model_ = frontend.models().find(name);
  return model_;
}

const Downloads* Admission::require_downloads(const Frontend& frontend,
                                              const std::function<std::vector<std::string>()>& find_urls) {
  if (downloads_) return downloads_.get();
  std::vector<std::string> urls = find_urls();
  if (urls.empty()) return nullptr;
  downloads_ = std::make_unique<Downloads>(frontend.fetcher(), frontend.pool(), std::move(urls), wake_);
  throw NotReady();
}

void Admission::require_grammar(const Frontend& frontend, const GenerationRequest& request) {
  compilation_ = start_compiling(frontend, request, wake_);
  if (compilation_ && !compilation_->finished()) throw NotReady();
}

}  // namespace tenon
