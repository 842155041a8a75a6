#pragma once

#include <curl/curl.h>

#include <memory>
#include <string>

// libcurl's objects, with the settings that downloads of models, of media and exports of traces share.
namespace tenon {

// Speaks only HTTP and HTTPS, raises no signal, and trusts the certificates of SSL_CERT_FILE and
// SSL_CERT_DIR, or else the system's.
class CurlHandle {
 public:
  CurlHandle();

  CURL* get() const { return handle_.get(); }
  void set(CURLoption option, auto value) { curl_easy_setopt(get(), option, value); }
  // An empty text leaves the option as it is.
  void set_if_given(CURLoption option, const std::string& text);
  // Forgets the options that have been set, and keeps its connections.
  void reset();

  // That of the latest response, or 0.
  long status() const;

 private:
  void set_defaults();

  std::unique_ptr<CURL, void (*)(CURL*)> handle_;
};

class CurlHeaders {
 public:
  // `line` is "Name: value".
  void add(const std::string& line);
  curl_slist* get() const { return list_.get(); }

 private:
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> list_{nullptr, curl_slist_free_all};
};

class CurlUrl {
 public:
  CurlUrl();

  CURLU* get() const { return url_.get(); }
  CURLUcode set(CURLUPart part, const std::string& text, unsigned flags = 0);
  // Empty if it has none.
  std::string part(CURLUPart part) const;
  bool is_http_or_https() const;

 private:
  std::unique_ptr<CURLU, void (*)(CURLU*)> url_;
};

}  // namespace tenon
