// Reading JSON without exceptions. Errors name the file or the key.
#ifndef REPRISE_DECODE_CHECKPOINT_JSON_H_
#define REPRISE_DECODE_CHECKPOINT_JSON_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "decode/checkpoint/file.h"
#include "reprise/status.h"

namespace reprise::decode {

using Json = nlohmann::json;

inline constexpr char kConfigFile[] = "config.json";

inline constexpr size_t kMaxJsonBytes = 100'000'000;  // safetensors' own limit for a header.
inline constexpr size_t kMaxJsonDepth = 64;
// Three bytes of text can make a value of a hundred, so the text's length alone bounds too little.
inline constexpr size_t kMaxJsonValues = size_t{1} << 21;

// Takes the members of one large object or array as they are parsed, so that they are never stored.
// The container is left empty. In an array, `key` is empty. A member counts as one value.
struct JsonSink {
  std::vector<std::string> path;  // The keys that lead to the container.
  std::function<absl::Status(const std::string& key, const Json& value)> take;
};

// One JSON value, after an optional byte order mark. The error (kBadFile) gives line and column.
absl::StatusOr<Json> ParseJson(absl::string_view text, const std::vector<JsonSink>& sinks = {});

// A regular file of one JSON object. Errors name the file; kNotFound means that it is absent.
// Without sinks, it may have Infinity and NaN, which no typed field accepts.
absl::StatusOr<Json> ReadJsonFile(const std::string& path, const std::vector<JsonSink>& sinks = {});

// The value of `key`, or null if it is absent, is JSON's null, or `object` is not an object.
const Json* FindField(const Json& object, absl::string_view key);

// A value as an error message shows it: on one line, and cut short.
std::string DescribeJson(const Json& value);

// The same for a name that came from a file or a server.
std::string Quoted(absl::string_view text);

// Typed fields. T is bool, int, int64_t, float, double, std::string, or a std::vector of one of
// them; or `const Json*`, for a nested object, which points into `object`. A whole number may be
// spelled 4096.0. A wrong type or a number out of range is kBadFile, and the message names the key.
// Add the file's name with Annotate.

// The field, or nullopt where FindField finds none.
template <class T>
absl::StatusOr<std::optional<T>> OptionalField(const Json& object, absl::string_view key);

// The field, or `fallback` where FindField finds none.
template <class T>
absl::StatusOr<T> FieldOr(const Json& object, absl::string_view key, T fallback);

// The field, which must be present.
template <class T>
absl::StatusOr<T> RequiredField(const Json& object, absl::string_view key);

// `value` as a T, such as an element of an array. `key` names it in errors.
template <class T>
absl::StatusOr<T> JsonAs(const Json& value, absl::string_view key);

// Implementation.

namespace json_internal {

absl::Status WrongType(const Json& value, absl::string_view key, absl::string_view expected);

absl::Status Convert(const Json& value, absl::string_view key, bool* out);
absl::Status Convert(const Json& value, absl::string_view key, int* out);
absl::Status Convert(const Json& value, absl::string_view key, int64_t* out);
absl::Status Convert(const Json& value, absl::string_view key, float* out);
absl::Status Convert(const Json& value, absl::string_view key, double* out);
absl::Status Convert(const Json& value, absl::string_view key, std::string* out);
absl::Status Convert(const Json& value, absl::string_view key, const Json** out);

template <class T>
absl::Status Convert(const Json& value, absl::string_view key, std::vector<T>* out) {
  if (!value.is_array()) return WrongType(value, key, "a list");
  for (const Json& element : value) {
    T converted{};
    REPRISE_RETURN_IF_ERROR(Convert(element, absl::StrCat(key, "[", out->size(), "]"), &converted));
    out->push_back(std::move(converted));
  }
  return absl::OkStatus();
}

}  // namespace json_internal

template <class T>
absl::StatusOr<T> JsonAs(const Json& value, absl::string_view key) {
  T converted{};
  REPRISE_RETURN_IF_ERROR(json_internal::Convert(value, key, &converted));
  return converted;
}

template <class T>
absl::StatusOr<std::optional<T>> OptionalField(const Json& object, absl::string_view key) {
  const Json* value = FindField(object, key);
  if (value == nullptr) return std::optional<T>();
  REPRISE_ASSIGN_OR_RETURN(T converted, JsonAs<T>(*value, key));
  return std::optional<T>(std::move(converted));
}

template <class T>
absl::StatusOr<T> FieldOr(const Json& object, absl::string_view key, T fallback) {
  const Json* value = FindField(object, key);
  if (value == nullptr) return fallback;
  return JsonAs<T>(*value, key);
}

template <class T>
absl::StatusOr<T> RequiredField(const Json& object, absl::string_view key) {
  const Json* value = FindField(object, key);
  if (value == nullptr) return Error(Code::kBadFile, "\"", key, "\" is missing");
  return JsonAs<T>(*value, key);
}

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_CHECKPOINT_JSON_H_
