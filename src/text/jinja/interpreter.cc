#include "text/jinja/interpreter.h"

#include <algorithm>

#include "base/error.h"
#include "text/jinja/evaluator.h"
#include "text/jinja/lexer.h"
#include "text/jinja/objects.h"
#include "text/jinja/printing.h"

namespace moraine::jinja {
namespace {

// Shared, because a macro or a loop can outlive the block that made it.
using ScopePointer = std::shared_ptr<Scope>;

ScopePointer inside(const ScopePointer& parent) { return std::make_shared<Scope>(Scope{parent}); }

// How a body ended.
enum class Flow { onward, loop_break, loop_continue };

class Interpreter {
 public:
  std::string run_template(const Body& body, const Dict& variables, std::time_t now) {
    const auto globals = std::make_shared<Scope>(Scope{nullptr, make_globals(heap_, now)});
    const auto scope = std::make_shared<Scope>(Scope{globals, variables});
    std::string out;
    try {
      run(body, scope, out);
    } catch (const Error& error) {
      fail_at(evaluator_.line(), error.what());
    }
    return out;
  }

 private:
  Value evaluate(const Expression& expression, const ScopePointer& scope) {
    return evaluator_.evaluate(expression, *scope);
  }

  Flow run(const Body& body, const ScopePointer& scope, std::string& out) {
    const Recursion recursion;
    for (const Statement& statement : body) {
      evaluator_.set_line(statement.line);
      const Flow flow = execute(statement, scope, out);
      if (flow != Flow::onward) return flow;
    }
    return Flow::onward;
  }

  Flow execute(const Statement& statement, const ScopePointer& scope, std::string& out) {
    using enum StatementKind;
    const std::vector<Expression>& expressions = statement.expressions;
    switch (statement.kind) {
      case print: write(out, evaluate(expressions[0], scope)); break;
      case set: assign(expressions[0], evaluate(expressions[1], scope), scope); break;
      case macro: assign(expressions[0], make_macro(statement, scope), scope); break;
      case call_block: write(out, call_with_block(statement, scope)); break;
      case branch: return run_branch(statement, scope, out);
      case loop: return run_loop(statement, evaluate(expressions[1], scope), 0, scope, out);
      case set_block:
      case filter_block: return run_filtered(statement, scope, out);
      case with: return run_with(statement, scope, out);
      case loop_break: return Flow::loop_break;
      case loop_continue: return Flow::loop_continue;
    }
    return Flow::onward;
  }

  static void write(std::string& out, const Value& value) { append(out, stringify(value).as_string()); }

  void assign(const Expression& target, const Value& value, const ScopePointer& scope) {
    if (target.kind == ExpressionKind::variable) return scope->variables.set(target.value, value);
    if (target.kind == ExpressionKind::attribute) {
      const Value owner = evaluate(target.operands[0], scope);
      auto* space = owner.is(Kind::object) ? dynamic_cast<Namespace*>(&owner.as_object()) : nullptr;
      if (space == nullptr) throw Error("cannot assign attribute on non-namespace object");
      return space->set(target.value, value);
    }
    const Value items = iterate(value);
    if (items.as_list().size() != target.operands.size()) {
      throw Error("cannot unpack {} values into {} names", items.as_list().size(), target.operands.size());
    }
    for (size_t i = 0; i < target.operands.size(); ++i) assign(target.operands[i], items.as_list()[i], scope);
  }

  Flow run_branch(const Statement& branch, const ScopePointer& scope, std::string& out) {
    size_t taken = 0;
    while (taken < branch.expressions.size() && !evaluate(branch.expressions[taken], scope).truthy()) ++taken;
    return taken < branch.bodies.size() ? run(branch.bodies[taken], scope, out) : Flow::onward;
  }

  Flow run_with(const Statement& with, const ScopePointer& scope, std::string& out) {
    const ScopePointer inner = inside(scope);
    for (size_t i = 0; i < with.expressions.size(); i += 2) {
      assign(with.expressions[i], evaluate(with.expressions[i + 1], scope), inner);
    }
    return run(with.bodies[0], inner, out);
  }

  Flow run_filtered(const Statement& block, const ScopePointer& scope, std::string& out) {
    const ScopePointer inner = inside(scope);
    std::string text;
    const Flow flow = run(block.bodies[0], inner, text);
    if (flow != Flow::onward) return flow;
    inner->variables.set(block_text_name_, Value::string(text));
    const Value filtered = evaluate(block.expressions.back(), inner);
    if (block.kind == StatementKind::set_block) {
      assign(block.expressions[0], filtered, scope);
    } else {
      write(out, filtered);
    }
    return Flow::onward;
  }

