#include "soak/visits.h"

#include <gmock/gmock.h>

#include <latch>
#include <thread>

#include "base/json.h"

namespace moraine::testing {
namespace {

using namespace std::chrono_literals;

// Of a whole reply or a stream.
std::string response_id(const HttpResponse& response) {
  const size_t start = response.body.find("resp_");
  return response.body.substr(start, response.body.find('"', start) - start);
}

void pay(const Visit& visit, HttpClient& client) {
  using enum Visit::Leaves;
  const auto& [path, body, streams, sequel] = visit.request;
  if (visit.leaves == in_its_upload) {
    client.begin_upload(path, body);
    return client.send(body.substr(0, body.size() / 2));
  }
  if (visit.leaves == at_the_end) {
    EXPECT_THAT(converse(visit.request, client), ::testing::ContainerEq(*visit.expected))
        << path << " " << body;
    return;
  }
  client.send_request(path, body);
  if (streams && visit.leaves != at_once) {
    EXPECT_EQ(client.receive_head().status, 200);
    if (visit.leaves == after_a_chunk) client.receive_chunk();
  } else if (visit.leaves != at_once) {
    std::this_thread::sleep_for(100ms);  // a whole reply shows no sign of how far it is
  }
}

}  // namespace

Transcript converse(const ApiRequest& request, HttpClient& client) {
  const HttpResponse first = client.request(request.path, request.body);
  EXPECT_EQ(first.status, 200) << first.body << request.body;
  Transcript all = transcript_of(first);
  if (request.sequel.empty()) return all;

  const auto add = [&all](const char* step, const HttpResponse& response) {
    EXPECT_EQ(response.status, 200) << step << response.body;
    for (const auto& [place, text] : transcript_of(response)) all[step + place] = text;
  };
  Json sequel = Json::parse(request.sequel);
  sequel["previous_response_id"] = response_id(first);
  const HttpResponse second = client.request(request.path, to_text(sequel));
  add("sequel", second);
  for (const HttpResponse& response : {first, second}) {
    const std::string target = request.path + "/" + response_id(response);
    add(response.body == first.body ? "stored" : "stored sequel", client.request(target));
    client.send("DELETE " + target + " HTTP/1.1\r\n\r\n");
    add("deleted", client.receive());
  }
  return all;
}

void pay_all_at_once(const std::vector<Visit>& visits, int port) {
  std::latch all_ready(std::ssize(visits));
  std::vector<std::jthread> clients;
  clients.reserve(visits.size());
  for (const Visit& visit : visits) {
    clients.emplace_back([&] {
      all_ready.arrive_and_wait();
      try {
        HttpClient client(port);
        pay(visit, client);
      } catch (const std::exception& error) {
        ADD_FAILURE() << error.what() << ", for " << visit.request.body;
      }
    });
  }
}

}  // namespace moraine::testing
