#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "base/file.h"
#include "checkpoint/file_names.h"
#include "checkpoint/hub/http.h"
#include "checkpoint/hub/snapshot.h"
#include "fake_hub.h"
#include "support/errors.h"
#include "support/paths.h"

namespace {
std::atomic<int> flock_errno = 0;
}

// Stands in for the C library's, to play a file system without locks.
extern "C" int flock(int descriptor, int operation) noexcept {
  if (flock_errno == 0) return static_cast<int>(syscall(SYS_flock, descriptor, operation));
  errno = flock_errno;
  return -1;
}

namespace moraine::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

// Sets variables, or unsets them if null, until it is destroyed.
class Environment {
 public:
  Environment() = default;
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment() {
    for (const auto& [name, value] : saved_) put(name, value ? value->c_str() : nullptr);
  }

  void set(const std::string& name, const char* value) {
    const char* before = std::getenv(name.c_str());
    saved_.try_emplace(name, before == nullptr ? std::nullopt : std::optional<std::string>(before));
    put(name, value);
  }

 private:
  static void put(const std::string& name, const char* value) {
    value == nullptr ? unsetenv(name.c_str()) : setenv(name.c_str(), value, 1);
  }

  std::map<std::string, std::optional<std::string>> saved_;
};

bool gets_weights(const HubRequest& request) {
  return request.method == "GET" && request.path.starts_with("/store/");
}

class Hub : public ::testing::Test {
 protected:
  Hub() {
    for (int i = 0; weights.size() < 1000; ++i) weights += std::to_string(i);
    files = {{"config.json", "{}"},       {"generation_config.json", "{ }"}, {"tokenizer.json", "tokens"},
             {"chat_template.jinja", ""}, {"model.safetensors", weights},    {"README.md", "a"},
             {"pytorch_model.bin", "b"},  {"consolidated.safetensors", "c"}, {"onnx/config.json", "d"}};
    server.publish(files);
    for (const char* name :
         {"HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN", "HF_TOKEN_PATH", "XDG_CACHE_HOME",
          "HUGGINGFACE_HUB_CACHE", "TRANSFORMERS_OFFLINE", "HUGGING_FACE_HUB_TOKEN",
          "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HF_HUB_DISABLE_SYMLINKS", "HF_HUB_ETAG_TIMEOUT",
          "HF_HUB_DOWNLOAD_TIMEOUT", "SSL_CERT_FILE", "SSL_CERT_DIR"}) {
      environment.set(name, nullptr);
    }
    environment.set("HOME", dir.path().c_str());
    environment.set("HF_ENDPOINT", (server.endpoint() + "/").c_str());
  }

  fs::path fetch(CheckpointParts parts = {}, const std::string& revision = "main") const {
    return hub::fetch_snapshot("owner/name", revision, parts, settings);
  }

  std::string fetch_weights() const { return read_text(fetch() / "model.safetensors"); }

  std::vector<size_t> weight_ranges() {
    std::vector<size_t> starts;
    for (const HubRequest& request : server.take_requests()) {
      if (gets_weights(request)) starts.push_back(request.range_start);
    }
    return starts;
  }

  void fault_weights(const std::function<void(HubReply&)>& fault) {
    server.set_fault([fault](const HubRequest& request, HubReply& reply) {
      if (gets_weights(request)) fault(reply);
    });
  }

  void go_down() {
    server.set_fault([](const HubRequest&, HubReply& reply) { reply.hangs_up = true; });
  }

  std::string partial_weights() {
    return "models--owner--name/blobs/" + server.etag("model.safetensors") + ".incomplete";
  }

  TempDir dir;
  Environment environment;
  std::string weights;
  std::map<std::string, std::string> files;
  FakeHub server;
  fs::path repo = dir.path() / "models--owner--name";
  hub::Settings settings{
      .endpoint = server.endpoint(), .cache = dir.path(), .first_retry_delay = std::chrono::milliseconds(1)};
};

