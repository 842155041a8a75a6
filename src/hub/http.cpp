#include "hub/http.h"

#include <curl/curl.h>

#include <array>
#include <exception>

#include "base/certificates.h"
#include "hub/names.h"
#include "hub/settings.h"

namespace tenon::hub {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMaxKeptBody = size_t{64} << 20;

// The state that libcurl's callbacks share.
struct Transfer {
  CURL* handle;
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
      curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &response.status);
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

// libcurl reads the other proxy variables itself, and none of the certificate ones.
void apply_environment(CURL* handle, const HttpRequest& request) {
  if (const char* system = system_certificates()) curl_easy_setopt(handle, CURLOPT_CAINFO, system);
  const std::string bundle = first_variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"});
  if (!bundle.empty()) curl_easy_setopt(handle, CURLOPT_CAINFO, bundle.c_str());
  const std::string folder = first_variable({"SSL_CERT_DIR"});
  if (!folder.empty()) curl_easy_setopt(handle, CURLOPT_CAPATH, folder.c_str());
  const std::string proxy = first_variable({"http_proxy", "HTTP_PROXY"});
  if (request.bypass_proxy) {
    curl_easy_setopt(handle, CURLOPT_PROXY, "");
  } else if (request.url.starts_with("http://") && !proxy.empty()) {
    curl_easy_setopt(handle, CURLOPT_PROXY, proxy.c_str());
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

HttpClient::HttpClient() : handle_(curl_easy_init(), curl_easy_cleanup) {
  if (!handle_) throw Error("libcurl cannot be initialised");
}

HttpResponse HttpClient::send(const HttpRequest& request, const BodySink& sink) {
  CURL* handle = handle_.get();
  Transfer transfer{handle, request, sink};
  std::array<char, CURL_ERROR_SIZE> detail{};
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> json_header(
      curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all);

  curl_easy_setopt(handle, CURLOPT_URL, request.url.c_str());
  curl_easy_setopt(handle, CURLOPT_USERAGENT, "tenon/" TENON_VERSION);
  curl_easy_setopt(handle, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(handle, CURLOPT_REDIR_PROTOCOLS_STR,
                   request.url.starts_with("https://") ? "https" : "http,https");
  curl_easy_setopt(handle, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(handle, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(handle, CURLOPT_NOSIGNAL, 1L);
  // Otherwise a time-out still waits for a name look-up that hangs.
  curl_easy_setopt(handle, CURLOPT_QUICK_EXIT, 1L);
  curl_easy_setopt(handle, CURLOPT_TIMEOUT_MS, static_cast<long>(request.total_timeout.count()));
  curl_easy_setopt(handle, CURLOPT_BUFFERSIZE, 512L << 10);
  curl_easy_setopt(handle, CURLOPT_ERRORBUFFER, detail.data());
  curl_easy_setopt(handle, CURLOPT_HEADERFUNCTION, &on_data<&Transfer::take_header>);
  curl_easy_setopt(handle, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_WRITEFUNCTION, &on_data<&Transfer::take_body>);
  curl_easy_setopt(handle, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_XFERINFOFUNCTION, &on_tick);
  curl_easy_setopt(handle, CURLOPT_XFERINFODATA, &transfer);
  curl_easy_setopt(handle, CURLOPT_NOPROGRESS, 0L);
  apply_environment(handle, request);
  if (!request.bearer_token.empty()) {
    curl_easy_setopt(handle, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(handle, CURLOPT_XOAUTH2_BEARER, request.bearer_token.c_str());
  }
  if (request.first_byte > 0) {
    curl_easy_setopt(handle, CURLOPT_RANGE, fmt::format("{}-", request.first_byte).c_str());
  }
  if (request.json_body) {
    curl_easy_setopt(handle, CURLOPT_HTTPHEADER, json_header.get());
    curl_easy_setopt(handle, CURLOPT_POSTFIELDS, request.json_body->c_str());
  }

  const CURLcode code = curl_easy_perform(handle);
  curl_easy_reset(handle);  // forgets the pointers to this frame, and keeps the connections
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK) throw network_error(code, detail.data());
  return std::move(transfer.response);
}

}  // namespace tenon::hub
