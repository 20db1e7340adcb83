#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

// What a layer's name says of it. Files tell for themselves how a layer is stored, so this matters most where
// there is only a config.
namespace moraine::schemes {

// Whether rows are looked up in it.
bool is_table(std::string_view layer);

// Whether writers quantise such a layer unless told otherwise. They leave tables, output heads, routers and
// gates, what mixes residual streams or pools keys, what joins the inputs of a draft head, and encoders.
bool is_projection(std::string_view layer);

bool is_routed_expert(std::string_view layer);

// A config's list of modules, such as "modules_to_not_convert". An entry is some neighbouring parts of a
// name, and may have `*` for any text.
class ModuleList {
 public:
  explicit ModuleList(const std::vector<std::string>& modules);

  // Whether the layer is one of the modules, or lies in one.
  bool contains(std::string_view layer) const;

 private:
  std::set<std::string, std::less<>> plain_;
  std::vector<std::string> patterns_;
};

}  // namespace moraine::schemes