TEST_F(Hub, ATokenizerNeedsNoConfigAndBringsNoWeights) {
  const auto fetch_tokenizer = [this] { return hub::fetch_tokenizer("owner/name", "main", settings); };
  server.publish({{"config.json", "{}"}, {"model.safetensors", weights}});
  EXPECT_THAT(fetch_tokenizer, fails_with("has no tokenizer.json"));

  files.erase("config.json");
  server.publish(files);
  const fs::path snapshot = fetch_tokenizer();
  EXPECT_THAT(list_folder(snapshot),
              ElementsAre("chat_template.jinja", "generation_config.json", "tokenizer.json"));
  server.take_requests();
  EXPECT_EQ(fetch_tokenizer(), snapshot);
  EXPECT_THAT(server.take_requests(), IsEmpty());
}

TEST_F(Hub, DownloadsTheNeededFilesIntoTheStandardLayout) {
  const fs::path snapshot = fetch();
  EXPECT_EQ(snapshot, repo / "snapshots" / server.commit());
  EXPECT_EQ(read_text(repo / "refs/main"), server.commit());
  EXPECT_THAT(list_folder(snapshot),
              ElementsAre("chat_template.jinja", "config.json", "generation_config.json", "model.safetensors",
                          "tokenizer.json"));
  for (const std::string& name : list_folder(snapshot)) {
    EXPECT_EQ(read_symlink(snapshot / name), "../../blobs/" + server.etag(name));
    EXPECT_EQ(read_text(snapshot / name), files[name]);
  }
  EXPECT_EQ(server.etag("config.json"), "9e26dfeeb6e641a33dae4961196235bdb965b21b");  // from git hash-object
}

TEST_F(Hub, TakesATiktokenFileOnlyInThePlaceOfTokenizerJson) {
  files["tiktoken.model"] = "ranks";
  server.publish(files);
  EXPECT_FALSE(exists(fetch() / "tiktoken.model"));

  remove_all(repo);
  files.erase("tokenizer.json");
  server.publish(files);
  EXPECT_EQ(read_text(fetch() / "tiktoken.model"), "ranks");
  settings.is_offline = true;
  EXPECT_NO_THROW(fetch());
}

TEST_F(Hub, AddsPartsAsTheyAreNeeded) {
  EXPECT_THAT(list_folder(fetch({.tokenizer = false, .weights = false})),
              ElementsAre("config.json", "generation_config.json"));
  EXPECT_TRUE(exists(fetch({.weights = false}) / "chat_template.jinja"));
  EXPECT_THAT(weight_ranges(), IsEmpty());
  EXPECT_EQ(fetch_weights(), weights);
}

TEST_F(Hub, DownloadsTheShardsAndDescriptionOfAQuantisedModel) {
  server.publish({{"config.json", "{}"},
                  {"quant_model_description_w8a8.json", "{ }"},
                  {"quant_model_weight_w8a8.safetensors.index.json",
                   R"({"weight_map": {"a": "1.safetensors", "b": "in/2.safetensors"}})"},
                  {"1.safetensors", "one"},
                  {"in/2.safetensors", "two"},
                  {"model.safetensors", "stray"}});
  const fs::path snapshot = fetch({.tokenizer = false});
  EXPECT_THAT(list_folder(snapshot),
              ElementsAre("1.safetensors", "config.json", "in", "quant_model_description_w8a8.json",
                          "quant_model_weight_w8a8.safetensors.index.json"));
  EXPECT_EQ(read_text(snapshot / "in/2.safetensors"), "two");
  fs::remove(canonical(snapshot / "1.safetensors"));
  EXPECT_EQ(read_text(fetch({.tokenizer = false}) / "1.safetensors"), "one");
}

TEST_F(Hub, UsesACompleteSnapshotWithoutAskingAndUpdatesOnceTheRefIsGone) {
  const fs::path snapshot = fetch();
  const std::string commit = server.commit();
  files["config.json"] = "{  }";
  server.publish(files);
  server.take_requests();
  EXPECT_EQ(fetch(), snapshot);
  EXPECT_EQ(fetch({}, commit), snapshot);
  EXPECT_THAT(server.take_requests(), IsEmpty());

  fs::remove(repo / "refs/main");
  EXPECT_EQ(read_text(fetch() / "config.json"), "{  }");
  EXPECT_THAT(weight_ranges(), IsEmpty());
}

