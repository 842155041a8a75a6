#pragma once

#include <chrono>
#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "http_client/curl.h"
#include "media/fetch.h"

namespace tenon {

// The host is checked as libcurl itself parsed it, so the two cannot read a URL differently.
class CheckedUrl {
 public:
  // Throws MediaError.
  CheckedUrl(const std::string& text, const FetchRules& rules);

  CURLU* get() const { return url_.get(); }
  const std::string& host() const { return host_; }

 private:
  CurlUrl url_;
  std::string host_;
};

// One URL on its way, through its redirects. Its failures are thrown by tend().
class Transfer {
 public:
  using Clock = std::chrono::steady_clock;
  // Whether it may hold that many bytes more.
  using Grow = std::function<bool(uint64_t)>;

  Transfer(CURLM* multi, const FetchRules& rules, std::string url, Grow grow);
  ~Transfer();
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;

  static Transfer& of(CURL* handle);

  // Begins or resumes it if there is room, goes on from a response that has ended, and watches its clock.
  void tend();
  // libcurl has ended its current request.
  void end_request(CURLcode code) { ended_ = code; }

  bool complete() const { return complete_; }
  std::string take_file();

 private:
  static size_t on_body(char* data, size_t one, size_t size, void* self);
  static curl_socket_t on_open(void* self, curlsocktype purpose, curl_sockaddr* address);

  void request(const std::string& url);
  bool take(std::string_view bytes);
  void conclude(CURLcode code);
  long status() const { return handle_->status(); }

  CURLM* multi_;
  const FetchRules& rules_;
  const std::string first_url_;
  const Grow grow_;
  std::optional<CheckedUrl> url_;  // before the handle, which refers to it
  std::optional<CurlHandle> handle_;

  std::string file_;
  size_t discarded_ = 0;  // of redirects and errors
  int redirects_ = 0;
  bool paused_ = false;
  bool complete_ = false;
  std::optional<CURLcode> ended_;
  std::optional<std::string_view> refused_kind_;  // of an address that the host turned out to have
  std::exception_ptr failure_;                    // it cannot unwind through libcurl
  Clock::duration spent_{};
  Clock::time_point tended_;
};

}  // namespace tenon
