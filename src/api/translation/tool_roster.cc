#include "api/translation/tool_roster.h"

#include <algorithm>

namespace moraine {

void ToolRoster::define(Entry entry) {
  set_offered(entry.name, true);
  const auto [place, is_new] = places_.emplace(entry.name, entries_.size());
  if (is_new) {
    entries_.push_back(std::move(entry));
  } else {
    entries_[place->second] = std::move(entry);
  }
}

void ToolRoster::set_offered(const std::string& name, bool is_offered) {
  of_tools_[name] = {++num_changes_, is_offered};
}

void ToolRoster::set_group_offered(const std::string& name, bool is_offered) {
  of_groups_[name] = {++num_changes_, is_offered};
}

std::vector<ToolRoster::Entry> ToolRoster::offered() const {
  std::vector<Entry> entries;
  for (const Entry& entry : entries_) {
    const auto group = entry.group ? of_groups_.find(entry.group->required_string("name")) : of_groups_.end();
    const Change of_group = group == of_groups_.end() ? Change() : group->second;
    if (std::ranges::max({of_tools_.at(entry.name), of_group, of_all_}, {}, &Change::number).is_offered) {
      entries.push_back(entry);
    }
  }
  return entries;
}

// Codex ends the namespace of an MCP server with the separator.
std::string qualified_name(const std::string& group, const std::string& name) {
  return group + (group.empty() || group.ends_with("__") ? "" : "__") + name;
}

}  // namespace moraine
