#pragma once

#include <cstdint>
#include <ctime>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/jinja/budget.h"

namespace moraine::jinja {

struct Statement;

inline constexpr size_t kMaxSourceBytes = 1 << 20;

// A template in the Jinja of transformers' chat templates: Jinja 3.1 in its immutable sandbox, with
// trim_blocks, lstrip_blocks, break and continue. Safe to render from many threads at once.
class Template {
 public:
  // Both throw an Error that gives the line and the cause.
  explicit Template(std::string_view source);

  // `variables` is an object. `now` is what strftime_now prints.
  std::string render(const Json& variables, std::time_t now, int64_t max_steps = kMaxSteps) const;

 private:
  std::shared_ptr<const std::vector<Statement>> body_;
};

// What the tojson filter gives by default.
std::string tojson(const Json& json);

}  // namespace moraine::jinja
