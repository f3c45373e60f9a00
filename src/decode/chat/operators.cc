#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string>

#include "decode/chat/builtins.h"
#include "decode/chat/printing.h"
#include "decode/chat/text.h"

namespace reprise::decode::jinja {
namespace {

int64_t CalculateIntegers(absl::string_view op, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflow = false;
  if (op == "+") {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == "-") {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == "*") {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (op == "**") {
    Budget::Spend(b);
    for (int64_t i = 0; i < b && !overflow; ++i) {
      overflow = __builtin_mul_overflow(result, a, &result);
    }
  } else if (b == -1) {  // The one divisor that can overflow.
    return op == "%" ? 0 : CalculateIntegers("-", 0, a);
  } else {
    const bool round_down = a % b != 0 && (a < 0) != (b < 0);
    return op == "%" ? a % b + (round_down ? b : 0) : a / b - (round_down ? 1 : 0);
  }
  if (overflow) Refuse("an integer beyond 64 bits");
  return result;
}

Value CalculateNumbers(absl::string_view op, const Value& a, const Value& b) {
  if (!a.text().empty() || !b.text().empty()) Refuse("an integer beyond 64 bits");
  const double x = a.number();
  const double y = b.number();
  if (y == 0 && IsOneOf(op, {"/", "//", "%"})) Fail("division by zero");
  if (a.IsInteger() && b.IsInteger() && op != "/" && (op != "**" || y >= 0)) {
    return Value::Integer(CalculateIntegers(op, a.integer(), b.integer()));
  }
  if (!IsOneOf(op, {"+", "-", "*", "/"})) Refuse("\"", op, "\" with a float");
  const double result = op == "+" ? x + y : op == "-" ? x - y : op == "*" ? x * y : x / y;
  if (!std::isfinite(result)) Refuse("a number that is not finite");
  return Value::Float(result);
}

Value Repeat(const Value& value, int64_t times) {
  TextBuilder text;
  Values items;
  for (int64_t i = 0; i < times && value.IsTrue(); ++i) {
    text += value.text();
    items.insert(items.end(), value.items().begin(), value.items().end());
    CheckListItems(items.size());
  }
  return Value::Text(value.kind(), text.Take(), std::move(items));
}

bool Contains(const Value& container, const Value& item) {
  if (container.IsString()) return Find(container.text(), item.string()) != kNoPosition;
  if (container.Is(Kind::kDict)) return container.Find(item) != nullptr;
  if (container.Is(Kind::kGenerator)) {
    for (Values next; !(next = container.Iterate(1)).empty();) {
      if (Equal(next[0], item)) return true;
    }
    return false;
  }
  if (!container.IsIterable()) container.FailExpecting("something to look in");
  return std::any_of(container.items().begin(), container.items().end(),
                     [&](const Value& other) { return Equal(other, item); });
}

Value OwnAttribute(const Value& value, absl::string_view name) {
  if (value.Is(Kind::kObject)) return value.object().Attribute(name);
  if (!HasMethod(value, name)) return Value::Undefined(name);
  // The sandbox hides the methods that change a value.
  const bool hidden = IsOneOf(name, {"append", "clear", "extend", "insert", "pop", "popitem",
                                     "remove", "reverse", "setdefault", "sort", "update"});
  return hidden ? Value::Undefined(name) : Value::Text(Kind::kFunction, name, {value});
}

void CheckHasParts(const Value& value) {
  if (value.Is(Kind::kUndefined)) Fail("cannot look inside ", value.Describe());
}

}  // namespace

Value Calculate(absl::string_view op, const Value& a, const Value& b) {
  if (op == "~") return Value::String(ToText(a) + ToText(b));
  if (a.IsNumber() && b.IsNumber()) return CalculateNumbers(op, a, b);
  if (op == "+" && a.IsString() && b.IsString()) {
    if (a.kind() == b.kind()) return Value::Text(a.kind(), absl::StrCat(a.text(), b.text()));
    return Value::Text(Kind::kMarkup, a.Is(Kind::kMarkup)
                                          ? absl::StrCat(a.text(), EscapeHtml(b.text()))
                                          : absl::StrCat(EscapeHtml(a.text()), b.text()));
  }
  if (op == "+" && a.IsListOrTuple() && a.kind() == b.kind()) {
    Values items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return Value::Sequence(a.kind(), std::move(items));
  }
  if (op == "*" && (a.IsInteger() || b.IsInteger())) {
    const Value& repeated = a.IsInteger() ? b : a;
    if (repeated.IsString() || repeated.IsListOrTuple()) {
      return Repeat(repeated, (a.IsInteger() ? a : b).integer());
    }
  }
  if (op == "%" && a.IsString()) Refuse("formatting a string with \"%\"");
  Fail("cannot apply \"", op, "\" to ", a.Describe(), " and ", b.Describe());
}

bool Compare(absl::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return Equal(a, b) == (op == "==");
  if (op == "in" || op == "not in") return Contains(b, a) == (op == "in");
  return (op[0] == '<' ? Less(a, b) : Less(b, a)) || (op.size() == 2 && Equal(a, b));
}

Value GetItem(const Value& value, const Value& key) {
  CheckHasParts(value);
  if (value.Is(Kind::kView)) Refuse("indexing ", value.Describe());
  if (value.Is(Kind::kDict) && !key.Is(Kind::kList) && !key.Is(Kind::kDict)) {
    if (const Value* found = value.Find(key)) return *found;
  } else if (key.IsInteger() && (value.IsString() || value.IsListOrTuple())) {
    const auto length = static_cast<int64_t>(value.Length());
    const int64_t at = key.integer() + (key.integer() < 0 ? length : 0);
    if (at < 0 || at >= length) return Value::Undefined(absl::StrCat("item ", key.integer()));
    if (!value.IsString()) return value.items()[at];
    return GetSlice(value, Value::Integer(at), Value::Integer(at + 1), Value::None());
  }
  return key.IsString() ? OwnAttribute(value, key.text()) : Value();
}

Value GetAttribute(const Value& value, absl::string_view name) {
  CheckHasParts(value);
  if (value.Is(Kind::kDict) && !HasMethod(value, name)) {
    if (const Value* found = value.Find(name)) return *found;
  }
  return OwnAttribute(value, name);
}

Value GetSlice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (value.Is(Kind::kView)) Refuse("slicing ", value.Describe());
  if (!value.IsString() && !value.IsListOrTuple()) value.FailExpecting("a string or a list");
  const auto length = static_cast<int64_t>(value.Length());
  const int64_t stride =
      step.Is(Kind::kNone) ? 1 : std::clamp<int64_t>(step.integer(), -length - 1, length + 1);
  if (stride == 0) Fail("a slice's step cannot be zero");
  const int64_t lowest = stride > 0 ? 0 : -1;
  const int64_t highest = lowest + length;
  const auto bound = [&](const Value& given, bool low_by_default) {
    if (given.Is(Kind::kNone)) return low_by_default ? lowest : highest;
    return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t begin = bound(start, stride > 0);
  const int64_t end = bound(stop, stride < 0);
  if (value.IsString() && stride == 1) {
    const size_t offset = OffsetOfCodePoint(value.text(), begin);
    const absl::string_view rest = value.text().substr(offset);
    const size_t count = std::max<int64_t>(end - begin, 0);
    return Value::Text(value.kind(), rest.substr(0, OffsetOfCodePoint(rest, count)));
  }
  const std::u32string characters = CodePoints(value.text());
  std::string text;
  Values items;
  for (int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) {
    if (value.IsString()) {
      text += EncodeCodePoint(characters[i]);
    } else {
      items.push_back(value.items()[i]);
    }
  }
  return Value::Text(value.kind(), text, std::move(items));
}

}  // namespace reprise::decode::jinja
