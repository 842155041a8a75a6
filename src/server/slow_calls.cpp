#include "server/slow_calls.h"

#include "frontend/served_models.h"
#include "server/errors.h"

namespace tenon {
namespace {

constexpr size_t kMostAtOnce = 32;

bool is_ready(const auto& future) {
  return future.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

class SlowReply final : public PendingResponse {
 public:
  explicit SlowReply(std::future<HttpResponse> response) : response_(std::move(response)) {}

  bool poll() override { return cancelled_ || is_ready(response_); }
  HttpResponse read() override {
    return is_ready(response_) ? response_.get() : error_response(503, kShuttingDown);
  }
  void cancel() override { cancelled_ = true; }

 private:
  std::future<HttpResponse> response_;
  bool cancelled_ = false;
};

HttpResponse response_of(const std::function<HttpResponse()>& call) {
  try {
    return call();
  } catch (const NotFound& error) {
    return error_response(404, error.what(), error.field());
  } catch (const RequestError& error) {
    return error_response(400, error.what(), error.field());
  } catch (const UsageError& error) {
    return error_response(400, error.what());
  } catch (const ModelError& error) {
    return error_response(400, error.what());
  } catch (const std::exception& error) {
    return error_response(500, error.what());
  }
}

}  // namespace

Answer SlowCalls::start(std::function<HttpResponse()> call, Waker wake) {
  const std::scoped_lock lock(mutex_);
  calls_.remove_if([](const std::future<void>& earlier) { return is_ready(earlier); });
  if (calls_.size() >= kMostAtOnce) {
    return error_response(503,
                          fmt::format("{} such calls are under way already. Try again later", calls_.size()));
  }
  std::promise<HttpResponse> response;
  auto reply = std::make_unique<SlowReply>(response.get_future());
  calls_.push_back(std::async(std::launch::async, [call = std::move(call), wake = std::move(wake),
                                                   response = std::move(response)]() mutable {
    response.set_value(response_of(call));
    wake();
  }));
  return reply;
}

}  // namespace tenon
