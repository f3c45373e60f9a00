#include "decode/chat/renderer.h"

#include <cmath>
#include <functional>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "decode/chat/builtins.h"
#include "decode/chat/printing.h"
#include "decode/checkpoint/json.h"

namespace reprise::decode::jinja {
namespace {

// Named values: the variables of a block, or the attributes of a namespace().
class Scope final : public Object {
 public:
  explicit Scope(const Scope* outer = nullptr) : outer_(outer) {}

  const Value* Find(absl::string_view name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
      Budget::SpendOnBytes(name.size());
      const auto found = scope->values_.find(name);
      if (found != scope->values_.end()) return &found->second;
    }
    return nullptr;
  }

  void Set(absl::string_view name, Value value) {
    Budget::SpendOnBytes(name.size());
    if (values_.insert_or_assign(std::string{name}, std::move(value)).second) {
      lease_.Add(kEntryBytes + name.size());
    }
  }

  // The object ends with this scope.
  Value Own(std::shared_ptr<Object> object) {
    lease_.Add(kEntryBytes);
    return Value::Of(objects_.emplace_back(std::move(object)));
  }

  Value Attribute(absl::string_view name) override {
    const Value* found = Find(name);
    return found == nullptr ? Value::Undefined(name) : *found;
  }

 private:
  static constexpr size_t kEntryBytes = 160;

  const Scope* outer_;
  std::map<std::string, Value, std::less<>> values_;
  std::vector<std::shared_ptr<Object>> objects_;
  Lease lease_;
};

// The variable `loop`. Its condition is tested as late as possible, as Jinja does, since the body
// can change the outcome.
class Loop final : public Object {
 public:
  Loop(Values items, std::function<bool(const Value&)> keeps)
      : items_(std::move(items)), keeps_(std::move(keeps)) {
    lease_.Add(items_.capacity() * sizeof(Value));
  }

  bool MoveTo(size_t index) { return Has(index_ = index); }
  Value item() const { return items_[index_]; }

  Value Attribute(absl::string_view name) override {
    const auto index = static_cast<int64_t>(index_);
    if (name == "index0" || name == "index") return Value::Integer(index + (name == "index"));
    if (name == "first") return Value::Bool(index == 0);
    if (name == "last") return Value::Bool(!Has(index + 1));
    if (name == "previtem") return index > 0 ? items_[index - 1] : Value::Undefined(name);
    if (name == "nextitem") return Has(index + 1) ? items_[index + 1] : Value::Undefined(name);
    if (IsOneOf(name, {"cycle", "changed", "depth", "depth0"})) Refuse("\"loop.", name, "\"");
    if (!IsOneOf(name, {"length", "revindex", "revindex0"})) return Value::Undefined(name);
    Has(items_.size());
    const auto length = static_cast<int64_t>(kept_);
    return Value::Integer(name == "length" ? length : length - index - (name == "revindex0"));
  }

 private:
  bool Has(size_t index) {
    while (kept_ <= index && tested_ < items_.size()) {
      Value item = items_[tested_++];
      if (keeps_(item)) items_[kept_++] = std::move(item);
    }
    return index < kept_;
  }

  Values items_;  // Those that are kept move to the front.
  std::function<bool(const Value&)> keeps_;
  size_t index_ = 0;
  size_t kept_ = 0;
  size_t tested_ = 0;
  Lease lease_;
};

class Macro final : public Object {
 public:
  explicit Macro(std::function<Value(const Arguments&)> call) : call_(std::move(call)) {}
  Value Call(const Arguments& arguments) override { return call_(arguments); }

 private:
  std::function<Value(const Arguments&)> call_;
};

class Renderer {
 public:
  explicit Renderer(std::time_t now) : now_(now) {}

  std::string Render(const Node& body, const Value& variables) {
    for (size_t i = 0; i < variables.items().size(); i += 2) {
      globals_.Set(variables.items()[i].string(), variables.items()[i + 1]);
    }
    return Capture(body, globals_);
  }

 private:
  enum class Flow { kNext, kBreak, kContinue };

  // Does the work of one node, counted and under its line.
  template <class Work>
  auto Visit(const Node& node, const Work& work) {
    const Nesting nesting(&depth_, kMaxRunDepth, Code::kInvalidArgument);
    const int outer_line = Budget::SetLine(node.line);
    Budget::SpendOnBytes(node.text.size());
    auto result = work();
    Budget::SetLine(outer_line);
    return result;
  }

  Flow Run(const Node& node, Scope& scope, TextBuilder& out) {
    return Visit(node, [&] { return RunStatement(node, scope, out); });
  }

  Value Evaluate(const Node& node, const Scope& scope) {
    return Visit(node, [&] { return EvaluateExpression(node, scope); });
  }

  std::string Capture(const Node& body, const Scope& outer) {
    Scope scope(&outer);
    TextBuilder out;
    Run(body, scope, out);
    return out.Take();
  }

