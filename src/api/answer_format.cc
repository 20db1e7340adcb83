#include "api/answer_format.h"

#include "base/json.h"
#include "text/grammar/answer.h"

namespace moraine {
namespace {

using Formats = std::vector<AnswerFormat>;

AnswerFormat any_json_object(std::string field) {
  return {std::move(field), [](grammar::AnswerGrammar& answer) { answer.allow_json({{"type", "object"}}); }};
}

// vLLM also takes the schema as a string.
AnswerFormat json_by_schema(std::string field, const Json& schema) {
  return {std::move(field), [&schema](grammar::AnswerGrammar& answer) {
            if (!schema.is_string()) return answer.allow_json(schema);
            answer.allow_json(parse_json(schema.get_ref<const std::string&>(), "it"));
          }};
}

void read_response_format(const Fields& format, Formats& formats) {
  const std::optional<std::string> type = format.string("type");
  if (type == "json_object") {
    formats.push_back(any_json_object("response_format"));
  } else if (type == "json_schema") {
    const std::optional<Fields> named = format.object("json_schema");
    if (!named || !named->has("schema")) format.reject("json_schema.schema", "is required");
    formats.push_back(json_by_schema("response_format.json_schema.schema", *named->find("schema")));
  } else if (type != "text") {
    format.reject("type", R"("text", "json_object" or "json_schema")", type ? Json(*type) : Json());
  }
}

// The fields are `prefix` + "json" and so on, in an object that is at `path`.
void read_vllm_formats(const Fields& fields, const std::string& path, const std::string& prefix,
                       Formats& formats) {
  if (const Json* schema = fields.find(prefix + "json")) {
    formats.push_back(json_by_schema(path + prefix + "json", *schema));
  }
  if (const std::optional<std::string> pattern = fields.string(prefix + "regex")) {
    formats.push_back({path + prefix + "regex", [pattern](auto& answer) { answer.allow_matches(*pattern); }});
  }
  if (fields.has(prefix + "choice")) {
    formats.push_back({path + prefix + "choice", [choices = fields.strings(prefix + "choice")](auto& answer) {
                         answer.allow_choices(choices);
                       }});
  }
  for (const char* name : {"grammar", "structural_tag", "whitespace_pattern", "disable_any_whitespace",
                           "disable_additional_properties"}) {
    if (fields.differs(prefix + name, "false")) {
      fields.reject(prefix + name, "is not supported; leave it out");
    }
  }
}

}  // namespace

std::optional<AnswerFormat> read_answer_format(const Fields& request) {
  Formats formats;
  if (const std::optional<Fields> format = request.object("response_format")) {
    read_response_format(*format, formats);
  }
  if (const std::optional<Fields> outputs = request.object("structured_outputs")) {
    read_vllm_formats(*outputs, "structured_outputs.", "", formats);
    if (outputs->boolean("json_object").value_or(false)) {
      formats.push_back(any_json_object("structured_outputs.json_object"));
    }
  }
  read_vllm_formats(request, "", "guided_", formats);
  if (formats.size() > 1) {
    request.reject(formats[1].field,
                   fmt::format(R"(cannot go with "{}"; send one of them)", formats[0].field));
  }
  return formats.empty() ? std::nullopt : std::optional(std::move(formats[0]));
}

}  // namespace moraine