TEST_F(Hub, CompletesTheSnapshotThatTransformersLeft) {
  files["preprocessor_config.json"] = "{   }";
  server.publish(files);
  const fs::path snapshot = fetch();
  fs::remove(canonical(snapshot / "generation_config.json"));
  for (const char* name : {"generation_config.json", "preprocessor_config.json"}) fs::remove(snapshot / name);
  fs::remove_all(repo / ".no_exist");
  dir.write("models--owner--name/.no_exist/" + server.commit() + "/added_tokens.json", "");
  server.take_requests();

  EXPECT_EQ(fetch(), snapshot);
  EXPECT_EQ(read_text(snapshot / "generation_config.json"), files["generation_config.json"]);
  EXPECT_EQ(read_text(snapshot / "preprocessor_config.json"), files["preprocessor_config.json"]);
  EXPECT_THAT(weight_ranges(), IsEmpty());
  EXPECT_THAT(
      list_folder(repo / ".no_exist" / server.commit()),
      ElementsAre("added_tokens.json", "chat_template.json", "modules.json", "processor_config.json",
                  "quant_model_description.json", "special_tokens_map.json", "tokenizer_config.json"));
  fetch();
  EXPECT_THAT(server.take_requests(), IsEmpty());
}

// Release 0.1.0 wrote no marks.
TEST_F(Hub, OpensAWholeSnapshotWithoutMarksWhetherOrNotTheHubAnswers) {
  files.erase("generation_config.json");
  server.publish(files);
  const fs::path snapshot = fetch();
  fs::remove_all(repo / ".no_exist");
  server.take_requests();
  settings.is_offline = true;
  EXPECT_EQ(fetch(), snapshot);
  EXPECT_THAT(server.take_requests(), IsEmpty());
  settings.is_offline = false;
  go_down();
  EXPECT_EQ(fetch(), snapshot);
  server.set_fault({});
  server.take_requests();
  EXPECT_EQ(fetch(), snapshot);
  EXPECT_EQ(server.take_requests().size(), 1);  // the list of files
}

TEST_F(Hub, DoesNotRunWithoutDefaultsThatTheModelIsKnownToHave) {
  const fs::path defaults = fetch() / "generation_config.json";
  fs::remove(defaults);
  const auto refused = fails_with("lacks the generation_config.json", defaults.parent_path().string());
  server.set_fault(
      [](const HubRequest& request, HubReply& reply) { reply.hangs_up = request.method == "HEAD"; });
  EXPECT_THAT([&] { fetch(); }, refused);

  dir.write("models--owner--name/trees/" + server.commit() + ".json",
            R"({"format_version": 1, "files": {"config.json": {}, "generation_config.json": {}}})");
  settings.is_offline = true;
  EXPECT_THAT([&] { fetch(); }, refused);
  settings.is_offline = false;
  server.set_fault({});
  fetch();
  EXPECT_TRUE(exists(defaults));
}

TEST_F(Hub, BringsTheModulesOfSentenceTransformersAndNoExports) {
  for (const char* name : {"modules.json", "sentence_bert_config.json", "config_sentence_transformers.json",
                           "1_Pooling/config.json", "2_Dense/config.json", "2_Dense/model.safetensors",
                           "2_Dense/pytorch_model.bin", "onnx/model.onnx", "openvino/openvino_model.bin",
                           "onnx/1_Pooling/config.json"}) {
    files[name] = name;
  }
  server.publish(files);
  const fs::path snapshot = fetch();
  const FileNames wanted = {"1_Pooling",
                            "2_Dense",
                            "chat_template.jinja",
                            "config.json",
                            "config_sentence_transformers.json",
                            "generation_config.json",
                            "model.safetensors",
                            "modules.json",
                            "sentence_bert_config.json",
                            "tokenizer.json"};
  EXPECT_EQ(list_folder(snapshot), wanted);
  EXPECT_THAT(list_folder(snapshot / "2_Dense"), ElementsAre("config.json", "model.safetensors"));

  // As transformers leaves it.
  for (const char* name : {"modules.json", "1_Pooling", "2_Dense"}) fs::remove_all(snapshot / name);
  server.set_fault(
      [](const HubRequest& request, HubReply& reply) { reply.hangs_up = request.method == "HEAD"; });
  EXPECT_THAT([&] { fetch(); }, fails_with("lacks the modules.json"));
  server.set_fault({});
  EXPECT_EQ(list_folder(fetch()), wanted);
}

