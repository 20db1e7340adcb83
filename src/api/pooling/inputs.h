#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "api/fields.h"
#include "api/params/truncation.h"
#include "api/pooling/filled_template.h"
#include "api/served_model.h"

namespace moraine::pooling {

// A text to embed, or one of a pair.
struct Passage {
  std::string_view text;
  std::optional<int> max_tokens;
};

// Makes the engine's requests of what one call embeds or scores. A `place` names an input in errors.
class Inputs {
 public:
  Inputs(const ServedModel& model, const Fields& request, PoolingParams params);

  // Whether an instruction has a place of its own. Otherwise it goes before the first text.
  bool has_template() const { return template_.has_value(); }

  // What every input repeats counts each time, so that a small body cannot ask for unbounded work. Throws an
  // Error past the limit.
  void count_bytes(size_t num_bytes);

  // One passage or two.
  void add_texts(std::string_view place, std::string_view instruction, std::span<const Passage> passages);

  void add_tokens(std::string_view place, std::vector<Token> tokens);

  std::vector<Request> take() { return std::move(requests_); }

 private:
  using Parts = std::vector<std::vector<Token>>;

  Parts tokenize(std::string_view instruction, std::span<const Passage> passages) const;
  EncodedPair frame(const Parts& parts) const;
  std::vector<Token> fill_template(std::string_view instruction, std::span<const Passage> passages) const;
  void cut_longest_first(Parts& parts, int excess) const;
  int num_instruction_tokens(std::string_view instruction, int num_cut) const;
  PoolingParams& add(std::string_view place, std::vector<Token> tokens);

  const ServedModel& model_;
  const Fields& request_;
  Request basis_;
  Truncation truncation_;
  bool adds_special_tokens_;
  std::optional<FilledTemplate> template_;
  size_t num_bytes_ = 0;
  std::vector<Request> requests_;
};

// The checkpoint's prompt that "prompt_name" or "input_type" names, or else its default one, which may be
// empty.
std::string read_named_prompt(const ServedModel& model, const Fields& request);
std::string default_prompt(const ServedModel& model);

// Refuses a list that is empty, or has more than a call may.
void check_num_inputs(const Fields& request, std::string_view key, size_t count);

}  // namespace moraine::pooling
