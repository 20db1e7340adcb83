#include <array>

#include "api/routes.h"
#include "base/json.h"
#include "support/paths.h"
#include "targets.h"
#include "text/tokenizer/utf8.h"

namespace moraine::fuzz {
namespace {

// Neither allows a host or a folder for images, and no job is run, so no request can make them fetch
// anything.
ServedModel& served_model(bool reads_images) {
  const auto load = [](const char* fixture, const char* tool_format, std::filesystem::path chat_template,
                       std::vector<LoraModule> adapters) {
    return ServedModel(
        open_checkpoint(testing::fixture(fixture)),
        {.device = {.threads = 1}, .model = {.max_model_len = 2048, .lora_modules = std::move(adapters)}},
        {.chat_template = std::move(chat_template),
         .tool_call_parser = tool_format_named(tool_format),
         .reasoning_parser = reasoning_format_named("qwen3"),
         .transfer = {.consumes = true}});
  };
  static ServedModel text_model =
      load("models/qwen3", "hermes", seed_file("chat.jinja"), {{"tuned", testing::fixture("lora/qwen3-qv")}});
  static ServedModel image_model = load("vision/qwen3.5", "qwen3_coder", {}, {});
  return reads_images ? image_model : text_model;
}

// One that embeds, and one that judges pairs in a prompt.
ServedModel& pooling_model(bool embeds) {
  const auto load = [](PoolingTask task, std::filesystem::path chat_template) {
    Checkpoint checkpoint = open_checkpoint(testing::fixture("pooling/qwen3-reranker"));
    checkpoint.other_tokenizer = testing::fixture("models/qwen3");
    return ServedModel(checkpoint, {.device = {.threads = 1}, .model = {.pooling = {.task = task}}},
                       {.chat_template = std::move(chat_template)});
  };
  static ServedModel embedder = load(PoolingTask::embed, seed_file("chat.jinja"));
  static ServedModel judge = load(PoolingTask::score, seed_file("score.jinja"));
  return embeds ? embedder : judge;
}

void check_pooling(ServedModel& model, const PoolingJob& job) {
  for (const Request& input : job.inputs) model.engine().check(input);
  const std::array output = {0.5F};
  const std::vector<std::span<const float>> outputs(job.inputs.size(), output);
  require(Json::accept(job.body(outputs)), "a reply is JSON");
}

// The model does not run, so that a finding repeats: its first choice says `tokens`.
Delta scripted_delta(const ServedModel& model, const Task& task, const std::vector<Token>& tokens) {
  Output output{.tokens = tokens,
                .finish = tokens.size() % 2 == 0 ? FinishReason::length : FinishReason::stop};
  for (const Token token : tokens) output.logprobs.push_back({{token, -1, 1}, {}});
  return DeltaDecoder(TextStream(model.tokenizer(), task.text), task, 0).decode(std::move(output));
}

// An object with the "path", the "body", what the model "says", and whether it is one for "images", or one
// that "embeds" or else scores.
void run_request(std::string_view input) {
  const Config request = Config::parse(input, "the input");
  if (!request.has("body")) throw Error("it has no body");
  ServedModel& model = request.has("embeds") ? pooling_model(request.get<bool>("embeds"))
                                             : served_model(request.get("images", false));
  const Outcome outcome =
      route(model, "POST", request.get<std::string>("path"), to_text(request.json()["body"]));
  if (const Reply* reply = std::get_if<Reply>(&outcome)) {
    return require(Json::accept(reply->body), "a reply is JSON");
  }
  if (const auto* pooling = std::get_if<PoolingJob>(&outcome)) return check_pooling(model, *pooling);

  const Job& job = std::get<Job>(outcome);
  const Request& choice = job.task.choices.front();
  model.engine().check(choice);
  if (choice.constraint) require(!choice.constraint->allowed().is_empty(), "a constrained answer can begin");
  const Delta delta = scripted_delta(model, job.task,
                                     model.tokenizer().encode(request.get<std::string>("says", "Hi"), false));
  if (job.task.stream) {
    const std::string events = job.writer->keep_alive() + job.writer->events(delta);
    require(tokenization::is_utf8(events + job.writer->closing_events()), "a stream is UTF-8");
  } else {
    require(Json::accept(job.writer->body({&delta, 1})), "a reply is JSON");
  }
}

// The body of a "first" response and what the model "says", a "query" for its items, and the "next" body.
void run_stored_response(std::string_view input) {
  const Config request = Config::parse(input, "the input");
  ServedModel& model = served_model(false);
  const Job first =
      std::get<Job>(route(model, "POST", "/v1/responses", to_text(request.get<Config>("first").json())));
  if (first.task.stream) throw Error("it is streamed");
  const Delta delta = scripted_delta(model, first.task,
                                     model.tokenizer().encode(request.get<std::string>("says", "Hi"), false));
  const std::string body = first.writer->body({&delta, 1});
  const std::string id = Json::parse(body).at("id");
  const auto forget = [&id](ServedModel* holder) { holder->responses().erase("", id); };
  const std::unique_ptr<ServedModel, decltype(forget)> until_the_end(&model, forget);

  const auto get = [&](const std::string& rest) {
    return std::get<Reply>(route(model, "GET", "/v1/responses/" + id + rest, "")).body;
  };
  require(get("") == body, "a response is stored as it was given");
  require(Json::accept(get("/input_items?" + request.get<std::string>("query", ""))), "a reply is JSON");
  Json next = request.get<Config>("next").json();
  next["previous_response_id"] = id;
  route(model, "POST", "/v1/responses", to_text(next));
}

}  // namespace

const Target stored_response_target{"stored_response", run_stored_response,
                                    [] { return seed_lines("stored_responses.txt"); }};
const Target request_target{"request", run_request, [] { return seed_lines("requests.txt"); }};

}  // namespace moraine::fuzz
