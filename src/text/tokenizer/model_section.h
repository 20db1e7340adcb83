#pragma once

#include "text/tokenizer/field.h"
#include "text/tokenizer/pipeline.h"

namespace moraine::tokenization {

// The "model" of tokenizer.json.
TokenModel read_model(const Field& field);

}  // namespace moraine::tokenization
