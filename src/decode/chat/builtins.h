// What the language does with values: operators, attributes, methods, filters and tests.
#ifndef REPRISE_DECODE_CHAT_BUILTINS_H_
#define REPRISE_DECODE_CHAT_BUILTINS_H_

#include <algorithm>
#include <ctime>
#include <initializer_list>

#include "absl/strings/string_view.h"
#include "decode/chat/value.h"

namespace reprise::decode::jinja {

inline bool IsOneOf(absl::string_view name, std::initializer_list<absl::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

// operators.cc

// One of + - * / // % ** ~.
Value Calculate(absl::string_view op, const Value& a, const Value& b);
// One of == != < <= > >=, "in" and "not in".
bool Compare(absl::string_view op, const Value& a, const Value& b);
// value[key], which falls back on the attribute.
Value GetItem(const Value& value, const Value& key);
// value.name, which falls back on the item.
Value GetAttribute(const Value& value, absl::string_view name);
// A bound that is left out is None.
Value GetSlice(const Value& value, const Value& start, const Value& stop, const Value& step);

// methods.cc

// Whether Python gives `value` this method, supported here or not.
bool HasMethod(const Value& value, absl::string_view name);
Value CallMethod(const Value& self, absl::string_view name, const Arguments& arguments);
bool IsGlobalFunction(absl::string_view name);
// Any but namespace(), whose result the renderer owns.
Value CallFunction(absl::string_view name, const Arguments& arguments, std::time_t now);

// filters.cc

Value ApplyFilter(absl::string_view name, const Value& value, const Arguments& arguments);
bool ApplyTest(absl::string_view name, const Value& value, const Arguments& arguments);

}  // namespace reprise::decode::jinja

#endif  // REPRISE_DECODE_CHAT_BUILTINS_H_