TEST(HubResponse, SaysHowLongToWait) {
  const auto wait = [](long status, std::map<std::string, std::string> headers) {
    return hub::Response{.status = status, .headers = std::move(headers)}
        .asked_wait()
        .value_or(std::chrono::seconds(-1))
        .count();
  };
  EXPECT_EQ(wait(429, {{"retry-after", "10"}}), 10);
  EXPECT_EQ(wait(503, {{"retry-after", "Wed, 21 Oct 2015 07:28:30 GMT"},
                       {"date", "Wed, 21 Oct 2015 07:27:00 GMT"}}),
            90);
  EXPECT_EQ(wait(503, {{"retry-after", "Wed, 21 Oct 2015 07:28:30 GMT"}}), 0);
  EXPECT_EQ(wait(429, {{"ratelimit", R"("api"; r=0; t=55)"}, {"retry-after", "1"}}), 55);
  EXPECT_EQ(wait(429, {{"ratelimit", R"("api";r=7;t=55)"}}), -1);
  EXPECT_EQ(wait(429, {{"retry-after", "soon"}}), -1);
}

TEST_F(Hub, WaitsAsLongAsTheHubAsks) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  server.set_fault([end](const HubRequest&, HubReply& reply) {
    if (std::chrono::steady_clock::now() < end) reply = {429, {{"Retry-After", "1"}}};
  });
  EXPECT_EQ(fetch_weights(), weights);
}

TEST_F(Hub, WaitsOnlySoLongAndDoesNotBlameTheName) {
  const auto answer_all = [&](const HubReply& busy) {
    server.set_fault([busy](const HubRequest&, HubReply& reply) { reply = busy; });
  };
  const auto blames_name =
      ::testing::ThrowsMessage<Error>(::testing::ContainsRegex("not a folder|the name|spelling"));
  answer_all({429, {{"Retry-After", "86400"}}});
  EXPECT_THAT([&] { fetch(); }, fails_with("limiting the rate", "in 86400 s", "HF_TOKEN"));
  EXPECT_EQ(server.take_requests().size(), 1);
  EXPECT_THAT([&] { fetch(); }, ::testing::Not(blames_name));
  server.take_requests();
  answer_all({503, {{"Retry-After", "0"}}});
  EXPECT_THAT([&] { fetch(); }, fails_with("out of service", "HTTP 503"));
  EXPECT_EQ(server.take_requests().size(), 10);
}

TEST_F(Hub, AsksForAHugeFileInParts) {
  settings.max_range_bytes = 400;
  fault_weights([](HubReply& reply) { reply = {400}; });
  EXPECT_THAT([&] { fetch(); }, fails_with("model.safetensors", "Xet", "hf download owner/name"));
  server.take_requests();
  fault_weights([](HubReply& reply) {
    if (reply.body.size() > 400) reply = {400};
  });
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_THAT(weight_ranges(), ElementsAre(0, 400, 800));
}

TEST_F(Hub, DownloadsWhereThereAreNoLocksEvenTwoAtATime) {
  for (const int code : {ENOLCK, ENOSYS, EOPNOTSUPP}) {
    flock_errno = code;
    fs::remove_all(repo);
    {
      const std::jthread other([&] { EXPECT_EQ(fetch_weights(), weights); });
      EXPECT_EQ(fetch_weights(), weights);
    }
    EXPECT_FALSE(exists(dir.path() / partial_weights()));
  }
  flock_errno = 0;
}

TEST_F(Hub, KeepsTheFilesThemselvesInASnapshotIfLinksAreForbidden) {
  fs::remove(fetch({.weights = false}) / "tokenizer.json");
  settings.uses_symlinks = false;
  const fs::path snapshot = fetch();
  for (const char* name : {"tokenizer.json", "model.safetensors"}) {
    EXPECT_FALSE(is_symlink(snapshot / name));
    EXPECT_EQ(read_text(snapshot / name), files[name]);
  }
  EXPECT_FALSE(exists(repo / "blobs" / server.etag("model.safetensors")));
}

TEST_F(Hub, TakesItsAuthoritiesFromTheFileThatIsNamed) {
  settings.endpoint.replace(0, 4, "https");
  settings.ca_file = dir.path() / "absent.pem";
  EXPECT_THAT([&] { fetch(); }, fails_with("absent.pem", "SSL_CERT_FILE"));
}

