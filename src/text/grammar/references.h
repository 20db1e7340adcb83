#pragma once

#include <map>
#include <string>

#include "text/grammar/keywords.h"

namespace moraine::grammar {

// Finds what a "$ref" names within its document, by a path, an "$id" or an "$anchor". Nothing is fetched.
class References {
 public:
  References(const Json& root, Draft draft, Budget& budget);

  // Null if there is no such part.
  const Json* target_of(const Json& reference);

 private:
  using Named = std::map<std::string, const Json*>;

  void index(const Json& schema, const std::string* base);
  const std::string* index_names(const Json& schema, const std::string* base);
  const Json* find(const Json& reference) const;

  const Json& root_;
  Draft draft_;
  Budget& budget_;
  Named named_;                                      // by URI
  std::map<const Json*, const std::string*> bases_;  // of the references
  std::map<const Json*, const Json*> targets_;
};

}  // namespace moraine::grammar
