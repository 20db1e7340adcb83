#include "server/merged_metrics.h"

#include <algorithm>
#include <string_view>
#include <vector>

namespace moraine {

// Each family begins with its HELP and its TYPE. A line break in a label is escaped.
std::string merge_metrics(std::span<const std::string> texts) {
  struct Family {
    std::string_view head;
    std::string series;
  };
  std::vector<Family> families;
  for (std::string_view rest : texts) {
    while (!rest.empty()) {
      const size_t head_end = rest.find('\n', rest.find("\n# TYPE ") + 1);
      const size_t end = std::min(rest.find("\n# HELP ", head_end), rest.size() - 1);
      const std::string_view head = rest.substr(0, head_end + 1);
      auto family = std::ranges::find(families, head, &Family::head);
      if (family == families.end()) family = families.insert(family, {head});
      family->series += rest.substr(head.size(), end - head_end);
      rest.remove_prefix(end + 1);
    }
  }
  std::string merged;
  for (const auto& [head, series] : families) merged.append(head).append(series);
  return merged;
}

}  // namespace moraine
