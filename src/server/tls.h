#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>
#include <string_view>

#include "server/options.h"

namespace moraine {

// A server's certificate, and what it asks of clients.
class TlsContext {
 public:
  // Throws an Error that names the flag whose file cannot be used.
  explicit TlsContext(const TlsOptions& options);

 private:
  friend class TlsSession;
  std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> context_;
};

// TLS 1.2 or 1.3 with one client, as a filter on bytes: it has no socket, and never waits.
// What is to go to the client is appended to `outgoing`.
class TlsSession {
 public:
  explicit TlsSession(const TlsContext& context);

  // Appends what the client says to `text`. Returns whether it may say more.
  bool receive(std::string_view incoming, std::string& text, std::string& outgoing);

  void send(std::string_view text, std::string& outgoing);

  // Tells the client that nothing was cut off.
  void finish(std::string& outgoing);

  // Why the session has broken down, as OpenSSL has it. Empty while it has not.
  const std::string& problem() const { return problem_; }

 private:
  void drain(std::string& outgoing);

  std::unique_ptr<SSL, void (*)(SSL*)> session_;
  std::string problem_;
};

}  // namespace moraine
