#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "api/fields.h"
#include "api/served_model.h"

namespace moraine::pooling {

// The prompt in which a decoder wants a text to embed, or a query and a document to judge.
class FilledTemplate {
 public:
  // Nothing if the model takes its texts bare.
  static std::optional<FilledTemplate> of(const ServedModel& model, const Fields& request);

  // A special token that the instruction or a text spells stays text, so no document can answer for the
  // model.
  std::vector<Token> encode(std::string_view instruction, std::span<const std::string> texts) const;

  size_t num_variable_bytes() const { return num_variable_bytes_; }

 private:
  FilledTemplate(const ServedModel& model, const Json* variables, bool is_built_in);

  std::string render(std::string_view instruction, std::span<const std::string> texts) const;
  void check_places(bool has_instruction, size_t num_texts) const;

  const ServedModel* model_;
  const Json* variables_;  // the request's "chat_template_kwargs", or null
  size_t num_variable_bytes_;
  bool is_built_in_;
};

}  // namespace moraine::pooling