TEST_F(Hub, StaysOffTheNetworkWhenOffline) {
  fetch({.weights = false});
  server.take_requests();
  settings.is_offline = true;
  EXPECT_NO_THROW(fetch({.weights = false}));
  EXPECT_THAT([&] { fetch(); }, fails_with("model.safetensors", "HF_HUB_OFFLINE"));
  EXPECT_THAT(server.take_requests(), IsEmpty());
}

TEST_F(Hub, ResumesForAsLongAsEachConnectionBringsMore) {
  fault_weights([](HubReply& reply) { reply.sent_bytes = 150; });
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_THAT(weight_ranges(), ElementsAre(0, 150, 300, 450, 600, 750, 900));
}

TEST_F(Hub, ResumesInTheNextRunWhatItGaveUpOn) {
  fault_weights([](HubReply& reply) { reply.sent_bytes = reply.status == 200 ? 400 : 0; });
  EXPECT_THAT([&] { fetch(); }, fails_with("model.safetensors", "run again"));
  EXPECT_FALSE(exists(repo / "snapshots" / server.commit() / "model.safetensors"));
  EXPECT_EQ(file_size(dir.path() / partial_weights()), 400);
  server.set_fault({});
  server.take_requests();
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_THAT(weight_ranges(), ElementsAre(400));
}

TEST_F(Hub, AFullDiskLeavesNothingThatLooksWhole) {
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit before{};
  getrlimit(RLIMIT_FSIZE, &before);
  const auto fetch_within = [&](rlim_t bytes) {
    const rlimit small{bytes, before.rlim_max};
    setrlimit(RLIMIT_FSIZE, &small);
    EXPECT_THAT([&] { fetch(); }, fails_with("too large", "HF_HOME"));
    setrlimit(RLIMIT_FSIZE, &before);
    EXPECT_TRUE(!exists(repo / "refs") || is_empty(repo / "refs"));
  };
  fetch_within(400);
  EXPECT_FALSE(exists(repo / "snapshots" / server.commit() / "model.safetensors"));
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_THAT(weight_ranges(), ElementsAre(0, 400));

  fs::remove(repo / "refs/main");
  fetch_within(10);
  EXPECT_EQ(fetch_weights(), weights);
}

TEST_F(Hub, CopesWithAServerThatIgnoresRanges) {
  dir.write(partial_weights(), weights.substr(0, 400));
  fault_weights([&](HubReply& reply) { reply = {.body = weights}; });
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_THAT(weight_ranges(), ElementsAre(400));
}

TEST_F(Hub, StartsAfreshIfThePartThatItResumedWasDamaged) {
  dir.write(partial_weights(), "damaged");
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_THAT(weight_ranges(), ElementsAre(7, 0));
}

TEST_F(Hub, RetriesAfterServerErrorsAndStalls) {
  settings.stall_timeout = std::chrono::seconds(1);
  fault_weights([attempt = 0](HubReply& reply) mutable {
    if (++attempt == 1) reply = {503, {}, "an error page"};
    if (attempt == 2) reply = {.body = reply.body, .sent_bytes = 0, .stalls = true};
  });
  EXPECT_EQ(fetch_weights(), weights);
  EXPECT_THAT(weight_ranges(), ElementsAre(0, 0, 0));
}

TEST_F(Hub, KeepsNoFileThatFailsItsCheck) {
  for (const std::string name : {"config.json", "model.safetensors"}) {
    server.set_fault([name](const HubRequest& request, HubReply& reply) {
      if (request.path.ends_with("/" + name)) reply.body[1] ^= 1;
    });
    EXPECT_THAT([&] { fetch(); }, fails_with(name, "checksum"));
    EXPECT_FALSE(exists(repo / "blobs" / server.etag(name)));
  }
  fault_weights([](HubReply& reply) { reply.body += "more"; });
  EXPECT_THAT([&] { fetch(); }, fails_with("more than", "model.safetensors"));
  EXPECT_FALSE(exists(repo / "refs/main"));
}

TEST_F(Hub, DownloadsOnceForTwoAtATime) {
  {
    const std::jthread other([&] { EXPECT_EQ(fetch_weights(), weights); });
    EXPECT_EQ(fetch_weights(), weights);
  }
  EXPECT_THAT(weight_ranges(), ElementsAre(0));
}

