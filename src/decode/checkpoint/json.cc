#include "decode/checkpoint/json.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "decode/checkpoint/file.h"

namespace reprise::decode {
namespace {

// Why `text` is not JSON, given the parser's message and how many bytes it had read.
absl::Status JsonSyntaxError(absl::string_view text, size_t read, absl::string_view message) {
  REPRISE_RETURN_IF_ERROR(CheckPlainText(text));
  const absl::string_view before = text.substr(0, std::max<size_t>(read, 1) - 1);
  const absl::string_view rest = text.substr(before.size());
  absl::string_view reason;
  if (absl::StartsWith(rest, "Infinity") || absl::StartsWith(rest, "NaN")) {
    reason = "JSON has no Infinity or NaN; write a finite number";
  } else if (rest.empty()) {
    reason = "the text ends too early; check that it is not cut off";
  } else if (rest.front() == '\0') {
    reason = "there is a zero byte, as in a damaged or binary file";
  } else if (absl::StartsWith(rest, "//") || absl::StartsWith(rest, "/*") || rest.front() == '#') {
    reason = "JSON has no comments; remove this one";
  } else if (absl::StartsWith(rest, "```")) {
    reason = "this is a Markdown fence; remove it";
  } else if ((rest.front() == '}' || rest.front() == ']') &&
             absl::EndsWith(absl::StripTrailingAsciiWhitespace(before), ",")) {
    reason = "JSON allows no comma after the last item; remove it";
  } else {
    // Keep the cause alone: the message also quotes raw bytes, of any length.
    reason = message.substr(0, std::min(message.find("; last read"), message.find(" parsing '")));
    const size_t dash = reason.find(" - ");
    reason.remove_prefix(dash != absl::string_view::npos ? dash + 3 : reason.find(' ') + 1);
  }
  const size_t line_start = before.rfind('\n') + 1;
  return Error(Code::kBadFile, "invalid JSON at line ",
               std::count(before.begin(), before.end(), '\n') + 1, ", column ",
               before.size() - line_start + 1, ": ", reason);
}

// Python's json writes these bare words and reads them back, so checkpoints have them. The parser
// gets an odd spelling of zero in place of each, and no column moves.
struct NonFinite {
  const char* word;
  const char* disguise;
  double value;
};
constexpr NonFinite kNonFinite[] = {
    {"NaN", "0E9", std::numeric_limits<double>::quiet_NaN()},
    {"Infinity", "0E999999", std::numeric_limits<double>::infinity()},
    {"-Infinity", "-0E999999", -std::numeric_limits<double>::infinity()}};

// Whether there were any.
bool DisguiseNonFiniteNumbers(std::string& text) {
  bool found = false;
  for (size_t at = 1; at < text.size(); ++at) {
    if (text[at] == '"') {
      while (++at < text.size() && text[at] != '"') at += text[at] == '\\' ? 1 : 0;
      continue;
    }
    if (!absl::StrContains(":,[ \t\r\n", text[at - 1])) continue;
    for (const NonFinite& number : kNonFinite) {
      const size_t size = std::strlen(number.word);
      const size_t end = std::min(at + size, text.size());
      if (text.compare(at, size, number.word) != 0 || absl::ascii_isdigit(text[end])) continue;
      text.replace(at, size, number.disguise);
      found = true;
    }
  }
  return found;
}

// Builds a value from the parser's events, to a bounded depth and size, and feeds the sinks.
class JsonBuilder final : public Json::json_sax_t {
 public:
  JsonBuilder(absl::string_view text, const std::vector<JsonSink>& sinks, bool has_disguises)
      : text_(text), sinks_(sinks), has_disguises_(has_disguises) {}

