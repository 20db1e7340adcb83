#include <gtest/gtest.h>

#include <csignal>

#include "base/json.h"
#include "program.h"
#include "support/polling.h"

// --prefix-cache-dir and --scheduling-policy, on the program itself.
namespace moraine::testing {
namespace {

TEST(PrefixCacheDir, OutlastsAKillAndStaysWithItsKey) {
  const TempDir folder;
  const auto num_blocks = [&] {
    return std::ranges::count_if(std::filesystem::directory_iterator(folder.path()), [](const auto& file) {
      return file.path().stem().string().find('-') != std::string::npos && file.file_size() > 1000;
    });
  };
  const auto cached_tokens = [&](const std::string& key, int num_blocks_after) {
    Program server(
        on_tiny_model("serve", {"--port", "0", "--api-key", key, "--prefix-cache-dir", folder.path()}));
    const Json request = {{"prompt", std::vector(165, 7)}, {"max_tokens", 1}};
    const HttpResponse reply =
        HttpClient(port_of(server))
            .request("/v1/completions", to_text(request), "x-api-key: " + key + "\r\n");
    wait_until([&] { return num_blocks() >= num_blocks_after; });
    server.signal(SIGKILL);
    server.wait();
    return parse_json(reply.body, "the reply")["usage"]["prompt_tokens_details"]["cached_tokens"];
  };
  EXPECT_EQ(cached_tokens("first", 10), 0);
  EXPECT_EQ(cached_tokens("second", 20), 0);
  EXPECT_EQ(cached_tokens("first", 20), 160);
}

TEST(PrefixCacheDir, FlagsThatContradictItAreNamed) {
  const TempDir folder;
  for (const auto& flags : {std::vector<std::string>{"--prefix-cache-disk-bytes", "1G"},
                            {"--prefix-cache-dir", folder.path(), "--no-enable-prefix-caching"}}) {
    expect_failure(run_program(on_tiny_model("bench", flags)), 1, "--prefix-cache-dir");
  }
}

TEST(SchedulingPolicy, DecidesWhetherAPriorityIsTaken) {
  for (const auto& [policy, status] : {std::pair("fcfs", 400), {"priority", 200}}) {
    const Program server(on_tiny_model("serve", {"--port", "0", "--scheduling-policy", policy}));
    EXPECT_EQ(
        HttpClient(port_of(server)).request("/v1/completions", R"({"prompt": [1], "priority": -3})").status,
        status);
  }
}

}  // namespace
}  // namespace moraine::testing