TEST_F(Hub, SendsTheTokenToTheEndpointAlone) {
  settings.token = "hf_test";
  fetch();
  const std::vector<HubRequest> requests = server.take_requests();
  EXPECT_THAT(requests, ::testing::Contains(::testing::Truly(gets_weights)));
  for (const HubRequest& request : requests) {
    EXPECT_EQ(request.authorization, request.path.starts_with("/store/") ? "" : "Bearer hf_test")
        << request.path;
  }
}

TEST_F(Hub, RefusesNamesThatLeadOutOfTheCache) {
  EXPECT_THAT([&] { fetch({}, "../x"); }, fails_with("not a branch"));
  server.set_fault([](const HubRequest&, HubReply& reply) { reply.headers["ETag"] = "\"../x\""; });
  EXPECT_THAT([&] { fetch(); }, fails_with("no valid ETag"));
  server.set_fault(
      [](const HubRequest&, HubReply& reply) { reply.body = R"({"sha": "../x", "siblings": []})"; });
  EXPECT_THAT([&] { fetch(); }, fails_with("not a commit"));
  server.set_fault({});
  server.publish({{"additional_chat_templates/../../x", ""}});
  EXPECT_THAT([&] { fetch(); }, fails_with("outside the folder"));
}

TEST_F(Hub, FollowsNoRedirectIndexOrRefToAnotherFile) {
  const std::string outside = dir.write("outside.safetensors", weights);
  settings.cache = dir.path() / "cache";
  server.set_fault([&](const HubRequest&, HubReply& reply) {
    if (reply.status == 302) reply.headers["Location"] = "file://" + outside;
  });
  EXPECT_THAT([&] { fetch(); }, fails_with("model.safetensors", R"(Protocol "file")"));
  server.set_fault([](const HubRequest&, HubReply& reply) { reply.headers["X-Linked-ETag"] = "../../../x"; });
  EXPECT_THAT([&] { fetch(); }, fails_with("no valid ETag"));
  server.set_fault({});
  EXPECT_THAT([&] { fetch({}, outside); }, fails_with("not a branch"));

  dir.write("cache/models--owner--name/refs/main", "../../..");
  EXPECT_EQ(fetch().filename(), server.commit());
  fs::remove_all(settings.cache);

  for (const std::string& shard : {outside, std::string("../../../../outside.safetensors")}) {
    server.publish({{"config.json", "{}"},
                    {"model.safetensors.index.json", R"({"weight_map": {"a": ")" + shard + "\"}}"}});
    EXPECT_THAT([&] { fetch({.tokenizer = false}); }, fails_with("outside the folder"));
  }
  EXPECT_THAT(list_folder(dir.path()), ElementsAre("cache", "outside.safetensors"));
}

TEST_F(Hub, SaysWhatToDoAboutEachRefusal) {
  EXPECT_THAT([&] { hub::fetch_snapshot("owner/typo", "main", {}, settings); },
              fails_with("owner/typo is not a folder", "spelling", "set HF_TOKEN"));
  EXPECT_THAT([&] { fetch({}, "v2"); }, fails_with("has no revision v2"));
  server.set_fault([](const HubRequest& request, HubReply& reply) {
    if (request.method == "HEAD") reply = {403, {{"X-Error-Code", "GatedRepo"}}};
  });
  EXPECT_THAT([&] { fetch(); }, fails_with("gated", server.endpoint() + "/owner/name", "HF_TOKEN"));
  server.set_fault(
      [](const HubRequest&, HubReply& reply) { reply.headers["X-Linked-Size"] = "9000000000000000000"; });
  EXPECT_THAT([&] { fetch(); }, fails_with("does not fit", "HF_HOME"));
  go_down();
  EXPECT_THAT([&] { fetch(); }, fails_with(server.endpoint(), "the network"));
  server.set_fault({});
  settings.cache = dir.write("a-file", "");
  EXPECT_THAT([&] { fetch(); }, fails_with("a-file", "HF_HOME"));
  server.publish({{"pytorch_model.bin", ""}});
  EXPECT_THAT([&] { fetch(); }, fails_with("only PyTorch pickles"));
}

