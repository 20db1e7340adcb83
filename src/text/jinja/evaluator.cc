#include "text/jinja/evaluator.h"

#include "base/error.h"
#include "text/jinja/builtins.h"

namespace moraine::jinja {
namespace {

Value look_up(const Value& name, const Scope& innermost) {
  for (const Scope* scope = &innermost; scope != nullptr; scope = scope->parent.get()) {
    if (const Value* value = scope->variables.find(name)) return *value;
  }
  return Value::undefined(fmt::format("'{}' is undefined", name.as_string()));
}

void add_spread(Arguments& arguments, std::string_view stars, const Value& values) {
  if (stars == "**") {
    for (const auto& [name, value] : values.as_dict().entries()) arguments.keywords.set(name, value);
    return;
  }
  const Value items = iterate(values);
  check_item_count(arguments.positional.size() + items.as_list().size());
  spend_bytes(items.as_list().size() * sizeof(Value));
  for (const Value& item : items.as_list()) arguments.positional.push_back(item);
}

}  // namespace

Value Evaluator::evaluate(const Expression& expression, const Scope& scope) {
  const Recursion recursion;
  const int outer_line = std::exchange(line_, expression.line);
  Value value = dispatch(expression, scope);
  line_ = outer_line;
  return value;
}

Value Evaluator::dispatch(const Expression& expression, const Scope& scope) {
  using enum ExpressionKind;
  const auto operand = [&](size_t index) { return evaluate(expression.operands[index], scope); };
  switch (expression.kind) {
    case constant: return expression.value;
    case variable: return look_up(expression.value, scope);
    case list: return Value::list(evaluate_operands(expression, scope));
    case tuple: return Value::list(evaluate_operands(expression, scope), Flavor::tuple);
    case dict: return evaluate_dict(expression, scope);
    case attribute: return get_attribute(operand(0), expression.value);
    case item:
    case binary: {
      const Value left = operand(0);
      return (expression.kind == item ? get_item : expression.apply)(left, operand(1));
    }
    case slice: {
      const List parts = evaluate_operands(expression, scope);
      return get_slice(parts[0], parts[1], parts[2], parts[3]);
    }
    case call: return evaluate_call(expression, scope);
    case filter:
    case test: return evaluate_builtin(expression, scope);
    case keyword:
    case spread: return operand(0);
    case negation: return negate(operand(0));
    case logical_not: return Value::boolean(!operand(0).truthy());
    case logical_and:
    case logical_or: {
      const Value left = operand(0);
      return left.truthy() == (expression.kind == logical_or) ? left : operand(1);
    }
    case comparison: return evaluate_comparison(expression, scope);
    case conditional: return operand(operand(0).truthy() ? 1 : 2);
  }
  return {};
}

List Evaluator::evaluate_operands(const Expression& expression, const Scope& scope) {
  List values;
  values.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) values.push_back(evaluate(operand, scope));
  return values;
}

Arguments Evaluator::evaluate_arguments(const Expression& call, const Scope& scope, Arguments arguments) {
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    Value value = evaluate(argument, scope);
    if (argument.kind == ExpressionKind::keyword) {
      arguments.keywords.set(argument.value, std::move(value));
    } else if (argument.kind == ExpressionKind::spread) {
      add_spread(arguments, argument.value.as_string(), value);
    } else {
      arguments.positional.push_back(std::move(value));
    }
  }
  return arguments;
}

Value Evaluator::evaluate_call(const Expression& call, const Scope& scope, Arguments arguments) {
  const Value callee = evaluate(call.operands[0], scope);
  arguments = evaluate_arguments(call, scope, std::move(arguments));
  if (callee.is(Kind::method)) {
    return call_method(callee.as_list()[0], callee.as_list()[1].as_string(), arguments);
  }
  return callee.as_object().call(arguments);
}

Value Evaluator::evaluate_builtin(const Expression& expression, const Scope& scope) {
  const Value subject = evaluate(expression.operands[0], scope);
  const Arguments arguments = evaluate_arguments(expression, scope);
  const std::string_view name = expression.value.as_string();
  return expression.kind == ExpressionKind::filter ? apply_filter(name, subject, arguments)
                                                   : Value::boolean(apply_test(name, subject, arguments));
}

Value Evaluator::evaluate_comparison(const Expression& chain, const Scope& scope) {
  Value left = evaluate(chain.operands[0], scope);
  for (const Expression& link : std::span(chain.operands).subspan(1)) {
    Value right = evaluate(link.operands[0], scope);
    if (!link.apply(left, right).truthy()) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

Value Evaluator::evaluate_dict(const Expression& expression, const Scope& scope) {
  const List parts = evaluate_operands(expression, scope);
  Dict entries;
  for (size_t i = 0; i < parts.size(); i += 2) entries.set(parts[i], parts[i + 1]);
  return Value::dict(std::move(entries));
}

}  // namespace moraine::jinja
