#pragma once

#include "models/families.h"

namespace moraine::families {

// The language model of a checkpoint whose encoders moraine does not run.
struct TextSide {
  // `encoders` name their modules, which are passed over.
  TextSide(const Scope& root, const Config& config, std::initializer_list<std::string_view> encoders);

  Vocabulary vocabulary(bool is_tied_by_default) const;

  const Config text;
  const Scope body;  // where its embedding, layers and last norm are

 private:
  Config config_;
  Scope top_;  // where its head is
};

}  // namespace moraine::families
