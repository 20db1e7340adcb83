#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace moraine {

// Which other sites' pages may use the API. "*" in a list allows all.
struct CorsOptions {
  std::vector<std::string> origins;  // none turns CORS off
  std::vector<std::string> methods = {"*"};
  std::vector<std::string> headers = {"*"};
  bool allow_credentials = false;
};

// Files in PEM.
struct TlsOptions {
  enum class ClientCertificate { none, optional, required };  // as Python's ssl numbers them

  std::string certfile;  // none turns TLS off
  std::string keyfile;   // none if the key is in `certfile`
  std::string ca_certs;
  std::string ciphers;
  ClientCertificate client_certificate = ClientCertificate::none;
};

struct RequestLogOptions {
  bool is_on = true;
  std::vector<std::string> unlogged_paths;
};

// For several models.
struct RouterOptions {
  std::optional<int64_t> memory_bytes;  // of all together; by default what is available
  std::optional<int> max_loaded_models;
  std::chrono::milliseconds load_timeout = std::chrono::minutes(5);  // of a request that waits for its model
};

// The flags of `moraine serve`.
struct ServerOptions {
  using Duration = std::chrono::milliseconds;

  std::string host = "127.0.0.1";
  int port = 8000;                    // 0 takes any free one
  std::vector<std::string> api_keys;  // if there are any, one is needed for all but /health and /metrics
  CorsOptions cors;
  std::vector<std::string> allowed_hosts;  // what Host may name beside this machine; "*" allows all
  TlsOptions tls;
  RequestLogOptions request_log;
  RouterOptions router;
  std::string version;  // what /version says

  int max_num_queued_reqs = 1024;     // waiting and running together, as in vLLM
  size_t max_unsent_bytes = 8 << 20;  // a stream's reader that is further behind has to catch up
  size_t max_held_bytes = 512 << 20;  // of all bodies that are coming in, or wait to be parsed

  Duration client_timeout = std::chrono::seconds(30);
  Duration keep_alive_interval = std::chrono::seconds(5);  // 0 sends none
  Duration stall_timeout = std::chrono::seconds(30);
  Duration shutdown_timeout = std::chrono::seconds(60);
};

}  // namespace moraine
