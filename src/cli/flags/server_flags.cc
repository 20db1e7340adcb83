#include "cli/flags/server_flags.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/json.h"
#include "cli/parsing/flag_values.h"
#include "server/access.h"

namespace moraine::cli {
namespace {

using Words = std::vector<std::string>;

// vLLM's form is a JSON list. Plain words with commas between them spare the quotes.
Words parse_words(const std::string& text) {
  Words words;
  if (!text.starts_with('[')) {
    std::istringstream list(text);
    for (std::string word; std::getline(list >> std::ws, word, ',');) words.push_back(word);
    return words;
  }
  try {
    return parse_json(text, "it").get<Words>();
  } catch (const std::exception&) {
    throw UsageError(R"(expected a list of strings such as '["a", "b"]', not {})", text);
  }
}

// Anything else would match no page, and leave the operator wondering why.
void check_origin(const std::string& origin) {
  const size_t scheme_end = origin.find("://");
  if (origin == "*" ||
      (scheme_end != origin.npos && origin.find_first_of("/* ", scheme_end + 3) == origin.npos)) {
    return;
  }
  throw UsageError(R"(expected "*" or a scheme and a host, such as "https://a.example:8080", not "{}")",
                   origin);
}

std::string parse_allowed_host(const std::string& text) {
  if (text != "*" && (text.empty() || text.find_first_of("/* ") != text.npos)) {
    throw UsageError(R"(expected "*" or whole host names such as "llm.example", not "{}")", text);
  }
  return std::string(host_name(text));
}

// An empty one is what an unset variable leaves, and HTTP drops the blanks around a header's value.
std::string checked_key(const std::string& key, const char* source) {
  const auto is_blank = [](unsigned char c) { return c <= ' '; };
  if (std::ranges::all_of(key, is_blank)) {
    throw UsageError("{} is empty; give a key, or leave it out to serve without one", source);
  }
  if (is_blank(key.front()) || is_blank(key.back())) {
    throw UsageError("{} starts or ends with a blank or a line break, which no client can send", source);
  }
  return key;
}

void add_cors_flags(CommandLine& line, CorsOptions& cors) {
  line.value("--allowed-origins", "LIST", "Other sites whose pages may use the API (none)",
             [&cors](const std::string& text) {
               cors.origins = parse_words(text);
               std::ranges::for_each(cors.origins, check_origin);
             });
  line.value("--allowed-methods", "LIST", "Methods that those may use (all)",
             [&cors](const std::string& text) { cors.methods = parse_words(text); });
  line.value("--allowed-headers", "LIST", "Headers that those may send (all)",
             [&cors](const std::string& text) { cors.headers = parse_words(text); });
  line.add("--allow-credentials", "Let those send cookies, as for a proxy", cors.allow_credentials);
  line.toggle("--no-allow-credentials", "", [&cors] { cors.allow_credentials = false; });
}

// An empty name is what an unset variable leaves, and must not turn TLS off.
void add_pem_file(CommandLine& line, const char* name, const char* help, std::string& target) {
  line.value(name, "FILE", help, [&target](const std::string& file) {
    if (file.empty()) throw UsageError("expected a file");
    target = file;
  });
}

void add_tls_flags(CommandLine& line, TlsOptions& tls) {
  using ClientCertificate = TlsOptions::ClientCertificate;
  add_pem_file(line, "--ssl-certfile", "Serve HTTPS, with this certificate and its chain", tls.certfile);
  add_pem_file(line, "--ssl-keyfile", "Its private key (in the same file)", tls.keyfile);
  line.value("--ssl-cert-reqs", "N", "Clients' certificates: 0 asks for none, 1 checks any, 2 needs one (0)",
             [&tls](const std::string& text) {
               tls.client_certificate = static_cast<ClientCertificate>(parse_integer(text, 0, 2));
             });
  add_pem_file(line, "--ssl-ca-certs", "Certificates that sign those of clients", tls.ca_certs);
  line.add("--ssl-ciphers", "LIST", "Ciphers for TLS 1.2, as OpenSSL lists them", tls.ciphers);
  line.check([&line, &tls] {
    const bool checks_clients = tls.client_certificate != ClientCertificate::none;
    if (tls.certfile.empty() && (checks_clients || !(tls.keyfile + tls.ca_certs + tls.ciphers).empty())) {
      throw UsageError("TLS needs the server's certificate: give --ssl-certfile");
    }
    if (checks_clients && tls.ca_certs.empty()) {
      throw UsageError("--ssl-cert-reqs needs --ssl-ca-certs, to check clients' certificates against");
    }
    if (!checks_clients && !tls.ca_certs.empty()) line.ignore("--ssl-ca-certs without --ssl-cert-reqs");
  });
}

// vLLM has a log of requests and another of accesses. The one line here does for both.
void add_log_flags(CommandLine& line, RequestLogOptions& log) {
  const auto turn_off = [&log] { log.is_on = false; };
  line.toggle("--disable-log-requests", "Log no line for each request", turn_off);
  line.toggle("--no-enable-log-requests", "", turn_off);
  line.toggle("--disable-uvicorn-access-log", "", turn_off);
  line.value("--uvicorn-log-level", "", "", [turn_off](const std::string& level) {
    one_of(level, {"trace", "debug", "info", "warning", "error", "critical"});
    if (level == "warning" || level == "error" || level == "critical") turn_off();
  });
  line.value("--disable-access-log-for-endpoints", "", "",
             [&log](const std::string& text) { log.unlogged_paths = parse_words(text); });
}

void add_seconds(CommandLine& line, const char* name, const char* help, ServerOptions::Duration& target,
                 double min) {
  using Seconds = std::chrono::duration<double>;
  static constexpr double kForEver = 1e9;  // and yet within the clock's range
  line.value(name, "SECONDS", fmt::format("{} ({:g})", help, Seconds(target).count()),
             [&target, min](const std::string& text) {
               const Seconds time(std::min(parse_number(text, min), kForEver));
               target = std::chrono::ceil<ServerOptions::Duration>(time);
             });
}

void add_router_flags(CommandLine& line, RouterOptions& options) {
  line.value(
      "--total-memory-bytes", "BYTES", "Memory for all models together (what is available)",
      [&options](const std::string& text) { options.memory_bytes = parse_integer(text, 1, INT64_MAX); });
  line.add("--max-loaded-models", "Of several; the others load on demand (as many as fit)",
           options.max_loaded_models);
  add_seconds(line, "--model-load-timeout", "For a request to wait until its model is loaded",
              options.load_timeout, 0);
}

}  // namespace

void take_key_from_environment(ServerOptions& options) {
  const char* key = std::getenv(kKeyVariable);
  if (key != nullptr && options.api_keys.empty()) {
    options.api_keys.push_back(checked_key(key, kKeyVariable));
  }
}

void add_server_flags(CommandLine& line, ServerOptions& options) {
  line.section("Server");
  line.add("--host", "HOST", "Address to listen on", options.host);
  line.value("--port", "N", fmt::format("Port to listen on; 0 takes a free one ({})", options.port),
             [&options](const std::string& text) { options.port = parse_integer(text, 0, 65535); });
  line.values(
      "--api-key", "KEY", "Keys that clients must send ($VLLM_API_KEY)",
      [&options](const std::string& key) { options.api_keys.push_back(checked_key(key, "the key")); });
  line.values("--allowed-hosts", "LIST", "Other names of this server, as a proxy passes them on in Host",
              [&options](const std::string& text) {
                for (const std::string& host : parse_words(text)) {
                  options.allowed_hosts.push_back(parse_allowed_host(host));
                }
              });
  add_cors_flags(line, options.cors);
  add_tls_flags(line, options.tls);
  add_log_flags(line, options.request_log);
  line.add("--max-num-queued-reqs", "Requests that may wait or run; more get a 429",
           options.max_num_queued_reqs);
  add_seconds(line, "--client-timeout", "After which a stalled client is dropped", options.client_timeout,
              0.1);
  add_seconds(line, "--sse-keep-alive-interval", "Between keep-alives on an idle stream; 0 sends none",
              options.keep_alive_interval, 0);
  add_seconds(line, "--stall-timeout", "Without progress, after which /health fails", options.stall_timeout,
              0.1);
  add_seconds(line, "--shutdown-timeout", "For open requests to finish after a signal",
              options.shutdown_timeout, 0);
  add_router_flags(line, options.router);
}

void require_no_key(const std::string& name, const ServerOptions& options) {
  if (std::ranges::count(options.api_keys, name) > 0) {
    throw UsageError("the model's name, which logs and replies show, is an API key too");
  }
}

void add_flags_of_a_served_model(CommandLine& line, ServingFlags& flags) {
  line.section("Engine");
  line.add("--profile", "Add the time of each op to /metrics", flags.engine().options.device.profile);
  line.alias("-q", "--quantization");
}

RoutedFlags::RoutedFlags(const CommandLine::Words& words) : line(words) {
  add_flags_of_a_served_model(line, serving);
  ignored = line.parse_without_warning();
}

}  // namespace moraine::cli
