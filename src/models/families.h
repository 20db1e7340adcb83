#pragma once

#include "checkpoint/config.h"
#include "layers/attention.h"
#include "layers/mlp.h"
#include "layers/moe.h"
#include "layers/norm.h"
#include "layers/rope.h"
#include "layers/vocabulary.h"

// Each family builds its graph from tokens to logits. model.cc has the table of them.
namespace moraine::families {

Value llama(const Scope& root, const Config& config);
Value qwen2(const Scope& root, const Config& config);
Value qwen3(const Scope& root, const Config& config);
Value qwen3_moe(const Scope& root, const Config& config);
Value mixtral(const Scope& root, const Config& config);
Value granite_moe(const Scope& root, const Config& config);

}  // namespace moraine::families
