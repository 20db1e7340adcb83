#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/fields.h"
#include "engine/request.h"

// The replies of the routes that embed and score, in vLLM's form.
namespace moraine::pooling {

// What every one of them says.
struct Heading {
  Heading(std::string model, std::span<const Request> inputs);

  std::string model;
  size_t num_tokens = 0;
};

// "encoding_format", and for base64 "embed_dtype" and "endianness".
struct VectorForm {
  explicit VectorForm(const Fields& request);

  bool is_base64 = false;
  std::string dtype;
  bool is_big_endian = false;
};

std::string embeddings_body(const Heading& heading, const VectorForm& form,
                            std::span<const std::span<const float>> vectors);

std::string scores_body(const Heading& heading, std::span<const float> scores);

// The best `top_n`, best first, and of equal ones the earliest. `documents` is empty to leave them out.
std::string ranking_body(const Heading& heading, std::span<const float> scores, size_t top_n,
                         std::span<const std::string> documents);

}  // namespace moraine::pooling
