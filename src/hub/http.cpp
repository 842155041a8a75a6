#include "hub/http.h"

#include <array>
#include <exception>

#include "base/environment.h"
#include "hub/names.h"

namespace tenon::hub {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMaxKeptBody = size_t{64} << 20;

// The state that libcurl's callbacks share.
struct Transfer {
  const CurlHandle& handle;
  const HttpRequest& request;
  const BodySink& sink;
  HttpResponse response;
  std::exception_ptr failure;
  Clock::time_point last_heard = Clock::now();

  // An exception must not unwind through C, so it waits here while libcurl is told to stop.
  template <typename Action>
  bool attempt(Action action) {
    try {
      action();
      return true;
    } catch (...) {
      failure = std::current_exception();
      return false;
    }
  }

  void take_header(std::string_view line) {
    last_heard = Clock::now();
    if (line.starts_with("HTTP/")) {
      response = {};  // a redirect or a proxy may have answered first
      response.status = handle.status();
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      std::string value(line.substr(colon + 1));
      value.erase(0, value.find_first_not_of(" \t"));
      value.erase(value.find_last_not_of(" \t\r\n") + 1);
      response.headers[lower_case(std::string(line.substr(0, colon)))] = std::move(value);
    }
  }

  void take_body(std::string_view piece) {
    if (sink && response.ok()) {
      sink(response, piece);
    } else if (response.body.size() + piece.size() <= kMaxKeptBody) {
      response.body += piece;
    } else {
      throw NetworkError(fmt::format("the reply is over {} MiB", kMaxKeptBody >> 20), false);
    }
    last_heard = Clock::now();
  }

  void tick() const {
    if (request.on_tick) request.on_tick();
    const auto limit = request.silence_timeout;
    if (limit.count() > 0 && Clock::now() - last_heard > limit) {
      throw NetworkError(fmt::format("nothing arrived for {} ms", limit.count()), true);
    }
  }
};

template <void (Transfer::*Take)(std::string_view)>
size_t on_data(char* data, size_t /*one*/, size_t size, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  return transfer.attempt([&] { (transfer.*Take)({data, size}); }) ? size : CURL_WRITEFUNC_ERROR;
}

int on_tick(void* context, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  auto& transfer = *static_cast<Transfer*>(context);
  return transfer.attempt([&] { transfer.tick(); }) ? 0 : 1;
}

// The variables that huggingface_hub honours and libcurl does not read.
void apply_environment(CurlHandle& handle, const HttpRequest& request) {
  handle.set_if_given(CURLOPT_CAINFO,
                      first_variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}));
  const std::string proxy = first_variable({"http_proxy", "HTTP_PROXY"});
  if (request.bypass_proxy) {
    handle.set(CURLOPT_PROXY, "");
  } else if (request.url.starts_with("http://") && !proxy.empty()) {
    handle.set(CURLOPT_PROXY, proxy.c_str());
  }
}

NetworkError network_error(CURLcode code, const char* detail) {
  const std::string reason = one_line(*detail != '\0' ? detail : curl_easy_strerror(code));
  switch (code) {
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return {reason + "; SSL_CERT_FILE names the certificates to trust", false};
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_URL_MALFORMAT:
    case CURLE_TOO_MANY_REDIRECTS:
      return {reason, false};
    default:
      return {reason, true};
  }
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

HttpResponse HttpClient::send(const HttpRequest& request, const BodySink& sink) {
  Transfer transfer{handle_, request, sink};
  std::array<char, CURL_ERROR_SIZE> detail{};
  CurlHeaders headers;

  handle_.set(CURLOPT_URL, request.url.c_str());
  handle_.set(CURLOPT_USERAGENT, "tenon/" TENON_VERSION);
  handle_.set(CURLOPT_REDIR_PROTOCOLS_STR, request.url.starts_with("https://") ? "https" : "http,https");
  handle_.set(CURLOPT_FOLLOWLOCATION, 1L);
  handle_.set(CURLOPT_MAXREDIRS, 10L);
  handle_.set(CURLOPT_TIMEOUT_MS, static_cast<long>(request.total_timeout.count()));
  handle_.set(CURLOPT_BUFFERSIZE, 512L << 10);
  handle_.set(CURLOPT_ERRORBUFFER, detail.data());
  handle_.set(CURLOPT_HEADERFUNCTION, &on_data<&Transfer::take_header>);
  handle_.set(CURLOPT_HEADERDATA, &transfer);
  handle_.set(CURLOPT_WRITEFUNCTION, &on_data<&Transfer::take_body>);
  handle_.set(CURLOPT_WRITEDATA, &transfer);
  handle_.set(CURLOPT_XFERINFOFUNCTION, &on_tick);
  handle_.set(CURLOPT_XFERINFODATA, &transfer);
  handle_.set(CURLOPT_NOPROGRESS, 0L);
  apply_environment(handle_, request);
  if (!request.bearer_token.empty()) {
    handle_.set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    handle_.set(CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  if (request.first_byte > 0) {
    handle_.set(CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  }
  if (request.json_body) {
    headers.add("Content-Type: application/json");
    handle_.set(CURLOPT_HTTPHEADER, headers.get());
    handle_.set(CURLOPT_POSTFIELDS, request.json_body->c_str());
  }

  const CURLcode code = curl_easy_perform(handle_.get());
  handle_.reset();  // it has pointers into this frame
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK) throw network_error(code, detail.data());
  return std::move(transfer.response);
}

}  // namespace tenon::hub
