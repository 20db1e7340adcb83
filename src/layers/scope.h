#pragma once

#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/recipes/recipe.h"
#include "checkpoint/weights.h"
#include "graph/builder.h"
#include "layers/shard.h"

namespace moraine {

// A place in a checkpoint's tree of names, with what a layer needs to build itself there:
// `root / "model.layers" / 3 / "mlp"`.
struct Scope {
  GraphBuilder& graph;
  Weights& weights;
  const Recipe& recipe;
  Shard shard;
  std::string prefix;
  std::optional<int> layer;  // the first number on the way here

  std::string name(std::string_view leaf) const {
    return prefix + (prefix.empty() ? "" : ".") + std::string(leaf);
  }
  bool contains(std::string_view leaf) const { return weights.contains(name(leaf)); }

  // Publishers and transformers name some things differently. This is the first of `names` that the files
  // have here, as a tensor or as a module; else the very first.
  std::string_view stored_as(std::initializer_list<std::string_view> names) const {
    for (const std::string_view leaf : names) {
      if (contains(leaf) || !weights.lacks_prefix(name(leaf) + ".")) return leaf;
    }
    return *names.begin();
  }
  Scope either(std::initializer_list<std::string_view> names) const { return *this / stored_as(names); }

  Scope operator/(std::string_view child) const {
    return {graph, weights, recipe, shard, name(child), layer};
  }
  Scope operator/(int index) const {
    return {graph, weights, recipe, shard, name(std::to_string(index)), layer.value_or(index)};
  }
};

}  // namespace moraine
