#pragma once

#include <unistd.h>

#include <initializer_list>

namespace tenon {

// The system's bundle of trusted certificates, or null. The libcurl inside a wheel knows only the place that
// its own distribution uses.
inline const char* system_certificates() {
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (::access(path, R_OK) == 0) return path;
  }
  return nullptr;
}

}  // namespace tenon
