#include <random>

#include "agent_api.h"
#include "api/request_limits.h"
#include "api/responses/store.h"

namespace moraine::testing {
namespace {

class StoredResponses : public AgentApi {
 protected:
  StoredResponses() : AgentApi(kResponses, R"({"max_output_tokens": 4, "input": "Hi"})", nullptr) {}

  // A response in which the model says `text`.
  Json create(std::string_view more, const std::string& text = "Yes") {
    std::vector<Token> script = scripted.tokens({text});
    script.push_back(kEndOfTurn);
    return scripted.write(kResponses, with(request, more), script, FinishReason::stop, 1).first;
  }

  static std::string after(const Json& response, const Json& input) {
    return to_text({{"previous_response_id", response["id"]}, {"input", input}});
  }

  static std::string path_of(const Json& response, std::string_view rest = "") {
    return fmt::format("{}/{}{}", kResponses, response["id"].get<std::string>(), rest);
  }

  Reply send_as(std::string_view tenant, std::string_view method, std::string_view path,
                std::string_view body = "") {
    Doorbell doorbell;
    Call call(api.model, method, path, body, doorbell.listener(), tenant);
    while (!call.ready()) doorbell.wait();
    return call.take_reply();
  }
};

TEST_F(StoredResponses, AConversationGoesOnWithoutItsInstructions) {
  const Json first = create(R"({"instructions": "Old.", "tools": [{"type": "function", "name": "add"}]})",
                            std::string("<think>Sum.</think>") + kAddSeven);
  const Json call_id = first["output"][1]["call_id"];
  const Json result = {{"type", "function_call_output"}, {"call_id", call_id}, {"output", "8"}};
  const Json second = create(after(first, Json::array({result})), "Eight");
  EXPECT_EQ(second["previous_response_id"], first["id"]);
  EXPECT_EQ(
      prompt(to_text(with(json(after(second, "More")), R"({"instructions": "New."})"))),
      fmt::format(
          R"([system:New.][user:Hi][assistant:(Sum.){0}=add{{"n": 7}}][tool{0}:8][assistant:Eight][user:More]>)",
          call_id.get<std::string>()));
  EXPECT_EQ(prompt(after(second, nullptr)), prompt(after(second, Json::array())));
}

TEST_F(StoredResponses, AreRetrievedAsTheyWereSentAndCanBeDeleted) {
  const Json whole = api.post(kResponses, request);
  const Json streamed = typed_events_of(api.events(kResponses, request)).back()["response"];
  for (const Json& response : {whole, streamed}) {
    EXPECT_EQ(response["store"], true);
    EXPECT_EQ(json(api.send("GET", path_of(response), "").body), response);
    EXPECT_EQ(json(api.send("DELETE", path_of(response), "").body)["deleted"], true);
    for (const char* method : {"GET", "DELETE"}) {
      EXPECT_EQ(api.send(method, path_of(response), "").status, 404);
    }
    EXPECT_EQ(error(after(response, "More"))["code"], "previous_response_not_found");
  }
  EXPECT_EQ(dynamic_cast<responses::MemoryStore&>(api.model.responses()).num_bytes(), 0);
  EXPECT_EQ(api.send("GET", path_of(create(R"({"store": false})")), "").status, 404);
  EXPECT_THAT(api.send("POST", path_of(whole), "{}").body, says("GET and DELETE"));
}

TEST_F(StoredResponses, AReferenceStandsForItsItem) {
  const Json id = create("{}")["output"][0]["id"];
  const Json input = {
      {{"type", "item_reference"}, {"id", id}}, {{"role", "user"}, {"content", "So"}}, {{"id", id}}};
  EXPECT_EQ(prompt(to_text({{"input", input}})), "[assistant:Yes][user:So][assistant:Yes]>");

  const Reply missing = api.send("POST", kResponses, R"({"input": [{"id": "msg_1"}]})");
  EXPECT_EQ(missing.status, 404);
  EXPECT_EQ(json(missing.body)["error"]["param"], "input[0].id");
}

TEST_F(StoredResponses, ReferencesRecallNoMoreThanARequestCouldSend) {
  const Json large = {
      {"id", "large"}, {"role", "user"}, {"content", "Hi"}, {"padding", std::string(kMaxBodyBytes / 8, 'a')}};
  create(to_text({{"input", Json::array({large})}}));
  EXPECT_THAT(complaint(to_text({{"input", std::vector<Json>(1000, Json{{"id", "large"}})}})),
              says("pass 32"));
}

TEST_F(StoredResponses, ArePrivateToTheirTenant) {
  const Json response = json(send_as("a", "POST", kResponses, to_text(request)).body);
  const std::string referring =
      to_text(with(request, to_text({{"input", Json::array({Json{{"id", response["output"][0]["id"]}}})}})));
  const auto statuses_for = [&](std::string_view tenant) {
    return std::vector{send_as(tenant, "GET", path_of(response)).status,
                       send_as(tenant, "GET", path_of(response, "/input_items")).status,
                       send_as(tenant, "POST", kResponses, referring).status,
                       send_as(tenant, "POST", "/v1/responses/input_tokens", after(response, "More")).status,
                       send_as(tenant, "DELETE", path_of(response)).status};
  };
  EXPECT_THAT(statuses_for("b"), ::testing::ElementsAre(404, 404, 404, 400, 404));
  EXPECT_THAT(statuses_for("a"), ::testing::Each(200));
}

TEST_F(StoredResponses, ListTheirInputInPages) {
  const Json response =
      create(after(create("{}"), json(R"([{"id": "a b", "role": "user", "content": "More"}])")));
  const auto page = [&](std::string_view query) {
    const Json list =
        json(api.send("GET", path_of(response, fmt::format("/input_items?{}", query)), "").body);
    std::string texts;
    for (const Json& item : list.at("data")) texts += item["content"][0]["text"].get<std::string>();
    return texts + (list["has_more"] == true ? "..." : "");
  };
  EXPECT_EQ(page(""), "MoreYesHi");
  EXPECT_EQ(page("order=asc&limit=2"), "HiYes...");
  EXPECT_EQ(page("limit=1&after=a%20b"), "Yes...");
  EXPECT_EQ(page("order=asc&after=a%20b"), "");
  for (const char* query : {"?limit=0", "?limit=1x", "?order=up", "?after=nothing"}) {
    EXPECT_EQ(api.send("GET", path_of(response, "/input_items") + query, "").status, 400) << query;
  }
}

TEST_F(StoredResponses, WithImagesAreLeftToTheThreadsThatReadThem) {
  const Json response = create(R"({"input": [{"type": "function_call_output", "call_id": "1",
                                    "output": [{"type": "input_image", "image_url": "data:,"}]}]})");
  EXPECT_TRUE(std::holds_alternative<Deferred>(
      route(api.model, "POST", kResponses, after(response, "More"), FetchPolicy::defer)));
}