  Flow RunStatement(const Node& node, Scope& scope, TextBuilder& out) {
    const std::vector<Node>& parts = node.children;
    switch (node.syntax) {
      case Syntax::kBody:
        for (const Node& statement : parts) {
          if (const Flow flow = Run(statement, scope, out); flow != Flow::kNext) return flow;
        }
        break;
      case Syntax::kIf:
        for (size_t i = 0; i < parts.size(); i += 2) {
          if (Evaluate(parts[i], scope).IsTrue()) return Run(parts[i + 1], scope, out);
        }
        break;
      case Syntax::kFor:
        return RunLoop(node, scope, out);
      case Syntax::kBreak:
        return Flow::kBreak;
      case Syntax::kContinue:
        return Flow::kContinue;
      case Syntax::kSet:
        Assign(parts[0], Evaluate(parts[1], scope), scope);
        break;
      case Syntax::kMacro:
        scope.Set(node.text, scope.Own(std::make_shared<Macro>([&](const Arguments& arguments) {
          return CallMacro(node, scope, arguments);
        })));
        break;
      case Syntax::kPrint:
        out += ToText(Evaluate(parts[0], scope));
        break;
      default:
        out += node.text;
    }
    return Flow::kNext;
  }

  Flow RunLoop(const Node& node, const Scope& outer, TextBuilder& out) {
    const Node& target = node.children[0];
    const Node& condition = node.children[2];
    const auto keeps = [&](const Value& item) {
      if (condition.syntax == Syntax::kOmitted) return true;
      Scope scope(&outer);
      Assign(target, item, scope);
      return Evaluate(condition, scope).IsTrue();
    };
    const auto loop = std::make_shared<Loop>(Evaluate(node.children[1], outer).Iterate(), keeps);
    const Value loop_value = Value::Of(loop);
    bool finished_a_pass = false;  // To Jinja's `else`, a pass that is cut short does not count.
    for (size_t i = 0; loop->MoveTo(i); ++i) {
      Scope scope(&outer);
      scope.Set("loop", loop_value);
      Assign(target, loop->item(), scope);
      const Flow flow = Run(node.children[3], scope, out);
      if (flow == Flow::kBreak) break;
      finished_a_pass |= flow == Flow::kNext;
    }
    Scope scope(&outer);
    return finished_a_pass ? Flow::kNext : Run(node.children[4], scope, out);
  }

  static void SetAttribute(Scope& owner, absl::string_view name, const Value& value) {
    if (absl::StartsWith(name, "_")) Fail("a namespace cannot hold ", Quoted(name));
    owner.Set(name, value);
  }

  void Assign(const Node& target, const Value& value, Scope& scope) {
    if (target.syntax == Syntax::kName) return scope.Set(target.text, value);
    if (target.syntax == Syntax::kAttribute) {
      auto* owner = dynamic_cast<Scope*>(&Evaluate(target.children[0], scope).object());
      if (owner == nullptr) Fail("only a namespace's attributes can be set");
      return SetAttribute(*owner, target.text, value);
    }
    const Values items = value.Iterate(target.children.size() + 1);
    if (items.size() != target.children.size()) {
      Fail("cannot unpack ", value.Describe(), " into ", target.children.size(), " names");
    }
    for (size_t i = 0; i < items.size(); ++i) Assign(target.children[i], items[i], scope);
  }

  Value CallMacro(const Node& macro, const Scope& outer, const Arguments& arguments) {
    const size_t count = macro.children.size() - 1;
    Scope scope(&outer);
    const Value* caller = arguments.Find(SIZE_MAX, "caller");
    scope.Set("caller", caller == nullptr ? Value::Undefined("caller") : *caller);
    size_t used = caller != nullptr;
    for (size_t i = 0; i < count; ++i) {
      const std::string& name = macro.children[i].text;
      const Value* given = arguments.Find(i, name);
      scope.Set(name, given == nullptr ? Value::Undefined(name) : *given);
      used += given != nullptr;
    }
    if (used != arguments.positional.size() + arguments.named.size()) {
      Fail("the macro ", Quoted(macro.text), " does not take these arguments");
    }
    for (size_t i = 0; i < count; ++i) {
      const Node& parameter = macro.children[i];
      if (parameter.children[0].syntax != Syntax::kOmitted && !arguments.Find(i, parameter.text)) {
        scope.Set(parameter.text, Evaluate(parameter.children[0], scope));
      }
    }
    return Value::String(Capture(macro.children.back(), scope));
  }

  // A call, filter or test.
  Value Apply(const Node& node, const Scope& scope) {
    const Value subject = Evaluate(node.children[0], scope);
    Arguments arguments;
    Lease lease;
    for (auto part = node.children.begin() + 1; part != node.children.end(); ++part) {
      if (part->syntax == Syntax::kNamed) {
        arguments.named.emplace_back(part->text, Evaluate(part->children[0], scope));
      } else if (part->syntax == Syntax::kUnpacked) {
        const Values items = Evaluate(part->children[0], scope).Iterate();
        lease.Add(items.size() * sizeof(Value));
        arguments.positional.insert(arguments.positional.end(), items.begin(), items.end());
      } else {
        arguments.positional.push_back(Evaluate(*part, scope));
      }
    }
    if (node.syntax == Syntax::kFilter) return ApplyFilter(node.text, subject, arguments);
    if (node.syntax == Syntax::kTest) return Value::Bool(ApplyTest(node.text, subject, arguments));
    if (subject.Is(Kind::kObject)) return subject.object().Call(arguments);
    if (!subject.Is(Kind::kFunction)) Fail("cannot call ", subject.Describe());
    if (!subject.items().empty()) return CallMethod(subject.items()[0], subject.text(), arguments);
    if (subject.text() == "namespace") return MakeNamespace(arguments);
    return CallFunction(subject.text(), arguments, now_);
  }

