#include "api/params/common.h"

#include <limits>

#include "api/reply.h"
#include "api/request_limits.h"
#include "base/error.h"

namespace moraine {
namespace {

std::string read_cache_salt(const Fields& request) {
  const std::optional<std::string> salt = request.string("cache_salt");
  if (salt && (salt->empty() || salt->size() > kMaxCacheSaltBytes)) {
    request.reject("cache_salt", fmt::format("must have from 1 to {} bytes", kMaxCacheSaltBytes));
  }
  return salt.value_or("");
}

int read_priority(const ServedModel& model, const Fields& request) {
  const int priority = request.integer("priority", std::numeric_limits<int>::min()).value_or(0);
  if (priority != 0 && !model.limits().heeds_priority) {
    request.reject("priority", "needs a server that was started with --scheduling-policy priority");
  }
  return priority;
}

}  // namespace

void reject_model_name(const ServedModel& model, const std::string& name) {
  throw RequestError({
      .status = 404,
      .message =
          fmt::format(R"(the model "{:.200}" does not exist; this is "{}"{})", name, model.name(),
                      model.limits().lora_modules.empty() ? "" : ", and /v1/models lists its adapters"),
      .param = "model",
      .code = "model_not_found",
  });
}

int read_lora_id(const ServedModel& model, const Fields& request) {
  const std::string name = request.string("model").value_or("");
  const std::optional<int> lora_id = name.empty() ? 0 : model.lora_id_of(name);
  if (!lora_id) reject_model_name(model, name);
  return *lora_id;
}

Request read_common_params(const ServedModel& model, const Fields& request) {
  return {.cache_salt = read_cache_salt(request),
          .lora_id = read_lora_id(model, request),
          .priority = read_priority(model, request)};
}

std::string answering_name(const ServedModel& model, const Fields& request) {
  return read_lora_id(model, request) == 0 ? model.name() : request.required_string("model");
}

}  // namespace moraine
