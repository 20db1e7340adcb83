#include "api/kv_transfer.h"

#include <algorithm>

#include "api/reply.h"
#include "api/served_model.h"
#include "base/json.h"
#include "base/log.h"
#include "transfer/consumer.h"
#include "transfer/producer.h"

namespace moraine {
namespace {

constexpr const char* kTransferField = "kv_transfer_params";

transfer::Ticket read_ticket(const Fields& params) {
  constexpr int kHighestPort = 65535;
  transfer::Ticket ticket{params.required_string("remote_host"),
                          params.integer("remote_port", 1, kHighestPort).value_or(0)};
  if (ticket.port == 0) params.reject("remote_port", "is required");
  const std::string number = params.required_string("remote_request_id");
  // Other bytes would be a client's own message to any port of this machine.
  if (number.size() != ticket.number.size() ||
      number.find_first_not_of(transfer::kTicketDigits) != number.npos) {
    params.reject("remote_request_id", "is none that a producer gave");
  }
  std::ranges::copy(number, ticket.number.begin());
  return ticket;
}

Json params_of(const transfer::Ticket& ticket) {
  return {{"do_remote_prefill", true},
          {"do_remote_decode", false},
          {"remote_host", ticket.host},
          {"remote_port", ticket.port},
          {"remote_request_id", std::string(ticket.number.begin(), ticket.number.end())}};
}

std::vector<std::span<Request>> choices_by_prompt(Task& task) {
  std::vector<std::span<Request>> groups;
  for (auto first = task.choices.begin(); first != task.choices.end(); first += std::ssize(groups.back())) {
    const auto begins_a_prompt = [](const Request& choice) { return choice.sampling.choice == 0; };
    groups.emplace_back(first, std::find_if(first + 1, task.choices.end(), begins_a_prompt));
  }
  return groups;
}

}  // namespace

KvTransfer read_kv_transfer(ServedModel& model, const Fields& request) {
  const std::optional<Fields> params = request.object(kTransferField);
  if (!params) return {};
  const auto asks = [&](const char* key, bool has_role, const char* role) {
    if (!params->boolean(key).value_or(false)) return false;
    if (has_role) return true;
    params->reject(key,
                   fmt::format(R"(needs a server with --kv-transfer-config '{{"kv_role": "{}"}}')", role));
  };
  KvTransfer wish{.is_offered = asks("do_remote_decode", model.producer() != nullptr, "kv_producer")};
  if (wish.is_offered && request.boolean("stream").value_or(false)) {
    params->reject("do_remote_decode", "cannot be streamed, as only a whole reply has kv_transfer_params");
  }
  if (!asks("do_remote_prefill", model.consumer() != nullptr, "kv_consumer")) return wish;
  wish.source = read_ticket(*params);
  if (!model.consumer()->allows(*wish.source)) {
    params->reject("remote_host",
                   "is neither this machine nor among the allowed_producers of --kv-transfer-config");
  }
  return wish;
}

// A prompt that is scored is computed whole anyway. A producer that has failed once is not waited for again.
void fetch_prompts(ServedModel& model, const transfer::Ticket& source, Task& task) try {
  if (task.choices.front().prompt_logprobs) return;
  for (int prompt = 0; const std::span<Request> choices : choices_by_prompt(task)) {
    model.consumer()->fetch(source, prompt++, choices);
  }
} catch (const Error& error) {
  if (!model.options().transfer.recomputes) throw RequestError({.status = 502, .message = error.what()});
  log_warning("{}; computing the prompt here", error.what());
}

PromptOffer offer_prompts(ServedModel& model, Task& task) {
  std::vector<Request> prompts;
  for (const std::span<Request> choices : choices_by_prompt(task)) {
    prompts.push_back(transfer::prompt_of(choices.front()));
  }
  return [producer = model.producer(), prompts = std::move(prompts)](const std::string& body) {
    Json reply = parse_json(body, "the reply");
    reply[kTransferField] = params_of(producer->offer(prompts));
    return to_text(reply);
  };
}

}  // namespace moraine
