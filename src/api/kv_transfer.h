#pragma once

#include <functional>
#include <optional>
#include <string>

#include "api/fields.h"
#include "api/task.h"
#include "transfer/protocol.h"

// "kv_transfer_params": a request's part in computing a prompt on one server and its answer on another.
namespace moraine {

class ServedModel;

struct KvTransfer {
  bool is_offered = false;                 // do_remote_decode
  std::optional<transfer::Ticket> source;  // do_remote_prefill
};

// Throws for a role that the server does not have, and for a producer that it does not allow.
KvTransfer read_kv_transfer(ServedModel& model, const Fields& request);

// Waits for the network. What cannot be fetched is logged and left to be computed, unless the server is to
// fail such requests.
void fetch_prompts(ServedModel& model, const transfer::Ticket& source, Task& task);

// Once its prompts are computed, makes them available, and adds their ticket to the reply.
using PromptOffer = std::function<std::string(const std::string& body)>;
PromptOffer offer_prompts(ServedModel& model, Task& task);

}  // namespace moraine
