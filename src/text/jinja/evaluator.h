#pragma once

#include <memory>

#include "text/jinja/syntax.h"

namespace moraine::jinja {

// The variables of the template, of one pass of a loop, or of one call of a macro. An `if` has none of its
// own.
struct Scope {
  std::shared_ptr<const Scope> parent;
  Dict variables;
};

// Gives expressions their values.
class Evaluator {
 public:
  Value evaluate(const Expression& expression, const Scope& scope);

  // A call, with `arguments` beside its own.
  Value evaluate_call(const Expression& call, const Scope& scope, Arguments arguments = {});

  // After an Error, the line that caused it.
  int line() const { return line_; }
  void set_line(int line) { line_ = line; }

 private:
  Value dispatch(const Expression& expression, const Scope& scope);
  List evaluate_operands(const Expression& expression, const Scope& scope);
  Arguments evaluate_arguments(const Expression& call, const Scope& scope, Arguments arguments = {});
  Value evaluate_builtin(const Expression& expression, const Scope& scope);
  Value evaluate_comparison(const Expression& chain, const Scope& scope);
  Value evaluate_dict(const Expression& expression, const Scope& scope);

  int line_ = 1;
};

}  // namespace moraine::jinja
