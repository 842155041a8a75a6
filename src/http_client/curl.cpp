#include "http_client/curl.h"

#include <unistd.h>

#include <new>

#include "base/environment.h"
#include "base/error.h"

namespace tenon {
namespace {

// Empty if there is none. The libcurl inside a wheel knows only the place that its own distribution uses.
std::string system_certificates() {
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (::access(path, R_OK) == 0) return path;
  }
  return "";
}

}  // namespace

CurlHandle::CurlHandle() : handle_(curl_easy_init(), curl_easy_cleanup) {
  if (!handle_) throw Error("libcurl cannot be initialised");
  set_defaults();
}

void CurlHandle::set_defaults() {
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_NOSIGNAL, 1L);
  // Otherwise giving up a transfer still waits for a name look-up that hangs.
  set(CURLOPT_QUICK_EXIT, 1L);
  // libcurl reads neither variable itself.
  set_if_given(CURLOPT_CAINFO, system_certificates());
  set_if_given(CURLOPT_CAINFO, first_variable({"SSL_CERT_FILE"}));
  set_if_given(CURLOPT_CAPATH, first_variable({"SSL_CERT_DIR"}));
}

void CurlHandle::set_if_given(CURLoption option, const std::string& text) {
  if (!text.empty()) set(option, text.c_str());
}

void CurlHandle::reset() {
  curl_easy_reset(get());
  set_defaults();
}

long CurlHandle::status() const {
  long status = 0;
  curl_easy_getinfo(get(), CURLINFO_RESPONSE_CODE, &status);
  return status;
}

void CurlHeaders::add(const std::string& line) {
  curl_slist* head = curl_slist_append(list_.get(), line.c_str());
  if (head == nullptr) throw std::bad_alloc();
  if (!list_) list_.reset(head);
}

CurlUrl::CurlUrl() : url_(curl_url(), curl_url_cleanup) {
  if (!url_) throw std::bad_alloc();
}

CURLUcode CurlUrl::set(CURLUPart part, const std::string& text, unsigned flags) {
  if (text.find('\0') != std::string::npos) return CURLUE_MALFORMED_INPUT;
  return curl_url_set(get(), part, text.c_str(), flags);
}

std::string CurlUrl::part(CURLUPart part) const {
  char* text = nullptr;
  curl_url_get(get(), part, &text, 0);
  const std::unique_ptr<char, void (*)(void*)> owner(text, curl_free);
  return text == nullptr ? "" : text;
}

bool CurlUrl::is_http_or_https() const {
  const std::string scheme = part(CURLUPART_SCHEME);
  return scheme == "http" || scheme == "https";
}

}  // namespace tenon
