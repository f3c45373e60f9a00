#include <algorithm>
#include <cstdint>
#include <ctime>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "decode/chat/builtins.h"
#include "decode/chat/printing.h"
#include "decode/chat/text.h"
#include "decode/checkpoint/json.h"
#include "decode/tokenizer/utf8.h"

namespace reprise::decode::jinja {
namespace {

constexpr size_t kMaxRangeItems = 100'000;  // As in Jinja's sandbox.

Characters OptionalString(const Value& value) {
  return value.Is(Kind::kNone) ? Characters() : value.string();
}

int64_t CountOrAll(const Value& count) { return count.Is(Kind::kNone) ? -1 : count.integer(); }

Value ListOfStrings(const std::vector<absl::string_view>& strings) {
  Values items;
  items.reserve(strings.size());
  for (const absl::string_view text : strings) items.push_back(Value::String(text));
  return Value::Sequence(Kind::kList, std::move(items));
}

Value CallStringMethod(absl::string_view text, absl::string_view name, const Arguments& arguments) {
  if (IsOneOf(name, {"strip", "lstrip", "rstrip"})) {
    const Values given = arguments.Bind(name, {"chars"});
    const auto strip = name == "strip" ? Strip : name == "lstrip" ? StripLeft : StripRight;
    return Value::String(strip(text, OptionalString(given[0])));
  }
  if (IsOneOf(name, {"startswith", "endswith"})) {
    const Value given = arguments.Bind(name, {"prefix"}, 1)[0];
    for (const Value& part : given.Is(Kind::kTuple) ? given.Iterate() : Values{given}) {
      Budget::SpendOnBytes(part.string().size());
      const auto matches = name == "startswith" ? absl::StartsWith : absl::EndsWith;
      if (matches(text, part.string())) return Value::Bool(true);
    }
    return Value::Bool(false);
  }
  if (name == "split") {
    const Values given = arguments.Bind(name, {"sep", "maxsplit"});
    return ListOfStrings(Split(text, OptionalString(given[0]), CountOrAll(given[1])));
  }
  if (name == "splitlines") {
    arguments.Bind(name, {});
    return ListOfStrings(SplitLines(text));
  }
  if (name == "replace") {
    const Values given = arguments.Bind(name, {"old", "new", "count"}, 2);
    return Value::String(Replace(text, given[0].string(), given[1].string(), CountOrAll(given[2])));
  }
  if (name == "find" || name == "rfind") {
    const Value part = arguments.Bind(name, {"sub"}, 1)[0];
    const size_t at = name == "find" ? Find(text, part.string()) : FindLast(text, part.string());
    if (at == kNoPosition) return Value::Integer(-1);
    return Value::Integer(CountCodePoints(text.substr(0, at)));
  }
  if (name == "count") {
    const Value part = arguments.Bind(name, {"sub"}, 1)[0];
    if (part.string().empty()) return Value::Integer(CountCodePoints(text) + 1);
    return Value::Integer(Split(text, part.string(), -1).size() - 1);
  }
  if (name == "join") {
    TextBuilder joined;
    const Values parts = arguments.Bind(name, {"iterable"}, 1)[0].Iterate();
    for (size_t i = 0; i < parts.size(); ++i) (joined += i > 0 ? text : "") += parts[i].string();
    return Value::String(joined.Take());
  }
  if (IsOneOf(name, {"lower", "upper", "title", "capitalize"})) {
    arguments.Bind(name, {});
    return Value::String(ChangeCase(text, name == "lower"   ? Case::kLower
                                          : name == "upper" ? Case::kUpper
                                          : name == "title" ? Case::kTitle
                                                            : Case::kCapitalized));
  }
  Refuse("the string method ", Quoted(name));
}

Value CallDictMethod(const Value& dict, absl::string_view name, const Arguments& arguments) {
  if (name == "get") {
    const Values given = arguments.Bind(name, {"key", "default"}, 1);
    const Value* found = dict.Find(given[0]);
    return found == nullptr ? given[1] : *found;
  }
  if (!IsOneOf(name, {"keys", "values", "items"})) Refuse("the mapping method ", Quoted(name));
  arguments.Bind(name, {});
  Values view;
  for (size_t i = 0; i < dict.items().size(); i += 2) {
    const Value& key = dict.items()[i];
    const Value& value = dict.items()[i + 1];
    view.push_back(name == "keys"     ? key
                   : name == "values" ? value
                                      : Value::Sequence(Kind::kTuple, {key, value}));
  }
  return Value::Sequence(Kind::kView, std::move(view));
}

Value MakeRange(const Arguments& arguments) {
  const Values given = arguments.Bind("range", {"start", "stop", "step"}, 1);
  const bool from_zero = given[1].Is(Kind::kNone);
  const int64_t stop = given[from_zero ? 0 : 1].integer();
  const int64_t step = given[2].Is(Kind::kNone) ? 1 : given[2].integer();
  if (step == 0) Fail("a range's step cannot be zero");
  Values items;
  for (int64_t i = from_zero ? 0 : given[0].integer(); step > 0 ? i < stop : i > stop;) {
    if (items.size() == kMaxRangeItems) {
      Fail("a range passes the limit of ", kMaxRangeItems, " items");
    }
    items.push_back(Value::Integer(i));
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return Value::Sequence(Kind::kView, std::move(items));
}

Value MakeDict(const Arguments& arguments) {
  Values items;
  if (!arguments.positional.empty()) {
    if (arguments.positional.size() > 1 || !arguments.positional[0].Is(Kind::kDict)) {
      Refuse("making a mapping of anything but a mapping and named values");
    }
    items = arguments.positional[0].items();
  }
  for (const auto& [name, value] : arguments.named) {
    items.insert(items.end(), {Value::String(name), value});
  }
  return Value::Dict(items);
}

// One directive at a time, so that each has a bounded length and means what it does in Python.
std::string FormatLocalTime(absl::string_view format, std::time_t now) {
  std::tm local;
  if (localtime_r(&now, &local) == nullptr) Fail("the time ", now, " is out of range");
  TextBuilder text;
  for (size_t at; (at = Find(format, "%")) != kNoPosition;) {
    const std::string directive{format.substr(at, format.substr(at, 2) == "%-" ? 3 : 2)};
    if (!absl::StrContains("aAbBdDeFHIjmMpRSTuwyY%", directive.back())) {
      Refuse("the time format ", Quoted(directive));
    }
    char field[128];
    text += format.substr(0, at);
    text += {field, std::strftime(field, sizeof(field), directive.c_str(), &local)};
    format.remove_prefix(at + directive.size());
  }
  // A program may have chosen a locale of another encoding.
  std::string result = (text += format).Take();
  if (ValidUtf8Length(result) != result.size()) Refuse("a date in a locale that is not UTF-8");
  return result;
}

}  // namespace

bool HasMethod(const Value& value, absl::string_view name) {
  if (value.Is(Kind::kDict)) {
    return IsOneOf(name, {"clear", "copy", "fromkeys", "get", "items", "keys", "pop", "popitem",
                          "setdefault", "update", "values"});
  }
  if (value.IsListOrTuple()) {
    return IsOneOf(name, {"count", "index"}) ||
           (value.Is(Kind::kList) && IsOneOf(name, {"append", "clear", "copy", "extend", "insert",
                                                    "pop", "remove", "reverse", "sort"}));
  }
  static constexpr char kStringMethods[] =
      " capitalize casefold center count encode endswith expandtabs find format format_map index"
      " isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable"
      " isspace istitle isupper join ljust lower lstrip maketrans partition removeprefix"
      " removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines"
      " startswith strip swapcase title translate upper zfill ";
  return value.IsString() && Find(name, " ") == kNoPosition &&
         Find(kStringMethods, absl::StrCat(" ", name, " ")) != kNoPosition;
}

Value CallMethod(const Value& self, absl::string_view name, const Arguments& arguments) {
  if (self.Is(Kind::kString)) return CallStringMethod(self.text(), name, arguments);
  if (self.Is(Kind::kDict)) return CallDictMethod(self, name, arguments);
  Refuse("the method ", Quoted(name), " of ",
         self.Is(Kind::kMarkup) ? "a safe string" : self.Describe());
}

bool IsGlobalFunction(absl::string_view name) {
  return IsOneOf(name, {"cycler", "dict", "joiner", "lipsum", "namespace", "raise_exception",
                        "range", "strftime_now"});
}

Value CallFunction(absl::string_view name, const Arguments& arguments, std::time_t now) {
  if (name == "range") return MakeRange(arguments);
  if (name == "dict") return MakeDict(arguments);
  if (name == "strftime_now") {
    return Value::String(FormatLocalTime(arguments.Bind(name, {"format"}, 1)[0].string(), now));
  }
  if (name == "raise_exception") {
    Fail("the conversation is rejected: ", Quoted(ToText(arguments.Bind(name, {"message"}, 1)[0])));
  }
  Refuse("the function ", Quoted(name));
}

}  // namespace reprise::decode::jinja
