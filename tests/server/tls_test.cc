#include <curl/curl.h>
#include <gmock/gmock.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <memory>

#include "base/file.h"
#include "base/json.h"
#include "support/errors.h"
#include "tiny_server.h"

// libcurl is the client.
namespace moraine::testing {
namespace {

template <typename T, auto release>
using Owned = std::unique_ptr<T, decltype([](T* held) { release(held); })>;

// A key for 127.0.0.1, and a certificate that it has signed itself.
struct Identity {
  Identity() {
    const Owned<EVP_PKEY, EVP_PKEY_free> key(EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"));
    const Owned<X509, X509_free> owner(X509_new());
    X509* certificate = owner.get();
    X509_set_version(certificate, X509_VERSION_3);
    X509_gmtime_adj(X509_getm_notBefore(certificate), -3600);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                               reinterpret_cast<const unsigned char*>("test"), -1, -1, 0);
    X509_set_issuer_name(certificate, X509_get_subject_name(certificate));
    const Owned<X509_EXTENSION, X509_EXTENSION_free> address(
        X509V3_EXT_conf_nid(nullptr, nullptr, NID_subject_alt_name, "IP:127.0.0.1"));
    X509_add_ext(certificate, address.get(), -1);
    X509_set_pubkey(certificate, key.get());
    X509_sign(certificate, key.get(), EVP_sha256());

    using Output = Owned<BIO, BIO_free>;
    PEM_write_bio_X509(Output(BIO_new_file(certfile.c_str(), "w")).get(), certificate);
    PEM_write_bio_PrivateKey(Output(BIO_new_file(keyfile.c_str(), "w")).get(), key.get(), nullptr, nullptr, 0,
                             nullptr, nullptr);
  }

  TempDir folder;
  std::string certfile = folder.path() / "cert.pem";
  std::string keyfile = folder.path() / "key.pem";
};

class HttpsClient {
 public:
  HttpsClient(const TinyServer& server, const Identity& trusted, const Identity* own = nullptr)
      : port_(server.port()) {
    set(CURLOPT_NOPROXY, "*");
    set(CURLOPT_CAINFO, trusted.certfile.c_str());
    set(
        CURLOPT_WRITEFUNCTION, +[](char* bytes, size_t /*size*/, size_t count, void* body) {
          static_cast<std::string*>(body)->append(bytes, count);
          return count;
        });
    if (own == nullptr) return;
    set(CURLOPT_SSLCERT, own->certfile.c_str());
    set(CURLOPT_SSLKEY, own->keyfile.c_str());
  }

  void set(CURLoption option, auto value) { curl_easy_setopt(curl_.get(), option, value); }

  // The body of the response, or "failed".
  std::string post(const char* path, std::string_view request) {
    std::string body;
    set(CURLOPT_URL, fmt::format("https://127.0.0.1:{}{}", port_, path).c_str());
    set(CURLOPT_COPYPOSTFIELDS, std::string(request).c_str());
    set(CURLOPT_WRITEDATA, &body);
    return curl_easy_perform(curl_.get()) == CURLE_OK ? body : "failed";
  }

  bool is_served() { return post(kCompletions, kShort).find("completion_tokens") != std::string::npos; }

  bool has_reused_connection() const {
    long num_new = 0;
    curl_easy_getinfo(curl_.get(), CURLINFO_NUM_CONNECTS, &num_new);
    return num_new == 0;
  }

