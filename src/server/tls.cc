#include "server/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <array>
#include <new>
#include <system_error>

#include "base/error.h"

namespace moraine {
namespace {

constexpr size_t kRecordBytes = SSL3_RT_MAX_PLAIN_LENGTH;

// The first of this thread's errors is the cause of the others.
std::string take_tls_error() {
  const unsigned long error = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(error)) return std::generic_category().message(ERR_GET_REASON(error));
  const char* reason = ERR_reason_error_string(error);
  return reason == nullptr ? "an unknown fault" : reason;
}

void require_usable(int status, std::string_view flag, const std::string& value, std::string_view expected) {
  if (status != 1) throw Error("cannot use {} {}: {}; it takes {}", flag, value, take_tls_error(), expected);
}

int verify_mode(TlsOptions::ClientCertificate certificate) {
  switch (certificate) {
    case TlsOptions::ClientCertificate::none: return SSL_VERIFY_NONE;
    case TlsOptions::ClientCertificate::optional: return SSL_VERIFY_PEER;
    case TlsOptions::ClientCertificate::required: break;
  }
  return SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT;
}

}  // namespace

TlsContext::TlsContext(const TlsOptions& options) : context_(SSL_CTX_new(TLS_server_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  if (context == nullptr) throw Error("cannot start TLS: {}", take_tls_error());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);  // most connections are idle
  // Or a key with a password would have OpenSSL wait at the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });

  require_usable(SSL_CTX_use_certificate_chain_file(context, options.certfile.c_str()), "--ssl-certfile",
                 options.certfile, "the server's certificate and then its chain, as PEM");
  const std::string& key = options.keyfile.empty() ? options.certfile : options.keyfile;
  const bool has_key = SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) == 1;
  require_usable(has_key ? SSL_CTX_check_private_key(context) : 0,
                 options.keyfile.empty() ? "as --ssl-keyfile the file" : "--ssl-keyfile", key,
                 "the key of that certificate, as PEM and without a password");
  if (!options.ciphers.empty()) {
    require_usable(SSL_CTX_set_cipher_list(context, options.ciphers.c_str()), "--ssl-ciphers",
                   options.ciphers, "a list that `openssl ciphers` knows");
  }
  if (!options.ca_certs.empty()) {
    require_usable(SSL_CTX_load_verify_file(context, options.ca_certs.c_str()), "--ssl-ca-certs",
                   options.ca_certs, "the certificates that sign those of clients, as PEM");
  }
  SSL_CTX_set_verify(context, verify_mode(options.client_certificate), nullptr);
  // Without one, a client that has shown a certificate fails to resume its session.
  constexpr std::array<unsigned char, 1> kSessionContext = {1};
  SSL_CTX_set_session_id_context(context, kSessionContext.data(), kSessionContext.size());
}

TlsSession::TlsSession(const TlsContext& context) : session_(SSL_new(context.context_.get()), SSL_free) {
  if (!session_) throw std::bad_alloc();
  SSL_set_bio(session_.get(), BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  SSL_set_accept_state(session_.get());
}

bool TlsSession::receive(std::string_view incoming, std::string& text, std::string& outgoing) {
  ERR_clear_error();
  BIO_write(SSL_get_rbio(session_.get()), incoming.data(), incoming.size());
  std::array<char, kRecordBytes> record;
  for (size_t size = 0; SSL_read_ex(session_.get(), record.data(), record.size(), &size) == 1;) {
    text.append(record.data(), size);
  }
  const int state = SSL_get_error(session_.get(), 0);
  if (state != SSL_ERROR_WANT_READ && state != SSL_ERROR_ZERO_RETURN) problem_ = take_tls_error();
  drain(outgoing);
  return state == SSL_ERROR_WANT_READ;
}

// Record by record, so that OpenSSL holds no second copy of a large reply.
void TlsSession::send(std::string_view text, std::string& outgoing) {
  for (size_t at = 0; at < text.size() && problem_.empty(); at += kRecordBytes) {
    const std::string_view record = text.substr(at, kRecordBytes);
    if (SSL_write(session_.get(), record.data(), record.size()) <= 0) problem_ = take_tls_error();
    drain(outgoing);
  }
}

void TlsSession::finish(std::string& outgoing) {
  if (!problem_.empty() || SSL_is_init_finished(session_.get()) == 0) return;
  SSL_shutdown(session_.get());
  drain(outgoing);
}

void TlsSession::drain(std::string& outgoing) {
  BIO* pending = SSL_get_wbio(session_.get());
  const size_t size = BIO_ctrl_pending(pending);
  outgoing.resize(outgoing.size() + size);
  BIO_read(pending, outgoing.data() + outgoing.size() - size, size);
}

}  // namespace moraine
