#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "decode/chat/builtins.h"
#include "decode/chat/printing.h"
#include "decode/chat/text.h"
#include "decode/checkpoint/json.h"

namespace reprise::decode::jinja {
namespace {

// A filter's "attribute" argument: a key or a dotted path, or None for the item itself.
Value FollowPath(Value item, const Value& path, const Value& fallback = Value::None()) {
  const auto step = [&](const Value& key) {
    item = GetItem(item, key);
    if (item.Is(Kind::kUndefined) && !fallback.Is(Kind::kNone)) item = fallback;
  };
  if (!path.IsString()) {
    if (!path.Is(Kind::kNone)) step(path);
    return item;
  }
  for (const absl::string_view part : Split(path.text(), ".", -1)) {
    int64_t index = 0;
    const bool digits =
        part.find_first_not_of("0123456789") == kNoPosition && absl::SimpleAtoi(part, &index);
    step(digits ? Value::Integer(index) : Value::String(part));
  }
  return item;
}

// The arguments from position `first` on, for the filter or test that an earlier one names.
Arguments ArgumentsFrom(const Arguments& arguments, size_t first) {
  Budget::Spend(arguments.positional.size() + arguments.named.size());
  return {{arguments.positional.begin() + first, arguments.positional.end()}, arguments.named};
}

// Each item's key for sorting, with the item.
using KeyedItems = std::vector<std::pair<Value, Value>>;
KeyedItems WithKeys(const Value& value, const Value& path, const Value& case_sensitive) {
  if (path.IsString() && Find(path.text(), ",") != kNoPosition) Refuse("a list of attributes");
  KeyedItems keyed;
  for (const Value& item : value.Iterate()) {
    Value key = FollowPath(item, path);
    if (key.IsString() && !case_sensitive.IsTrue()) {
      key = Value::String(ChangeCase(key.text(), Case::kLower));
    }
    keyed.emplace_back(std::move(key), item);
  }
  return keyed;
}

Value Sorted(KeyedItems keyed, const Value& reverse) {
  std::stable_sort(keyed.begin(), keyed.end(), [&](const auto& a, const auto& b) {
    if (Equal(a.first, b.first)) return false;
    return reverse.IsTrue() ? Less(b.first, a.first) : Less(a.first, b.first);
  });
  Values items;
  items.reserve(keyed.size());
  for (auto& entry : keyed) items.push_back(std::move(entry.second));
  return Value::Sequence(Kind::kList, std::move(items));
}

Value Unique(const KeyedItems& keyed) {
  Values seen;
  Values items;
  for (const auto& entry : keyed) {
    const auto same = [&](const Value& key) { return Equal(key, entry.first); };
    if (std::any_of(seen.begin(), seen.end(), same)) continue;
    seen.push_back(entry.first);
    items.push_back(entry.second);
  }
  return Value::Sequence(Kind::kGenerator, std::move(items));
}

Value SelectOrReject(absl::string_view name, const Value& value, const Arguments& arguments) {
  const Values& given = arguments.positional;
  const size_t test = absl::EndsWith(name, "attr") ? 1 : 0;
  if (given.size() < test) Fail(Quoted(name), " needs an attribute");
  Values kept;
  for (const Value& item : value.IsTrue() ? value.Iterate() : Values()) {
    const Value subject = test == 1 ? FollowPath(item, given[0]) : item;
    const bool passes = given.size() == test ? subject.IsTrue()
                                             : ApplyTest(given[test].string(), subject,
                                                         ArgumentsFrom(arguments, test + 1));
    if (passes == absl::StartsWith(name, "select")) kept.push_back(item);
  }
  return Value::Sequence(Kind::kGenerator, std::move(kept));
}

Value MapItems(const Value& value, const Arguments& arguments) {
  Values items = value.IsTrue() ? value.Iterate() : Values();
  for (Value& item : items) {
    if (arguments.positional.empty()) {
      const Values given = arguments.Bind("map", {"attribute", "default"}, 1);
      item = FollowPath(item, given[0], given[1]);
    } else {
      // A string's items are strings again, so this recursion would have no bound of its own.
      if (arguments.positional[0].string() == "map") Refuse("\"map\" of \"map\"");
      item = ApplyFilter(arguments.positional[0].string(), item, ArgumentsFrom(arguments, 1));
    }
  }
  return Value::Sequence(Kind::kGenerator, std::move(items));
}

// A width in spaces, or the string itself.
std::string Indentation(const Value& width) {
  if (width.Is(Kind::kMarkup)) Refuse("indenting by a safe string");
  return ToText(width.IsString() ? width : Calculate("*", Value::String(" "), width));
}

Value IndentLines(const Value& value, const Arguments& arguments) {
  const Values given = arguments.Bind("indent", {"width", "first", "blank"});
  const std::string indent = given[0].Is(Kind::kNone) ? "    " : Indentation(given[0]);
  const std::string text = absl::StrCat(value.string(), "\n");
  TextBuilder result;
  bool first = true;
  for (const absl::string_view line : SplitLines(text)) {
    if (!first) result += "\n";
    if (first ? given[1].IsTrue() : given[2].IsTrue() || !line.empty()) result += indent;
    result += line;
    first = false;
  }
  return Value::Text(value.kind(), result.Take());
}

// Unlike the method, the filter starts words only after whitespace, hyphens and opening brackets.
std::string TitleWords(absl::string_view text) {
  TextBuilder result;
  while (!text.empty()) {
    const absl::string_view word = text;
    const size_t initial = OffsetOfCodePoint(word, 1);
    for (int32_t c = 0;
         !text.empty() && !IsSpace(c) && !(c < 0x80 && absl::StrContains("-({[<", c));) {
      c = TakeCodePoint(&text);
    }
    result += ChangeCase(word.substr(0, initial), Case::kUpper);
    result += ChangeCase(word.substr(initial, word.size() - text.size() - initial), Case::kLower);
  }
  return result.Take();
}

// transformers' own filter, which is json.dumps().
Value DumpJson(const Value& value, const Arguments& arguments) {
  const Values given =
      arguments.Bind("tojson", {"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style;
  style.ensure_ascii = given[0].IsTrue();
  style.sort_keys = given[3].IsTrue();
  if (!given[1].Is(Kind::kNone)) {
    style.indent = Indentation(given[1]);
    style.comma = ",";
  }
  if (!given[2].Is(Kind::kNone)) {
    const Values separators = given[2].Iterate();
    if (separators.size() != 2) Fail("\"tojson\" needs two separators");
    style.comma = ToText(separators[0]);
    style.colon = ToText(separators[1]);
  }
  return Value::String(ToJson(value, style));
}

// The filters "int" and "float".
Value ToNumber(bool whole, const Value& value, const Arguments& arguments) {
  arguments.Bind(whole ? "int" : "float", {"default"});
  if (value.Is(Kind::kUndefined)) value.FailExpecting("a number or a string");
  if (whole && value.IsInteger()) return Value::Integer(value.integer());
  double number = value.IsNumber() ? value.number() : 0;
  if (!value.IsNumber()) {
    const absl::string_view text = Strip(value.IsString() ? value.text() : "");
    Budget::Spend(text.size());
    if (int64_t exact = 0; whole && absl::SimpleAtoi(text, &exact)) return Value::Integer(exact);
    if (text.find_first_of("xX") != kNoPosition || !absl::SimpleAtod(text, &number)) {
      // Python also reads underscores, and the digits of other scripts.
      if (text.find('_') != kNoPosition || CountCodePoints(text) != text.size()) {
        Refuse("reading ", Quoted(text), " as a number");
      }
      if (const Value* fallback = arguments.Find(0, "default")) return *fallback;
      number = 0;
    }
  }
  if (!std::isfinite(number)) Refuse("a number that is not finite");
  if (!whole) return Value::Float(number);
  if (std::abs(number) >= 0x1p63) Refuse("an integer beyond 64 bits");
  return Value::Integer(static_cast<int64_t>(number));
}

Value AsString(const Value& value) {
  return value.IsString() ? value : Value::String(ToText(value));
}

std::optional<Value> ApplyTextFilter(absl::string_view name, const Value& value,
                                     const Arguments& arguments) {
  if (IsOneOf(name, {"trim", "lower", "upper", "capitalize"})) {
    const Value text = AsString(value);
    const Value result =
        CallMethod(Value::String(text.text()), name == "trim" ? "strip" : name, arguments);
    return text.Is(Kind::kMarkup) ? Value::Text(Kind::kMarkup, result.text()) : result;
  }
  if (name == "replace") {
    const Values given = arguments.Bind(name, {"old", "new", "count"}, 2);
    return CallMethod(Value::String(ToText(value)), name,
                      {{AsString(given[0]), AsString(given[1]), given[2]}, {}});
  }
  if (name == "indent") return IndentLines(value, arguments);
  if (name == "tojson") return DumpJson(value, arguments);
  if (!IsOneOf(name, {"string", "title", "safe", "escape", "e"})) return std::nullopt;
  arguments.Bind(name, {});
  if (name == "string") return AsString(value);
  if (name == "title") return Value::String(TitleWords(ToText(value)));
  const bool escape = name != "safe" && !value.Is(Kind::kMarkup);
  return Value::Text(Kind::kMarkup, escape ? EscapeHtml(ToText(value)) : ToText(value));
}

std::optional<Value> ApplySortingFilter(absl::string_view name, const Value& value,
                                        const Arguments& arguments) {
  if (name == "sort") {
    const Values given = arguments.Bind(name, {"reverse", "case_sensitive", "attribute"});
    return Sorted(WithKeys(value, given[2], given[1]), given[0]);
  }
  if (name == "dictsort") {
    const Values given = arguments.Bind(name, {"case_sensitive", "by", "reverse"});
    const absl::string_view by = given[1].Is(Kind::kNone) ? "key" : given[1].string();
    if (by != "key" && by != "value") Fail("\"dictsort\" sorts by \"key\" or by \"value\"");
    if (!value.Is(Kind::kDict)) value.FailExpecting("a mapping");
    const Value path = Value::Integer(by == "key" ? 0 : 1);
    return Sorted(WithKeys(CallMethod(value, "items", {}), path, given[0]), given[2]);
  }
  if (!IsOneOf(name, {"unique", "min", "max"})) return std::nullopt;
  const Values given = arguments.Bind(name, {"case_sensitive", "attribute"});
  KeyedItems keyed = WithKeys(value, given[1], given[0]);
  if (name == "unique") return Unique(keyed);
  return GetItem(Sorted(std::move(keyed), Value::Bool(name == "max")), Value::Integer(0));
}

std::optional<Value> ApplySequenceFilter(absl::string_view name, const Value& value,
                                         const Arguments& arguments) {
  if (IsOneOf(name, {"select", "reject", "selectattr", "rejectattr"})) {
    return SelectOrReject(name, value, arguments);
  }
  if (name == "map") return MapItems(value, arguments);
  if (name == "join") {
    const Values given = arguments.Bind(name, {"d", "attribute"});
    Values parts = value.Iterate();
    for (Value& part : parts) part = AsString(FollowPath(part, given[1]));
    return CallMethod(Value::String(arguments.Find(0, "d") ? ToText(given[0]) : ""), name,
                      {{Value::Sequence(Kind::kList, std::move(parts))}, {}});
  }
  if (!IsOneOf(name, {"length", "count", "list", "first", "last", "reverse", "items"})) {
    return std::nullopt;
  }
  arguments.Bind(name, {});
  if (name == "length" || name == "count") return Value::Integer(value.Length());
  if (name == "list") return Value::Sequence(Kind::kList, value.Iterate());
  if (name == "items") {
    if (!value.Is(Kind::kDict) && !value.Is(Kind::kUndefined)) value.FailExpecting("a mapping");
    return Value::Sequence(Kind::kGenerator,
                           value.IsTrue() ? CallMethod(value, name, {}).Iterate() : Values());
  }
  if (name == "reverse" && value.IsString()) {
    return GetSlice(value, Value::None(), Value::None(), Value::Integer(-1));
  }
  const bool generator = value.Is(Kind::kGenerator);
  if (name == "last" && generator) value.FailExpecting("a list");
  Values items = value.Iterate(name == "first" ? 1 : SIZE_MAX);
  if (name != "reverse") return items.empty() ? Value() : items.back();
  std::reverse(items.begin(), items.end());
  return Value::Sequence(generator ? Kind::kList : Kind::kGenerator, std::move(items));
}

// The operator that a test of two values stands for, or nothing.
absl::string_view OperatorOfTest(absl::string_view name) {
  if (IsOneOf(name, {"==", "!=", "<", "<=", ">", ">=", "in"})) return name;
  static constexpr std::pair<const char*, const char*> kAliases[] = {
      {"eq", "=="}, {"equalto", "=="}, {"ne", "!="},         {"lt", "<"}, {"lessthan", "<"},
      {"le", "<="}, {"gt", ">"},       {"greaterthan", ">"}, {"ge", ">="}};
  for (const auto& [alias, op] : kAliases) {
    if (name == alias) return op;
  }
  return "";
}

bool LeavesRemainder(const Value& value, const Value& divisor) {
  return Calculate("%", value, divisor).IsTrue();
}

bool ApplyPlainTest(absl::string_view name, const Value& value) {
  if (name == "defined") return !value.Is(Kind::kUndefined);
  if (name == "undefined") return value.Is(Kind::kUndefined);
  if (name == "none") return value.Is(Kind::kNone);
  if (name == "boolean") return value.Is(Kind::kBool);
  if (name == "true") return value.Is(Kind::kBool) && value.IsTrue();
  if (name == "false") return value.Is(Kind::kBool) && !value.IsTrue();
  if (name == "number") return value.IsNumber();
  const bool wide_integer = value.Is(Kind::kFloat) && !value.text().empty();
  if (name == "integer") return value.Is(Kind::kInteger) || wide_integer;
  if (name == "float") return value.Is(Kind::kFloat) && !wide_integer;
  if (name == "string") return value.IsString();
  if (name == "mapping") return value.Is(Kind::kDict);
  if (name == "iterable") return value.IsIterable();
  if (name == "sequence") {
    if (value.Is(Kind::kView)) Refuse("the test \"sequence\" of ", value.Describe());
    return value.IsIterable() && !value.Is(Kind::kGenerator);
  }
  if (name == "odd") return LeavesRemainder(value, Value::Integer(2));
  if (name == "even") return !LeavesRemainder(value, Value::Integer(2));
  Refuse("the test ", Quoted(name));
}

}  // namespace

Value ApplyFilter(absl::string_view name, const Value& value, const Arguments& arguments) {
  Budget::Spend(1);
  for (const auto apply : {ApplyTextFilter, ApplySequenceFilter, ApplySortingFilter}) {
    if (std::optional<Value> result = apply(name, value, arguments)) return *std::move(result);
  }
  if (name == "default" || name == "d") {
    const Values given = arguments.Bind(name, {"default_value", "boolean"});
    if (given[1].IsTrue() ? value.IsTrue() : !value.Is(Kind::kUndefined)) return value;
    return arguments.Find(0, "default_value") ? given[0] : Value::String("");
  }
  if (name == "int" || name == "float") return ToNumber(name == "int", value, arguments);
  Refuse("the filter ", Quoted(name));
}

bool ApplyTest(absl::string_view name, const Value& value, const Arguments& arguments) {
  Budget::Spend(1);
  if (const absl::string_view op = OperatorOfTest(name); !op.empty()) {
    return Compare(op, value, arguments.Bind(name, {"other"}, 1)[0]);
  }
  if (name == "divisibleby") return !LeavesRemainder(value, arguments.Bind(name, {"num"}, 1)[0]);
  if (name == "sameas") {
    const Value other = arguments.Bind(name, {"other"}, 1)[0];
    if (!other.Is(Kind::kBool) && !other.Is(Kind::kNone)) Refuse("\"sameas\" ", other.Describe());
    return value.kind() == other.kind() && Equal(value, other);
  }
  const bool result = ApplyPlainTest(name, value);
  arguments.Bind(name, {});
  return result;
}

}  // namespace reprise::decode::jinja
