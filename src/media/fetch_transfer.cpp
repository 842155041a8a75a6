#include "media/fetch_transfer.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include "media/address.h"
#include "media/item.h"

namespace tenon {
namespace {

constexpr int kMaxRedirects = 5;
constexpr size_t kMaxUrlBytes = 16 << 10;
// libcurl's buffers and a TLS session.
constexpr uint64_t kTransferBytes = 96 << 10;

std::span<const uint8_t> address_bytes(const curl_sockaddr& address) {
  const auto* start = reinterpret_cast<const uint8_t*>(&address.addr);
  if (address.family == AF_INET) return {start + offsetof(sockaddr_in, sin_addr), sizeof(in_addr)};
  if (address.family == AF_INET6) return {start + offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr)};
  return {};
}

}  // namespace

CheckedUrl::CheckedUrl(const std::string& text, const FetchRules& rules) {
  if (text.size() > kMaxUrlBytes) {
    throw MediaError("the URL has {} bytes, and the limit is {}", text.size(), kMaxUrlBytes);
  }
  // Browsers take spaces in a URL, so people write them.
  std::string escaped;
  for (const char letter : text) escaped += letter == ' ' ? "%20" : std::string(1, letter);
  const CURLUcode code = url_.set(CURLUPART_URL, escaped, CURLU_NON_SUPPORT_SCHEME);
  if (code != CURLUE_OK) throw MediaError("the URL is not valid: {}", curl_url_strerror(code));
  if (!url_.is_http_or_https()) {
    throw MediaError("only http and https are fetched, not {:.20}", url_.part(CURLUPART_SCHEME));
  }
  host_ = url_.part(CURLUPART_HOST);
  if (!rules.allowed_hosts.empty() && !is_listed_host(host_, rules.allowed_hosts)) {
    throw MediaError("the host {:.255} is not among --allowed-media-domains", host_);
  }
}

Transfer::Transfer(CURLM* multi, const FetchRules& rules, std::string url, Grow grow)
    : multi_(multi), rules_(rules), first_url_(std::move(url)), grow_(std::move(grow)) {}

Transfer::~Transfer() {
  if (handle_) curl_multi_remove_handle(multi_, handle_->get());
}

Transfer& Transfer::of(CURL* handle) {
  void* self = nullptr;
  curl_easy_getinfo(handle, CURLINFO_PRIVATE, &self);
  return *static_cast<Transfer*>(self);
}

void Transfer::tend() {
  if (complete_) return;
  const Clock::time_point now = Clock::now();
  if (handle_ && !paused_) spent_ += now - tended_;
  tended_ = now;
  if (!handle_) {
    if (grow_(kTransferBytes)) request(first_url_);
    return;
  }
  if (std::exchange(paused_, false)) curl_easy_pause(handle_->get(), CURLPAUSE_CONT);
  if (failure_) std::rethrow_exception(failure_);
  if (ended_ && !paused_) return conclude(*std::exchange(ended_, std::nullopt));
  if (spent_ > rules_.timeout) {
    throw MediaError("{:.255} did not send the file within {} s (--media-fetch-timeout)", url_->host(),
                     rules_.timeout.count());
  }
}

std::string Transfer::take_file() {
  file_.shrink_to_fit();
  return std::move(file_);
}

// Redirects are followed here and not by libcurl, so that every one passes the same checks.
void Transfer::request(const std::string& url) {
  CheckedUrl checked(url, rules_);
  if (handle_) curl_multi_remove_handle(multi_, handle_->get());
  CurlHandle& handle = handle_.emplace();
  url_ = std::move(checked);
  refused_kind_.reset();

  handle.set(CURLOPT_CURLU, url_->get());
  handle.set(CURLOPT_PRIVATE, this);
  // A paused HTTP/2 stream goes on filling a buffer that nothing counts.
  handle.set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  handle.set(CURLOPT_USERAGENT, "tenon (model server)");
  handle.set(CURLOPT_WRITEFUNCTION, &on_body);
  handle.set(CURLOPT_WRITEDATA, this);
  handle.set(CURLOPT_OPENSOCKETFUNCTION, &on_open);
  handle.set(CURLOPT_OPENSOCKETDATA, this);
  // A proxy resolves names out of our sight, so it is used only for hosts that the operator has listed.
  if (rules_.allowed_hosts.empty()) handle.set(CURLOPT_PROXY, "");
  if (const CURLMcode code = curl_multi_add_handle(multi_, handle.get()); code != CURLM_OK) {
    throw Error("libcurl cannot start a transfer: {}", curl_multi_strerror(code));
  }
}

// This sees the very address that is about to be used, so a name cannot change its answer after the check.
curl_socket_t Transfer::on_open(void* self, curlsocktype /*purpose*/, curl_sockaddr* address) {
  auto& transfer = *static_cast<Transfer*>(self);
  if (const auto kind = non_public_kind(address_bytes(*address));
      kind && transfer.rules_.allowed_hosts.empty()) {
    transfer.refused_kind_ = kind;
    return CURL_SOCKET_BAD;
  }
  return ::socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

size_t Transfer::on_body(char* data, size_t /*one*/, size_t size, void* self) {
  auto& transfer = *static_cast<Transfer*>(self);
  try {
    transfer.paused_ = !transfer.take({data, size});
    return transfer.paused_ ? CURL_WRITEFUNC_PAUSE : size;
  } catch (...) {
    transfer.failure_ = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

bool Transfer::take(std::string_view bytes) {
  if (status() != 200) {
    constexpr size_t kMostDiscarded = size_t{1} << 20;
    discarded_ += bytes.size();
    if (discarded_ <= kMostDiscarded) return true;
    throw MediaError("{:.255} answered with the status {}", url_->host(), status());
  }
  curl_off_t promised = -1;
  curl_easy_getinfo(handle_->get(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &promised);
  if (std::cmp_greater(promised, rules_.max_bytes) || file_.size() + bytes.size() > rules_.max_bytes) {
    throw MediaError("the file is over the limit of {} bytes (--max-media-bytes)", rules_.max_bytes);
  }
  // A file of unknown length is copied as it grows.
  if (!grow_(bytes.size() * (promised < 0 ? 2 : 1))) return false;
  if (file_.empty() && promised > 0) file_.reserve(static_cast<size_t>(promised));
  file_ += bytes;
  return true;
}

void Transfer::conclude(CURLcode code) {
  const std::string& host = url_->host();
  if (code != CURLE_OK && refused_kind_) {
    throw MediaError(
        "the address of {:.255} is {}, and such a host must be listed in --allowed-media-domains", host,
        *refused_kind_);
  }
  // libcurl's longer message may name a proxy or an internal address.
  if (code != CURLE_OK) throw MediaError("fetching from {:.255} failed: {}", host, curl_easy_strerror(code));
  if (status() == 200) {
    complete_ = true;
    return;
  }
  const char* next = nullptr;
  curl_easy_getinfo(handle_->get(), CURLINFO_REDIRECT_URL, &next);
  if (next == nullptr) throw MediaError("{:.255} answered with the status {}", host, status());
  if (++redirects_ > kMaxRedirects) throw MediaError("the URL redirects more than {} times", kMaxRedirects);
  try {
    request(next);
  } catch (const MediaError& error) {
    throw MediaError("after a redirect, {}", error.what());
  }
}

}  // namespace tenon