class GgufHub : public Hub {
 protected:
  GgufHub() {
    files.clear();
    for (const char* name :
         {"config.json", "m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m-UD-Q4_K_XL.gguf", "m-BF16.gguf",
          "m.f16.gguf", "a-Q2_K.gguf", "b-Q2_K.gguf", "Q8_0/m-Q8_0-00001-of-00002.gguf",
          "Q8_0/m-Q8_0-00002-of-00002.gguf", "m-Q6_K-00001-of-00002.gguf", "mmproj-F32.gguf",
          "mmproj-F16.gguf", "imatrix.gguf"}) {
      files[name] = name;
    }
    server.publish(files);
  }

  // Each file holds its own name.
  std::string fetch_tag(const std::string& tag) const {
    return read_text(hub::fetch_snapshot("owner/name" + tag, "main", {}, settings));
  }

  fs::path model_folder() const { return settings.cache / "models--owner--name"; }
  fs::path gguf_snapshot() { return model_folder() / "snapshots" / server.commit(); }
};

TEST_F(GgufHub, TakesTheFileThatATagNames) {
  EXPECT_EQ(fetch_tag(":q4_k_m"), "m-Q4_K_M.gguf");
  EXPECT_THAT(list_folder(gguf_snapshot()), ElementsAre("m-Q4_K_M.gguf", "mmproj-F16.gguf"));
  EXPECT_EQ(fetch_tag(":UD-Q4_K_M"), "m-UD-Q4_K_M.gguf");
  EXPECT_EQ(fetch_tag(":Q4_K_XL"), "m-UD-Q4_K_XL.gguf");
  EXPECT_EQ(fetch_tag(":F16"), "m.f16.gguf");
  EXPECT_EQ(fetch_tag(":b-Q2_K.gguf"), "b-Q2_K.gguf");
  EXPECT_EQ(fetch_tag(":Q8_0"), "Q8_0/m-Q8_0-00001-of-00002.gguf");
  EXPECT_EQ(list_folder(gguf_snapshot() / "Q8_0").size(), 2);
}

TEST_F(GgufHub, NeedsNoTag) {
  EXPECT_THAT(list_folder(fetch({.tokenizer = false, .weights = false})), ElementsAre("config.json"));
  fetch_tag(":Q8_0");
  EXPECT_EQ(fetch_tag(""), "m-Q4_K_M.gguf");
  fs::remove_all(model_folder());
  server.publish({{"only.gguf", "only"}, {"mmproj.gguf", "eyes"}});
  EXPECT_EQ(fetch_tag(""), "only");
  fs::remove_all(model_folder());
  server.publish({{"m-Q2_K.gguf", "2"}, {"m-Q3_K.gguf", "3"}});
  EXPECT_THAT([&] { fetch_tag(""); }, fails_with("several", "Q2_K, Q3_K"));
}

TEST_F(GgufHub, GivesWayToSafetensorsWithoutATag) {
  files["model.safetensors"] = weights;
  files["tokenizer.json"] = "tokens";
  server.publish(files);
  fetch_tag(":Q4_K_M");
  EXPECT_EQ(read_text(fetch() / "model.safetensors"), weights);
}

TEST_F(GgufHub, ListsWhatThereIs) {
  EXPECT_THAT([&] { fetch_tag(":Q4_K"); },
              fails_with("no Q4_K;", "Q8_0, a-Q2_K, b-Q2_K, BF16, Q4_K_M, Q6_K, UD-Q4_K_M, UD-Q4_K_XL, f16"));
  EXPECT_THAT([&] { fetch_tag(":Q2_K"); }, fails_with("several", "a-Q2_K, b-Q2_K"));
  EXPECT_THAT([&] { fetch_tag(":Q6_K"); }, fails_with("lacks m-Q6_K-00002-of-00002.gguf"));
  server.publish({{"model.safetensors", weights}});
  EXPECT_THAT([&] { fetch_tag(":Q6_K"); }, fails_with("no GGUF model"));
}

TEST_F(GgufHub, StartsFromTheCacheAlone) {
  fetch_tag(":UD-Q4_K_M");
  server.take_requests();
  EXPECT_EQ(fetch_tag(":ud-q4_k_m"), "m-UD-Q4_K_M.gguf");
  settings.is_offline = true;
  EXPECT_THAT([&] { fetch_tag(":Q4_K_M"); }, fails_with("lacks the m-Q4_K_M.gguf", "HF_HUB_OFFLINE"));
  EXPECT_THAT(server.take_requests(), IsEmpty());
}