using responses::StoredItem;

// With one new item of 10 kB.
responses::StoredResponse response_after(responses::StoredItems items, const std::string& id) {
  items.push_back(std::make_shared<const StoredItem>(StoredItem{"item" + id, std::string(10'000, 'a')}));
  return {.id = id, .items = std::move(items)};
}

TEST(ResponseStore, TheTenantThatHasMostLosesItsOldest) {
  responses::MemoryStore store(50'000);
  store.add("quiet", response_after({}, "0"));
  for (int i = 1; i <= 9; ++i) store.add("busy", response_after({}, std::to_string(i)));
  EXPECT_NE(store.find("quiet", "0"), nullptr);
  for (int i = 1; i <= 9; ++i) {
    EXPECT_EQ(store.find("busy", std::to_string(i)) != nullptr, i > 6) << i;
    EXPECT_EQ(store.find_item("busy", fmt::format("item{}", i)) != nullptr, i > 6) << i;
  }
}

TEST(ResponseStore, CountsSharedItemsOnceAndKeepsToItsBound) {
  constexpr size_t kMaxBytes = 300'000;
  responses::MemoryStore store(kMaxBytes);
  store.add("", response_after({}, "0"));
  for (int i = 1; i < 20; ++i) {
    store.add("", response_after(store.find("", std::to_string(i - 1))->items, std::to_string(i)));
  }
  EXPECT_NE(store.find("", "0"), nullptr);

  std::mt19937 random(1);
  constexpr int kCount = 500;
  for (int i = 20; i < kCount; ++i) {
    const auto previous = store.find("", std::to_string(i - 1 - random() % 5));
    store.add("", response_after(previous ? previous->items : responses::StoredItems(), std::to_string(i)));
    store.erase("", std::to_string(i - random() % 20));
    ASSERT_LE(store.num_bytes(), kMaxBytes);
  }
  for (int i = 0; i < kCount; ++i) store.erase("", std::to_string(i));
  EXPECT_EQ(store.num_bytes(), 0);
}

}  // namespace
}  // namespace moraine::testing
