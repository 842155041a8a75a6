#include "server/net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <system_error>

#include "base/error.h"
#include "base/log.h"

namespace tenon::net {
namespace {

// A blocked write holds one record, so small ones bound what a client that does not read can cost.
constexpr long kRecordBytes = 4 << 10;

[[noreturn]] void refuse(std::string_view flag, const std::filesystem::path& file, std::string_view wanted) {
  throw UsageError("{} {} cannot be used ({}): it must be a PEM file with {}", flag, file.string(),
                   take_tls_error(), wanted);
}

void load_identity(SSL_CTX* context, const ServerOptions& options) {
  const std::filesystem::path& chain = options.ssl_certfile;
  if (SSL_CTX_use_certificate_chain_file(context, chain.c_str()) != 1) {
    refuse("--ssl-certfile", chain, "the server's certificate, and then any intermediate ones");
  }
  if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) < 0) {
    log::warning("The certificate in {} has expired", chain.string());
  }
  // OpenSSL would otherwise ask for a password on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  const bool apart = !options.ssl_keyfile.empty();
  const std::filesystem::path& key = apart ? options.ssl_keyfile : chain;
  if (SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(context) != 1) {
    refuse(apart ? "--ssl-keyfile" : "--ssl-certfile", key,
           apart ? "the certificate's own private key, without a password"
                 : "the private key as well, unless --ssl-keyfile names that");
  }
}

void ask_for_client_certificates(SSL_CTX* context, const ServerOptions& options) {
  const std::filesystem::path& authorities = options.ssl_ca_certs;
  if (!authorities.empty() && SSL_CTX_load_verify_file(context, authorities.c_str()) != 1) {
    refuse("--ssl-ca-certs", authorities, "the certificates of those who sign clients' certificates");
  }
  if (options.ssl_cert_reqs == 0) {
    if (!authorities.empty()) log::warning("Clients need no certificate unless --ssl-cert-reqs is 2");
    return;
  }
  if (authorities.empty()) {
    throw UsageError("--ssl-cert-reqs {} needs --ssl-ca-certs, to check clients' certificates against",
                     options.ssl_cert_reqs);
  }
  const int insistence = options.ssl_cert_reqs == 2 ? SSL_VERIFY_FAIL_IF_NO_PEER_CERT : 0;
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | insistence, nullptr);
  // Without a name for its sessions, a server that verifies clients fails those that resume one.
  constexpr unsigned char kName[] = "tenon";
  SSL_CTX_set_session_id_context(context, kName, sizeof(kName));
}

}  // namespace

std::string take_tls_error() {
  const unsigned long first = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(first)) return std::generic_category().message(ERR_GET_REASON(first));
  const char* reason = ERR_reason_error_string(first);
  return reason != nullptr ? reason : "no reason given";
}

TlsContext make_tls_context(const ServerOptions& options) {
  if (options.ssl_certfile.empty()) {
    if (options.ssl_keyfile.empty() && options.ssl_ca_certs.empty() && options.ssl_cert_reqs == 0) return {};
    throw UsageError("--ssl-keyfile, --ssl-ca-certs and --ssl-cert-reqs need --ssl-certfile");
  }
  ERR_clear_error();
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!context) throw Error("cannot set up TLS: {}", take_tls_error());
  // The system's configuration may ask for more.
  if (SSL_CTX_get_min_proto_version(context.get()) < TLS1_2_VERSION) {
    SSL_CTX_set_min_proto_version(context.get(), TLS1_2_VERSION);
  }
  SSL_CTX_set_cipher_list(context.get(), "ECDHE+AESGCM:ECDHE+CHACHA20");
  SSL_CTX_set_options(context.get(), SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context.get(), SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE);
  SSL_CTX_set_max_send_fragment(context.get(), kRecordBytes);
  // Clients resume with tickets, which take none of our memory.
  SSL_CTX_set_session_cache_mode(context.get(), SSL_SESS_CACHE_OFF);
  load_identity(context.get(), options);
  ask_for_client_certificates(context.get(), options);
  return context;
}

}  // namespace tenon::net
