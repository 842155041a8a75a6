#pragma once

#include <memory>

#include "flags/options.h"

struct ssl_ctx_st;

namespace tenon::net {

// The server's certificate, and what it asks of its clients.
using TlsContext = std::shared_ptr<ssl_ctx_st>;

// Null if the options ask for no TLS. Throws UsageError.
TlsContext make_tls_context(const ServerOptions& options);

// Why OpenSSL's last call on this thread failed.
std::string take_tls_error();

}  // namespace tenon::net
