#pragma once

#include <gmock/gmock.h>

#include <csignal>

#include "cli/program.h"
#include "soak/footprint.h"
#include "soak/traffic.h"
#include "support/polling.h"

namespace moraine::testing {

// `moraine serve` on a free port, and what shows of it from outside.
class RunningServer {
 public:
  // `words` follow the command.
  explicit RunningServer(const std::string& words, Processes counted = Processes::all,
                         const std::vector<std::string>& launcher = {})
      : program_(command(words), "", -1, launcher), port_(port_of(program_)), counted_(counted) {
    // Its answer and then its hang-up show that all has started, and that this descriptor is free again.
    HttpClient first(port_);
    first.send_request("/health", "", "Connection: close\r\n");
    first.receive_until_closed();
    idle_ = footprint();
  }

  int port() const { return port_; }
  Footprint footprint() const { return footprint_of(program_.pid(), counted_); }

  // Summed over the models.
  double metric(const std::string& name, std::string_view label = {}) const {
    std::optional<double> total;
    std::istringstream lines(HttpClient(port_).request("/metrics").body);
    for (std::string line; std::getline(lines, line);) {
      if (line.find(":" + name + "{") == line.npos || line.find(label) == line.npos) continue;
      total = total.value_or(0) + std::stod(line.substr(line.rfind(' ')));
    }
    return total.value();
  }

  HttpResponse answer(const ApiRequest& request) const {
    return HttpClient(port_).request(request.path, request.body);
  }

  // Once the clients have gone, it has the descriptors that it had before them, and no block in use.
  void expect_rest() const {
    wait_until([&] { return footprint().num_descriptors <= idle_.num_descriptors; });
    wait_until([&] { return metric("num_requests_waiting") + metric("num_requests_running") == 0; });
    EXPECT_EQ(metric("kv_cache_usage_perc"), 0);
    wait_until([&] { return footprint().num_threads <= idle_.num_threads; });
  }

  void expect_clean_exit() {
    program_.signal(SIGTERM);
    const Outcome outcome = program_.wait();
    EXPECT_EQ(outcome.status, 0);
    EXPECT_THAT(outcome.err, ::testing::Not(::testing::ContainsRegex("error|ERROR")));
  }

 private:
  // A word may begin with "fixtures/".
  static std::vector<std::string> command(const std::string& text) {
    constexpr std::string_view kFixtures = "fixtures/";
    std::vector<std::string> words = {"serve", "--port", "0"};
    std::istringstream stream(text);
    for (std::string word; stream >> word;) {
      words.push_back(word.starts_with(kFixtures) ? fixture(word.substr(kFixtures.size())).string() : word);
    }
    return words;
  }

  Program program_;
  int port_;
  Processes counted_;
  Footprint idle_;
};

}  // namespace moraine::testing
