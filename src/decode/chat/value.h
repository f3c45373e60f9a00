// What a template computes with: Python's values, immutable and cheap to copy.
#ifndef REPRISE_DECODE_CHAT_VALUE_H_
#define REPRISE_DECODE_CHAT_VALUE_H_

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "decode/chat/budget.h"

namespace reprise::decode::jinja {

class Object;
class Value;
using Values = std::vector<Value>;

enum class Kind {
  kUndefined,  // Its text names what is missing.
  kNone,
  kBool,
  kInteger,
  kFloat,  // An integer too large for 64 bits is one too, with its digits as text.
  kString,
  kMarkup,  // A string marked `safe`: what is added to it gets escaped.
  kList,
  kTuple,
  kView,       // From range(), keys(), values() or items().
  kGenerator,  // From filters such as `map`: always true, without a length, and read only once.
  kDict,       // Its items are keys and values in turn.
  kFunction,   // Its text is the name. A method has its receiver as an item.
  kObject,     // A namespace, loop or macro.
};

class Value {
 public:
  Value() = default;
  static Value Undefined(absl::string_view name) { return Text(Kind::kUndefined, name); }
  static Value None() { return {Kind::kNone, 0}; }
  static Value Bool(bool value) { return {Kind::kBool, value}; }
  static Value Integer(int64_t value) { return {Kind::kInteger, value}; }
  static Value Float(double value, absl::string_view digits = "");
  static Value String(absl::string_view text) { return Text(Kind::kString, text); }
  static Value Text(Kind kind, absl::string_view text, Values items = {});
  static Value Sequence(Kind kind, Values items) { return Text(kind, "", std::move(items)); }
  // A repeated key keeps its first place and its last value.
  static Value Dict(const Values& keys_and_values);
  // Does not own the object, so values cannot form a cycle.
  static Value Of(const std::shared_ptr<Object>& object);

  Kind kind() const { return kind_; }
  bool Is(Kind kind) const { return kind_ == kind; }
  bool IsAbsent() const { return Is(Kind::kUndefined) || Is(Kind::kNone); }
  bool IsInteger() const { return Is(Kind::kBool) || Is(Kind::kInteger); }
  bool IsNumber() const { return IsInteger() || Is(Kind::kFloat); }
  bool IsString() const { return Is(Kind::kString) || Is(Kind::kMarkup); }
  bool IsListOrTuple() const { return Is(Kind::kList) || Is(Kind::kTuple); }
  bool IsIterable() const;
  bool IsTrue() const;

  // These fail for a value of another kind.
  int64_t integer() const;
  double number() const;
  absl::string_view string() const;
  Object& object() const;

  // These are empty for kinds that have none.
  absl::string_view text() const;
  const Values& items() const;

  // A dict's value for `key`, or null.
  const Value* Find(const Value& key) const;
  const Value* Find(absl::string_view key) const { return Find(String(key)); }

  size_t Length() const;
  // What a loop over it visits, up to `most` items. A generator loses them.
  Values Iterate(size_t most = SIZE_MAX) const;

  // Such as "a list", for errors.
  std::string Describe() const;
  [[noreturn]] void FailExpecting(absl::string_view expected) const;

 private:
  struct Payload;
  Value(Kind kind, int64_t integer) : kind_(kind), integer_(integer) {}

  Kind kind_ = Kind::kUndefined;
  int64_t integer_ = 0;
  std::shared_ptr<Payload> payload_;
};

// Python's ==, and its <, which fails for values without an order.
bool Equal(const Value& a, const Value& b);
bool Less(const Value& a, const Value& b);

struct Arguments {
  // One value for each of `names`, given by position or by name; None where it is not given. Fails
  // without the first `required`, and refuses any argument beyond `names`.
  Values Bind(absl::string_view function, std::initializer_list<absl::string_view> names,
              size_t required = 0) const;
  const Value* Find(size_t position, absl::string_view name) const;

  Values positional;
  std::vector<std::pair<absl::string_view, Value>> named;
};

class Object {
 public:
  virtual ~Object() = default;
  virtual Value Attribute(absl::string_view name) { return Value::Undefined(name); }
  virtual Value Call(const Arguments&) { Fail("only a macro or a function can be called"); }
};

// The value of JSON text, with members in their order. `name` says whose text it is in errors.
Value ValueFromJson(absl::string_view json, absl::string_view name);

}  // namespace reprise::decode::jinja

#endif  // REPRISE_DECODE_CHAT_VALUE_H_