  Value MakeNamespace(const Arguments& arguments) {
    const Value dict = CallFunction("dict", arguments, now_);
    const auto attributes = std::make_shared<Scope>();
    for (size_t i = 0; i < dict.items().size(); i += 2) {
      SetAttribute(*attributes, dict.items()[i].string(), dict.items()[i + 1]);
    }
    return globals_.Own(attributes);
  }

  static Value LookUp(absl::string_view name, const Scope& scope) {
    if (const Value* found = scope.Find(name)) return *found;
    if (IsOneOf(name, {"varargs", "kwargs", "self"})) Refuse("the variable ", Quoted(name));
    return IsGlobalFunction(name) ? Value::Text(Kind::kFunction, name) : Value::Undefined(name);
  }

  static Value Literal(const Node& node) {
    if (node.syntax == Syntax::kUndefined) return Value::Undefined(node.text);
    if (node.syntax == Syntax::kString) return Value::String(node.text);
    if (node.syntax == Syntax::kBool) return Value::Bool(node.text == "true");
    if (int64_t integer = 0; node.syntax == Syntax::kInteger) {
      if (!absl::SimpleAtoi(node.text, &integer)) Refuse("an integer beyond 64 bits");
      return Value::Integer(integer);
    }
    if (double number = 0; node.syntax == Syntax::kFloat) {
      if (!absl::SimpleAtod(node.text, &number) || !std::isfinite(number)) {
        Refuse("a number that is not finite");
      }
      return Value::Float(number);
    }
    return Value::None();
  }

  // An expression that needs the values of all its parts.
  Value Combine(const Node& node, const Scope& scope) {
    Values parts;
    parts.reserve(node.children.size());
    for (const Node& child : node.children) parts.push_back(Evaluate(child, scope));
    return Combine(node, std::move(parts));
  }

  // Not inlined, to keep the frames of the recursion small.
  __attribute__((noinline)) static Value Combine(const Node& node, Values parts) {
    switch (node.syntax) {
      case Syntax::kList:
        return Value::Sequence(Kind::kList, std::move(parts));
      case Syntax::kTuple:
        return Value::Sequence(Kind::kTuple, std::move(parts));
      case Syntax::kDict:
        return Value::Dict(parts);
      case Syntax::kAttribute:
        return GetAttribute(parts[0], node.text);
      case Syntax::kItem:
        return GetItem(parts[0], parts[1]);
      case Syntax::kSlice:
        return GetSlice(parts[0], parts[1], parts[2], parts[3]);
      case Syntax::kNot:
        return Value::Bool(!parts[0].IsTrue());
      case Syntax::kSign:
        if (!parts[0].IsNumber()) parts[0].FailExpecting("a number");
        return Calculate("*", Value::Integer(node.text == "-" ? -1 : 1), parts[0]);
      case Syntax::kArithmetic:
        return Calculate(node.text, parts[0], parts[1]);
      default:
        return Literal(node);
    }
  }

  Value EvaluateExpression(const Node& node, const Scope& scope) {
    const std::vector<Node>& parts = node.children;
    switch (node.syntax) {
      case Syntax::kName:
        return LookUp(node.text, scope);
      case Syntax::kCall:
      case Syntax::kFilter:
      case Syntax::kTest:
        return Apply(node, scope);
      case Syntax::kCapture:
        return Value::String(Capture(parts[0], scope));
      case Syntax::kConditional:
        if (Evaluate(parts[1], scope).IsTrue()) return Evaluate(parts[0], scope);
        return parts[2].syntax == Syntax::kOmitted ? Value() : Evaluate(parts[2], scope);
      case Syntax::kLogic: {
        Value left = Evaluate(parts[0], scope);
        return left.IsTrue() == (node.text == "or") ? left : Evaluate(parts[1], scope);
      }
      case Syntax::kComparison: {
        Value left = Evaluate(parts[0], scope);
        for (size_t i = 1; i < parts.size(); ++i) {
          Value right = Evaluate(parts[i].children[0], scope);
          if (!Compare(parts[i].text, left, right)) return Value::Bool(false);
          left = std::move(right);
        }
        return Value::Bool(true);
      }
      default:
        return Combine(node, scope);
    }
  }

  std::time_t now_;
  Scope globals_;
  int depth_ = 0;
};

}  // namespace

std::string RenderTemplate(const Node& body, const Value& variables, std::time_t now) {
  return Renderer(now).Render(body, variables);
}

}  // namespace reprise::decode::jinja