  absl::StatusOr<Json> Parse() {
    // A text that may have too many values is first only counted, so that a refusal takes no
    // memory.
    const auto starts_value = [](char c) { return c == ',' || c == '[' || c == '{'; };
    if (text_.size() >= kMaxJsonValues &&
        static_cast<size_t>(std::count_if(text_.begin(), text_.end(), starts_value)) >=
            kMaxJsonValues) {
      JsonBuilder counter(text_, sinks_, has_disguises_);
      counter.only_counts_ = true;
      if (!Json::sax_parse(text_.begin(), text_.end(), &counter)) return counter.status_;
    }
    if (!Json::sax_parse(text_.begin(), text_.end(), this)) return status_;
    // The parser takes a zero byte for the end, and would drop whatever follows.
    if (const size_t zero = text_.find('\0'); zero != absl::string_view::npos) {
      return JsonSyntaxError(text_, zero + 1, "");
    }
    REPRISE_RETURN_IF_ERROR(sink_status_);
    return std::move(root_);
  }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& spelling) override {
    for (const NonFinite& number : kNonFinite) {
      if (has_disguises_ && spelling == number.disguise) value = number.value;
    }
    return Add(value);
  }
  bool string(std::string& value) override { return Add(value); }
#if NLOHMANN_JSON_VERSION_MAJOR > 3 || NLOHMANN_JSON_VERSION_MINOR >= 8
  bool binary(binary_t&) override { return Add(nullptr); }  // JSON text has no such value.
#endif
  bool start_object(size_t) override { return Open(Json::value_t::object); }
  bool start_array(size_t) override { return Open(Json::value_t::array); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }
  bool key(std::string& name) override {
    open_.back().key = name;
    return true;
  }
  bool parse_error(size_t read, const std::string&, const Json::exception& error) override {
    status_ = JsonSyntaxError(text_, read, error.what());
    return false;
  }

 private:
  struct Container {
    Json value;
    std::string key;  // Of the member being parsed.
    const JsonSink* sink;
    size_t values_before_member;  // With a sink.
  };

  const JsonSink* FindSink() const {
    for (const JsonSink& sink : sinks_) {
      if (std::equal(sink.path.begin(), sink.path.end(), open_.begin(), open_.end(),
                     [](const std::string& name, const Container& at) { return name == at.key; })) {
        return &sink;
      }
    }
    return nullptr;
  }

  bool Open(Json::value_t type) {
    if (open_.size() == kMaxJsonDepth) {
      status_ = Error(Code::kBadFile, "JSON is nested more than ", kMaxJsonDepth, " levels deep");
      return false;
    }
    open_.push_back({Json(type), "", FindSink(), values_});
    return true;
  }

  bool Close() {
    Json value = std::move(open_.back().value);
    open_.pop_back();
    return Add(std::move(value));
  }

  bool Add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
      return true;
    }
    Container& parent = open_.back();
    if (parent.sink != nullptr) {
      if (sink_status_.ok() && !only_counts_) sink_status_ = parent.sink->take(parent.key, value);
      values_ = parent.values_before_member++;
    } else if (!only_counts_ && parent.value.is_array()) {
      parent.value.push_back(std::move(value));
    } else if (!only_counts_) {
      parent.value[parent.key] = std::move(value);
    }
    if (++values_ >= kMaxJsonValues) {
      status_ =
          Error(Code::kBadFile, "JSON has more than the limit of ", kMaxJsonValues, " values");
    }
    return status_.ok();
  }

  absl::string_view text_;
  const std::vector<JsonSink>& sinks_;
  const bool has_disguises_;
  bool only_counts_ = false;
  std::vector<Container> open_;
  size_t values_ = 0;  // Below the root.
  Json root_;
  absl::Status status_;
  // It yields to a syntax error, since a cut through a number leaves another number.
  absl::Status sink_status_;
};

}  // namespace

absl::StatusOr<Json> ParseJson(absl::string_view text, const std::vector<JsonSink>& sinks) {
  return JsonBuilder(text, sinks, /*has_disguises=*/false).Parse();
}

