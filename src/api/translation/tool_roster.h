#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "api/fields.h"

namespace moraine {

// The tools of a request, which its history may add to, withdraw and offer again. Each keeps the place where
// it was first defined, so that the prompt changes no more than it must.
class ToolRoster {
 public:
  struct Entry {
    std::string name;
    Fields tool;
    std::optional<Fields> group;  // the namespace that it is in
  };

  // Offers the tool, in the place of any of its name.
  void define(Entry entry);

  bool has(const std::string& name) const { return places_.contains(name); }

  void set_offered(const std::string& name, bool is_offered);
  void set_group_offered(const std::string& name, bool is_offered);
  void withdraw_all() { of_all_ = {++num_changes_, false}; }

  std::vector<Entry> offered() const;

 private:
  // The latest one that covers a tool decides.
  struct Change {
    int number = 0;
    bool is_offered = false;
  };

  std::vector<Entry> entries_;
  std::map<std::string, size_t> places_;
  int num_changes_ = 0;
  std::map<std::string, Change> of_tools_;
  std::map<std::string, Change> of_groups_;
  Change of_all_;
};

// A model knows only functions, in one list. This is what it calls a tool that is in a group, or in none.
std::string qualified_name(const std::string& group, const std::string& name);

}  // namespace moraine