TEST_F(GgufHub, CompletesWhatAnotherProgramFetched) {
  fetch_tag(":BF16");
  fs::remove_all(model_folder() / "moraine");
  fs::remove(gguf_snapshot() / "mmproj-F16.gguf");
  settings.is_offline = true;
  EXPECT_EQ(fetch_tag(":BF16"), "m-BF16.gguf");
  EXPECT_THAT([&] { fetch_tag(":Q8_0"); }, fails_with("cached copy", "BF16"));
  settings.is_offline = false;
  EXPECT_EQ(fetch_tag(":BF16"), "m-BF16.gguf");
  EXPECT_TRUE(exists(gguf_snapshot() / "mmproj-F16.gguf"));
}

TEST_F(Hub, IsAskedOnlyAboutWhatCouldBeAnId) {
  for (const char* path : {"name", "./name", "../name", "owner/name/", "a/b/c", "~/name", "owner/a b", ""}) {
    EXPECT_THAT([&] { open_checkpoint(path); }, fails_with("there is no folder")) << path;
  }
  EXPECT_THAT(server.take_requests(), IsEmpty());
  EXPECT_EQ(open_checkpoint("owner/name").folder,
            dir.path() / ".cache/huggingface/hub/models--owner--name/snapshots" / server.commit());

  const fs::path before = fs::current_path();
  fs::current_path(dir.write("models/qwen/config.json", "{}").parent_path() / "../..");
  EXPECT_THAT([] { open_checkpoint("models/qwne"); }, fails_with("there is no folder models/qwne"));
  fs::current_path(before);
}

TEST_F(Hub, ReadsItsSettingsAsHuggingfaceHubDoes) {
  const auto current = hub::Settings::from_environment;
  EXPECT_EQ(current().endpoint, server.endpoint());
  environment.set("XDG_CACHE_HOME", "~/xdg");
  EXPECT_EQ(current().cache, dir.path() / "xdg/huggingface/hub");
  environment.set("HF_HOME", "~/home");
  EXPECT_EQ(current().cache, dir.path() / "home/hub");
  environment.set("HUGGINGFACE_HUB_CACHE", "~");
  EXPECT_EQ(current().cache, dir.path());
  environment.set("HF_HUB_CACHE", "$HOME/a b/$NOT_SET/$${HOME}x");
  EXPECT_EQ(current().cache, dir.path() / ("a b/$NOT_SET/$" + dir.path().string() + "x"));

  dir.write("home/token", "hf_saved\r\n");
  EXPECT_EQ(current().token, "hf_saved");
  environment.set("HUGGING_FACE_HUB_TOKEN", "hf_older");
  EXPECT_EQ(current().token, "hf_older");
  environment.set("HF_TOKEN", "hf_given");
  EXPECT_EQ(current().token, "hf_given");
  environment.set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "yes");
  EXPECT_EQ(current().token, "");

  environment.set("TRANSFORMERS_OFFLINE", "ON");
  EXPECT_TRUE(current().is_offline);
  environment.set("HF_HUB_OFFLINE", "0");
  EXPECT_FALSE(current().is_offline);
  environment.set("HF_HUB_OFFLINE", "True");
  EXPECT_TRUE(current().is_offline);

  environment.set("SSL_CERT_DIR", "authorities");
  EXPECT_EQ(current().ca_folder, "authorities");
  environment.set("SSL_CERT_FILE", "authority.pem");
  EXPECT_EQ(current().ca_file, "authority.pem");
  EXPECT_EQ(current().ca_folder, "");

  environment.set("HF_HUB_DISABLE_SYMLINKS", "1");
  EXPECT_FALSE(current().uses_symlinks);
  environment.set("HF_HUB_DOWNLOAD_TIMEOUT", "90");
  EXPECT_EQ(current().stall_timeout.count(), 90);
  environment.set("HF_HUB_ETAG_TIMEOUT", "long");
  EXPECT_THAT(current, fails_with("HF_HUB_ETAG_TIMEOUT", "seconds"));
}

}  // namespace
}  // namespace moraine::testing