  ScopePointer scope_for_item(const Statement& loop, const Value& item, const ScopePointer& scope) {
    ScopePointer inner = inside(scope);
    assign(loop.expressions[0], item, inner);
    return inner;
  }

  Loop& make_loop(const Statement& statement, const Value& items, int depth, const ScopePointer& scope) {
    Loop::Filter filter;
    if (statement.expressions.size() > 2) {
      filter = [this, &statement, scope](const Value& item) {
        return evaluate(statement.expressions[2], scope_for_item(statement, item, scope)).truthy();
      };
    }
    Loop::Recurse recurse;
    if (statement.is_recursive) {
      recurse = [this, &statement, scope, depth](const Value& children) {
        std::string text;
        run_loop(statement, children, depth + 1, scope, text);
        return Value::string(text);
      };
    }
    return heap_.make<Loop>(iterate(items), depth, std::move(filter), std::move(recurse));
  }

  Flow run_loop(const Statement& statement, const Value& items, int depth, const ScopePointer& scope,
                std::string& out) {
    Loop& loop = make_loop(statement, items, depth, scope);
    // Jinja runs the else unless some pass reached the end of the body, even if there were items.
    bool completed_a_pass = false;
    while (loop.advance()) {
      const ScopePointer inner = scope_for_item(statement, loop.item(), scope);
      inner->variables.set(loop_name_, Value::object(loop));
      const Flow flow = run(statement.bodies[0], inner, out);
      if (flow == Flow::loop_break) break;
      completed_a_pass |= flow == Flow::onward;
    }
    loop.finish();
    const bool runs_else = !completed_a_pass && statement.bodies.size() > 1;
    return runs_else ? run(statement.bodies[1], inside(scope), out) : Flow::onward;
  }

  Value make_macro(const Statement& macro, const ScopePointer& scope) {
    return Value::object(heap_.make<Function>([this, &macro, scope](const Arguments& arguments) {
      const ScopePointer inner = inside(scope);
      bind_parameters(macro, arguments, inner);
      bind_surplus(macro, arguments, *inner);
      std::string text;
      run(macro.bodies[0], inner, text);
      return Value::string(text);
    }));
  }

  void bind_parameters(const Statement& macro, const Arguments& arguments, const ScopePointer& scope) {
    for (size_t i = 0; i < macro.parameters.size(); ++i) {
      const Expression& parameter = macro.parameters[i];
      const Value& name = parameter.value;
      const Value* passed =
          i < arguments.positional.size() ? &arguments.positional[i] : arguments.keywords.find(name);
      if (passed != nullptr) {
        scope->variables.set(name, *passed);
      } else if (parameter.kind == ExpressionKind::keyword) {
        scope->variables.set(name, evaluate(parameter, scope));
      } else {
        scope->variables.set(
            name, Value::undefined(fmt::format("parameter '{}' was not provided", name.as_string())));
      }
    }
  }

  // What no parameter takes becomes `caller`, `varargs` and `kwargs`.
  void bind_surplus(const Statement& macro, const Arguments& arguments, Scope& scope) const {
    const size_t num_positional = std::min(arguments.positional.size(), macro.parameters.size());
    if (macro.takes_varargs) {
      scope.variables.set(Value::string("varargs"),
                          Value::list(arguments.after(num_positional).positional, Flavor::tuple));
    } else if (num_positional < arguments.positional.size()) {
      throw Error("this macro takes at most {} arguments", num_positional);
    }
    const auto by_keyword = std::span(macro.parameters).subspan(num_positional);
    Dict surplus;
    for (const auto& [name, value] : arguments.keywords.entries()) {
      if (std::ranges::any_of(by_keyword,
                              [&](const Expression& parameter) { return equal(parameter.value, name); })) {
        continue;
      }
      const bool is_caller = equal(name, caller_name_);
      if (!is_caller && !macro.takes_kwargs) throw Error("this macro takes no argument {:.100}", repr(name));
      (is_caller ? scope.variables : surplus).set(name, value);
    }
    if (macro.takes_kwargs) scope.variables.set(Value::string("kwargs"), Value::dict(std::move(surplus)));
  }

  Value call_with_block(const Statement& block, const ScopePointer& scope) {
    Arguments arguments;
    arguments.keywords.set(caller_name_, make_macro(block, scope));
    return evaluator_.evaluate_call(block.expressions[0], *scope, std::move(arguments));
  }

  Heap heap_;
  Evaluator evaluator_;
  const Value loop_name_ = Value::string("loop");
  const Value caller_name_ = Value::string("caller");
  const Value block_text_name_ = Value::string(kBlockText);
};

}  // namespace

std::string interpret(const Body& body, const Dict& variables, std::time_t now) {
  return Interpreter().run_template(body, variables, now);
}

}  // namespace moraine::jinja
