#include "api/params/answer_format.h"

#include "api/params/synonyms.h"
#include "base/json.h"
#include "text/grammar/answer.h"

namespace moraine {
namespace {

using Formats = std::vector<AnswerFormat>;

AnswerFormat any_json_object(std::string field) {
  static const Json any_object = {{"type", "object"}};
  return {std::move(field), AnswerFormat::Kind::json, &any_object};
}

AnswerFormat format_in(const Fields& holder, std::string_view key, AnswerFormat::Kind kind) {
  return {holder.path_of(key), kind, holder.find(key)};
}

// OpenAI's chats have the schema in "json_schema". Its responses, Anthropic and llama.cpp have it beside the
// type.
void read_typed_format(const Fields& format, Formats& formats) {
  const std::optional<std::string> type = format.string("type");
  if (type == "text") return;
  if (type != "json_object" && type != "json_schema") {
    format.reject("type", R"("text", "json_object" or "json_schema")", type ? Json(*type) : Json());
  }
  const size_t num_before = formats.size();
  for (const std::optional<Fields>& holder : {format.object("json_schema"), std::optional(format)}) {
    if (holder && holder->has("schema")) {
      formats.push_back(format_in(*holder, "schema", AnswerFormat::Kind::json));
    }
  }
  if (formats.size() > num_before) return;
  if (type == "json_schema") {
    format.reject(format.path() == "response_format" ? "json_schema.schema" : "schema", "is required");
  }
  formats.push_back(any_json_object(format.path()));
}

// The fields are `prefix` + "json" and so on.
void read_vllm_formats(const Fields& fields, const std::string& prefix, Formats& formats) {
  using Kind = AnswerFormat::Kind;
  if (fields.has(prefix + "json")) formats.push_back(format_in(fields, prefix + "json", Kind::json));
  if (fields.string(prefix + "regex")) formats.push_back(format_in(fields, prefix + "regex", Kind::regex));
  if (fields.string(prefix + "grammar")) {
    formats.push_back(format_in(fields, prefix + "grammar", Kind::vllm_grammar));
  }
  if (fields.has(prefix + "choice")) {
    fields.strings(prefix + "choice");  // throws unless they are
    formats.push_back(format_in(fields, prefix + "choice", Kind::choice));
  }
  if (fields.boolean(prefix + "json_object").value_or(false)) {
    formats.push_back(any_json_object(fields.path_of(prefix + "json_object")));
  }
  for (const char* name :
       {"structural_tag", "whitespace_pattern", "disable_any_whitespace", "disable_additional_properties"}) {
    if (fields.differs(prefix + name, "false")) {
      fields.reject(prefix + name, "is not supported; leave it out");
    }
  }
}

// llama.cpp's and SGLang's, whose clients send an empty string for none.
void read_other_grammars(const Fields& holder, Formats& formats) {
  using Kind = AnswerFormat::Kind;
  for (const auto& [key, kind] :
       {std::pair("grammar", Kind::llama_cpp_grammar), {"ebnf", Kind::vllm_grammar}}) {
    if (!holder.string(key).value_or("").empty()) formats.push_back(format_in(holder, key, kind));
  }
}

void read_ollama_format(const Fields& request, Formats& formats) {
  const Json* format = request.find("format");
  if (format == nullptr || (format->is_string() && format->get<std::string>().empty())) return;
  if (!format->is_object() && *format != "json") request.reject("format", R"("json" or a schema)", *format);
  formats.push_back(format->is_object() ? format_in(request, "format", AnswerFormat::Kind::json)
                                        : any_json_object("format"));
}

}  // namespace

void AnswerFormat::allow_in(grammar::AnswerGrammar& answer) const {
  if (kind == Kind::choice) return answer.allow_choices({value->begin(), value->end()});
  if (!value->is_string()) return answer.allow_json(*value);
  const auto& text = value->get_ref<const std::string&>();
  if (kind == Kind::json) return answer.allow_json(parse_json(text, "it"));
  if (kind == Kind::regex) return answer.allow_matches(text);
  if (kind == Kind::llama_cpp_grammar) return answer.allow_gbnf(text, grammar::GbnfDialect::llama_cpp);
  grammar::looks_like_gbnf(text) ? answer.allow_gbnf(text, grammar::GbnfDialect::xgrammar)
                                 : answer.allow_lark(text);
}

std::optional<AnswerFormat> read_answer_format(const Fields& request) {
  Formats formats;
  for (const char* key : {"response_format", "output_format"}) {
    if (const std::optional<Fields> format = request.object(key)) read_typed_format(*format, formats);
  }
  for (const char* key : {"text", "output_config"}) {
    const std::optional<Fields> holder = request.object(key);
    if (holder && holder->has("format")) read_typed_format(*holder->object("format"), formats);
  }
  if (const std::optional<Fields> outputs = request.object("structured_outputs")) {
    read_vllm_formats(*outputs, "", formats);
  }
  read_vllm_formats(request, "guided_", formats);
  for (const Fields& holder : holders_of_settings(request)) read_other_grammars(holder, formats);
  read_ollama_format(request, formats);
  if (formats.empty()) return std::nullopt;
  for (const AnswerFormat& other : formats) {
    if (other.kind == formats[0].kind && *other.value == *formats[0].value) continue;
    request.reject(other.field, fmt::format(R"(cannot go with "{}"; send one of them)", formats[0].field));
  }
  return std::move(formats[0]);
}

}  // namespace moraine