absl::StatusOr<Json> ReadJsonFile(const std::string& path, const std::vector<JsonSink>& sinks) {
  REPRISE_ASSIGN_OR_RETURN(const File file, File::OpenRegular(path));
  REPRISE_ASSIGN_OR_RETURN(std::string text, ReadFile(file, kMaxJsonBytes));
  const bool has_disguises = sinks.empty() && DisguiseNonFiniteNumbers(text);
  absl::StatusOr<Json> json = JsonBuilder(text, sinks, has_disguises).Parse();
  if (!json.ok()) return Annotate(json.status(), path);
  if (!json->is_object()) {
    return Error(Code::kBadFile, path, ": expected a JSON object, not ", DescribeJson(*json));
  }
  return json;
}

const Json* FindField(const Json& object, absl::string_view key) {
  const auto found = object.find(std::string{key});
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

std::string DescribeJson(const Json& value) {
  if (value.is_number() && !std::isfinite(value.get<double>())) {
    return absl::StrCat(value.get<double>());
  }
  constexpr size_t kMaxLength = 200;
  std::string text = value.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
  if (text.size() <= kMaxLength) return text;
  size_t end = kMaxLength;
  while ((text[end] & 0xC0) == 0x80) --end;  // Cut between characters.
  return text.substr(0, end) + "...";
}

std::string Quoted(absl::string_view text) { return DescribeJson(std::string{text}); }

namespace json_internal {

absl::Status WrongType(const Json& value, absl::string_view key, absl::string_view expected) {
  return Error(Code::kBadFile, Quoted(key), " must be ", expected, ", not ", DescribeJson(value));
}

absl::Status Convert(const Json& value, absl::string_view key, bool* out) {
  if (!value.is_boolean()) return WrongType(value, key, "true or false");
  *out = value.get<bool>();
  return absl::OkStatus();
}

absl::Status Convert(const Json& value, absl::string_view key, int64_t* out) {
  if (!value.is_number() || std::trunc(value.get<double>()) != value.get<double>()) {
    return WrongType(value, key, "a whole number");
  }
  // Past 2^53 a floating-point spelling no longer names one whole number.
  const bool too_large =
      value.is_number_float()
          ? std::abs(value.get<double>()) > 0x1p53
          : value.is_number_unsigned() &&
                value.get<uint64_t>() > uint64_t{std::numeric_limits<int64_t>::max()};
  if (too_large) return WrongType(value, key, "a whole number that fits in 64 bits");
  *out = value.get<int64_t>();
  return absl::OkStatus();
}

absl::Status Convert(const Json& value, absl::string_view key, int* out) {
  int64_t wide = 0;
  REPRISE_RETURN_IF_ERROR(Convert(value, key, &wide));
  if (wide < std::numeric_limits<int>::min() || wide > std::numeric_limits<int>::max()) {
    return WrongType(value, key, "a whole number that fits in 32 bits");
  }
  *out = static_cast<int>(wide);
  return absl::OkStatus();
}

absl::Status Convert(const Json& value, absl::string_view key, double* out) {
  if (!value.is_number() || !std::isfinite(value.get<double>())) {
    return WrongType(value, key, "a number");
  }
  *out = value.get<double>();
  return absl::OkStatus();
}

absl::Status Convert(const Json& value, absl::string_view key, float* out) {
  double wide = 0;
  REPRISE_RETURN_IF_ERROR(Convert(value, key, &wide));
  if (std::abs(wide) > std::numeric_limits<float>::max()) {
    return WrongType(value, key, "a number that fits in 32 bits");
  }
  *out = static_cast<float>(wide);
  return absl::OkStatus();
}

absl::Status Convert(const Json& value, absl::string_view key, std::string* out) {
  if (!value.is_string()) return WrongType(value, key, "a string");
  *out = value.get<std::string>();
  return absl::OkStatus();
}

absl::Status Convert(const Json& value, absl::string_view key, const Json** out) {
  if (!value.is_object()) return WrongType(value, key, "an object");
  *out = &value;
  return absl::OkStatus();
}

}  // namespace json_internal
}  // namespace reprise::decode