 private:
  int port_;
  Owned<CURL, curl_easy_cleanup> curl_{curl_easy_init()};
};

class Tls : public ::testing::Test {
 protected:
  Identity identity;
  TlsOptions options{.certfile = identity.certfile, .keyfile = identity.keyfile};
};

TEST_F(Tls, CarriesRepliesStreamsAndLargeBodiesAsPlainHttpDoes) {
  const TinyServer server({.tls = options});
  const TinyServer plain;
  const std::string large = to_text({{"tokens", std::vector(400'000, 70)}});
  const std::string expected = plain.request("/detokenize", large).body;
  ASSERT_GT(expected.size(), 400'000);
  for (const long version : {CURL_SSLVERSION_MAX_TLSv1_2, CURL_SSLVERSION_MAX_TLSv1_3}) {
    HttpsClient client(server, identity);
    client.set(CURLOPT_SSLVERSION, version);
    EXPECT_TRUE(client.is_served());
    EXPECT_THAT(client.post(kCompletions, kShortStream), ::testing::EndsWith("data: [DONE]\n\n"));
    EXPECT_TRUE(client.post("/detokenize", large) == expected);
    EXPECT_TRUE(client.has_reused_connection());

    // Such a stream ends with the connection.
    client.set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_0});
    EXPECT_THAT(client.post(kCompletions, kShortStream), ::testing::EndsWith("data: [DONE]\n\n"));
  }
}

TEST_F(Tls, ARefusalReachesAClientThatIsStillSending) {
  const TinyServer server({.api_keys = {"k"}, .tls = options});
  EXPECT_THAT(HttpsClient(server, identity).post(kCompletions, std::string(900'000, ' ')),
              says("invalid_api_key"));
}

TEST_F(Tls, PlainHttpAndAStalledHandshakeAreDroppedAndHoldNobodyUp) {
  const TinyServer server({.tls = options, .client_timeout = std::chrono::milliseconds(1500)});
  HttpClient stalled(server.port());
  stalled.send("\x16\x03\x01");
  HttpClient plain(server.port());
  plain.send_request("/health");
  EXPECT_THAT(plain.receive_until_closed(), ::testing::Not(says("HTTP")));
  EXPECT_TRUE(HttpsClient(server, identity).is_served());
  EXPECT_EQ(stalled.receive_until_closed(), "");
}

TEST_F(Tls, ChecksClientsCertificatesAsItIsTold) {
  const Identity known;
  const Identity stranger;
  options.ca_certs = known.certfile;
  for (const auto mode : {TlsOptions::ClientCertificate::optional, TlsOptions::ClientCertificate::required}) {
    options.client_certificate = mode;
    const TinyServer server({.tls = options});
    HttpsClient client(server, identity, &known);
    client.set(CURLOPT_FORBID_REUSE, 1L);
    EXPECT_TRUE(client.is_served());
    EXPECT_TRUE(client.is_served());  // in a resumed session
    EXPECT_FALSE(HttpsClient(server, identity, &stranger).is_served());
    EXPECT_EQ(HttpsClient(server, identity).is_served(), mode == TlsOptions::ClientCertificate::optional);
  }
}

TEST_F(Tls, TakesTheKeyFromTheCertificatesFileAsWindowsSavesIt) {
  std::string both = "\xEF\xBB\xBF";
  for (const char byte : read_text(identity.certfile) + read_text(identity.keyfile)) {
    both += byte == '\n' ? "\r\n" : std::string(1, byte);
  }
  const TinyServer server({.tls = {.certfile = identity.folder.write("both.pem", both)}});
  EXPECT_TRUE(HttpsClient(server, identity).is_served());
}

TEST_F(Tls, NamesTheFileThatCannotBeUsed) {
  const Identity other;
  const std::string& certificate = identity.certfile;
  const std::vector<std::pair<TlsOptions, const char*>> cases = {
      {{.certfile = "absent.pem"}, "--ssl-certfile absent.pem: No such file"},
      {{.certfile = identity.keyfile}, "--ssl-certfile"},
      {{.certfile = certificate}, "--ssl-keyfile"},
      {{.certfile = certificate, .keyfile = other.keyfile}, "mismatch"},
      {{.certfile = certificate, .keyfile = identity.keyfile, .ca_certs = other.keyfile}, "--ssl-ca-certs"},
      {{.certfile = certificate, .keyfile = identity.keyfile, .ciphers = "ROT13"}, "--ssl-ciphers"},
  };
  for (const auto& [tls, part] : cases) {
    const ServerOptions bad{.port = 0, .tls = tls};
    EXPECT_THAT([&] { Server{bad}; }, fails_with(part));
  }
}

}  // namespace
}  // namespace moraine::testing
