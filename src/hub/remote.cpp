#include "hub/remote.h"

#include <algorithm>
#include <charconv>
#include <set>
#include <thread>

#include "base/log.h"
#include "hub/names.h"

namespace tenon::hub {
namespace {

using namespace std::chrono_literals;

// From a header such as: <https://...>; rel="next". Empty on the last page.
std::string next_page(const std::string& link) {
  const size_t relation = link.find("rel=\"next\"");
  if (relation == std::string::npos) return "";
  const size_t open = link.rfind('<', relation);
  const size_t close = link.find('>', open);
  return close < relation ? link.substr(open + 1, close - open - 1) : "";
}

// The hub's own header reads: "api";r=0;t=8. Its windows last five minutes.
std::chrono::seconds retry_after(const HttpResponse& response) {
  std::string text = response.header("retry-after");
  const std::string limit = response.header("ratelimit");
  if (const size_t at = limit.find(";t="); response.status == 429 && at != std::string::npos)
    text = limit.substr(at + 3);
  int seconds = 0;
  std::from_chars(text.data(), text.data() + text.size(), seconds);
  return std::chrono::seconds(std::clamp(seconds, 0, response.status == 429 ? 300 : 30));
}

}  // namespace

void with_retries(const Settings& settings, const std::function<void()>& action,
                  const std::function<uint64_t()>& headway) {
  constexpr int kMaxRetries = 4;
  constexpr std::chrono::milliseconds kTick(200);
  uint64_t furthest = headway ? headway() : 0;
  for (int retries = 0;; ++retries) {
    try {
      action();
      return;
    } catch (const TransientError& error) {
      if (headway && headway() > furthest) {
        furthest = headway();
        retries = 0;
      }
      if (retries == kMaxRetries) throw;
      if (error.retry_after() > 0s)
        log::info("Waiting {} s, as the hub asks: {}", error.retry_after().count(), error.what());
      const auto pause = std::max<std::chrono::milliseconds>(200ms * (1 << retries), error.retry_after());
      // In pieces, since Python notices an interrupt only when it is asked.
      for (auto left = pause; left > 0ms; left -= kTick) {
        std::this_thread::sleep_for(std::min(left, kTick));
        if (settings.on_transfer) settings.on_transfer();
      }
    }
  }
}

RemoteModel::RemoteModel(const Settings& settings, std::string model)
    : settings_(settings),
      model_(std::move(model)),
      shown_endpoint_(without_credentials(settings.endpoint)) {}

std::string RemoteModel::commit_of(const std::string& revision, std::chrono::milliseconds timeout) {
  const std::string url = fmt::format("{}/api/models/{}/revision/{}?expand=sha", settings_.endpoint, model_,
                                      url_encode(revision));
  const HttpResponse response = get({.url = url, .total_timeout = timeout}, "revision " + revision);
  try {
    return parse_commit(response.body);
  } catch (const Error& error) {
    throw not_a_hub(error);
  }
}

Listing RemoteModel::list_files(const std::string& commit) {
  constexpr size_t kMaxPages = 1000;
  Listing listing;
  std::set<std::string> seen;
  std::string url =
      fmt::format("{}/api/models/{}/tree/{}?recursive=true", settings_.endpoint, model_, commit);
  while (!url.empty()) {
    if (!seen.insert(url).second || seen.size() > kMaxPages)
      throw not_a_hub(Error("the list of files never ends"));
    HttpResponse page;
    with_retries(settings_, [&] {
      page = get({.url = url, .total_timeout = settings_.query_timeout}, "revision " + commit);
    });
    bool readable = false;
    try {
      readable = parse_tree_page(page.body, listing);
    } catch (const Error& error) {
      throw not_a_hub(error);
    }
    if (!readable) throw gated();
    url = next_page(page.header("link"));
  }
  return listing;
}

void RemoteModel::read(const std::string& commit, const std::string& name, uint64_t first_byte,
                       const BodySink& sink) {
  const std::string url =
      fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, model_, commit, url_encode(name, "/"));
  get({.url = url, .first_byte = first_byte, .silence_timeout = settings_.download_timeout}, "file " + name,
      sink);
}

HttpResponse RemoteModel::get(HttpRequest request, const std::string& subject, const BodySink& sink) {
  // The address of a listing's next page is the server's to choose.
  if (request.url.starts_with(settings_.endpoint + "/")) request.bearer_token = settings_.token;
  request.on_tick = settings_.on_transfer;
  try {
    HttpResponse response = http_.send(request, sink);
    if (!response.ok()) refuse(response, subject);
    return response;
  } catch (const NetworkError& error) {
    const std::string message =
        fmt::format("cannot get {} of {} from {}: {}", subject, model_, shown_endpoint_, error.what());
    if (error.transient()) throw TransientError(message);
    throw ModelError("{}", message);
  }
}

void RemoteModel::refuse(const HttpResponse& response, const std::string& subject) const {
  const long status = response.status;
  const std::string code = response.header("x-error-code");
  if (code == "GatedRepo") throw gated();
  if (code == "RevisionNotFound" || code == "EntryNotFound")
    throw ModelError("{} has no {}", model_, subject);

  std::string answer = fmt::format("HTTP {}", status);
  if (const std::string why = response.header("x-error-message"); !why.empty())
    answer += ": " + one_line(why);
  // The hub answers alike for a model that does not exist and for one that is private.
  if ((status == 401 || status == 403 || status == 404) && !subject.starts_with("file ")) {
    throw ModelError("{} is neither a folder here nor a model that {} serves ({}); check the name{}", model_,
                     shown_endpoint_, answer,
                     settings_.token.empty() ? ", and set HF_TOKEN if the model is private"
                                             : ", and that your Hugging Face token is valid and may read it");
  }
  const std::string message =
      fmt::format("cannot get {} of {} from {}: {}", subject, model_, shown_endpoint_, answer);
  if (status == 408 || status == 429 || status >= 500) throw TransientError(message, retry_after(response));
  throw ModelError("{}", message);
}

ModelError RemoteModel::gated() const {
  return ModelError("{0} is gated: ask for access at {1}/{0}, {2}", model_, shown_endpoint_,
                    settings_.token.empty() ? "then set HF_TOKEN to a token of that account"
                                            : "with the account that your Hugging Face token belongs to");
}

ModelError RemoteModel::not_a_hub(const Error& cause) const {
  return ModelError(
      "{} does not answer for {} as a Hugging Face hub does ({}); check HF_ENDPOINT and any proxy",
      shown_endpoint_, model_, one_line(cause.what()));
}

}  // namespace tenon::hub
