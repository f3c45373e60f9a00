#include "decode/chat/printing.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "decode/chat/text.h"

namespace reprise::decode::jinja {
namespace {

// The fewest digits that read back as `value`.
std::string FloatText(double value) {
  if (!std::isfinite(value)) Refuse("printing a number that is not finite");
  std::string text;
  int decimals = 0;
  const auto reads_back = [&] {
    double read = 0;
    return absl::SimpleAtod(text, &read) && read == value;
  };
  for (;; ++decimals) {
    Budget::Spend(10);
    text = absl::StrFormat("%.*e", decimals, value);
    if (decimals == 16 || reads_back()) break;
    // At a power of two, the neighbour above can read back though the nearest does not.
    if (text[text.find('e') - 1]++ != '9' && reads_back()) break;
  }
  const int exponent = std::stoi(text.substr(text.find('e') + 1));
  if (exponent < -4 || exponent >= 16) return text;
  return absl::StrFormat("%.*f", std::max(decimals - exponent, 1), value);
}

std::string NumberText(const Value& value) {
  if (value.IsInteger()) return absl::StrCat(value.integer());
  return value.text().empty() ? FloatText(value.number()) : std::string{value.text()};
}

// Writes `text` in quotes. `escape` spells a character, or gives nothing to leave it as it is.
template <class Escape>
void WriteQuoted(absl::string_view text, char quote, const Escape& escape, TextBuilder& out) {
  out += {&quote, 1};
  for (absl::string_view rest = text; !rest.empty();) {
    const size_t plain = text.size() - rest.size();
    const int32_t c = TakeCodePoint(&rest);
    const std::string escaped = c == quote || c == '\\' ? std::string{'\\', static_cast<char>(c)}
                                : c == '\n'             ? "\\n"
                                : c == '\r'             ? "\\r"
                                : c == '\t'             ? "\\t"
                                                        : escape(c);
    if (escaped.empty()) continue;
    (out += text.substr(0, plain)) += escaped;
    text = rest;
  }
  (out += text) += {&quote, 1};
}

std::string PythonEscape(int32_t c) {
  if (IsPrintable(c)) return "";
  if (c < 0x100) return absl::StrFormat("\\x%02x", c);
  return c < 0x10000 ? absl::StrFormat("\\u%04x", c) : absl::StrFormat("\\U%08x", c);
}

std::string JsonEscape(int32_t c, bool ensure_ascii) {
  if (c == '\b' || c == '\f') return c == '\b' ? "\\b" : "\\f";
  if (c >= ' ' && (c <= '~' || !ensure_ascii)) return "";
  if (c < 0x10000) return absl::StrFormat("\\u%04x", c);
  return absl::StrFormat("\\u%04x\\u%04x", 0xD800 + ((c - 0x10000) >> 10), 0xDC00 + (c & 0x3FF));
}

void WriteRepr(const Value& value, TextBuilder& out) {
  if (value.IsAbsent()) {
    out += value.Is(Kind::kNone) ? "None" : "Undefined";
  } else if (value.Is(Kind::kBool)) {
    out += value.IsTrue() ? "True" : "False";
  } else if (value.IsNumber()) {
    out += NumberText(value);
  } else if (value.Is(Kind::kString)) {
    const absl::string_view text = value.text();
    const bool apostrophe = Find(text, "'") != kNoPosition && Find(text, "\"") == kNoPosition;
    WriteQuoted(text, apostrophe ? '"' : '\'', PythonEscape, out);
  } else if (value.IsListOrTuple() || value.Is(Kind::kDict)) {
    const bool dict = value.Is(Kind::kDict);
    const bool tuple = value.Is(Kind::kTuple);
    out += dict ? "{" : tuple ? "(" : "[";
    for (size_t i = 0; i < value.items().size(); ++i) {
      if (i > 0) out += dict && i % 2 == 1 ? ": " : ", ";
      WriteRepr(value.items()[i], out);
    }
    out += dict ? "}" : !tuple ? "]" : value.items().size() == 1 ? ",)" : ")";
  } else {
    Refuse("printing ", value.Is(Kind::kMarkup) ? "a nested safe string" : value.Describe());
  }
}

void WriteJson(const Value& value, const JsonStyle& style, int depth, TextBuilder& out) {
  if (value.Is(Kind::kNone)) {
    out += "null";
  } else if (value.Is(Kind::kBool)) {
    out += value.IsTrue() ? "true" : "false";
  } else if (value.IsNumber()) {
    out += NumberText(value);
  } else if (value.IsString()) {
    const auto escape = [&](int32_t c) { return JsonEscape(c, style.ensure_ascii); };
    WriteQuoted(value.text(), '"', escape, out);
  } else if (value.IsListOrTuple() || value.Is(Kind::kDict)) {
    const bool dict = value.Is(Kind::kDict);
    const auto start_line = [&](int level) {
      if (!style.indent) return;
      out += "\n";
      for (int i = 0; i < level; ++i) out += *style.indent;
    };
    std::vector<const Value*> members;  // In a dict, each is a key with its value behind it.
    for (size_t i = 0; i < value.items().size(); i += dict ? 2 : 1) {
      members.push_back(&value.items()[i]);
    }
    if (dict && style.sort_keys) {
      std::stable_sort(members.begin(), members.end(),
                       [](const Value* a, const Value* b) { return Less(*a, *b); });
    }
    out += dict ? "{" : "[";
    for (const Value* member : members) {
      if (member != members.front()) out += style.comma;
      start_line(depth + 1);
      if (dict) {
        const bool scalar = member->IsNumber() || member->Is(Kind::kNone);
        WriteJson(Value::String(scalar ? ToJson(*member) : member->string()), style, 0, out);
        out += style.colon;
      }
      WriteJson(member[dict ? 1 : 0], style, depth + 1, out);
    }
    if (!members.empty()) start_line(depth);
    out += dict ? "}" : "]";
  } else {
    value.FailExpecting("something that JSON can hold");
  }
}

}  // namespace

std::string ToText(const Value& value) {
  TextBuilder out;
  if (value.IsString()) {
    out += value.text();
  } else if (!value.Is(Kind::kUndefined)) {
    WriteRepr(value, out);
  }
  return out.Take();
}

std::string ToJson(const Value& value, const JsonStyle& style) {
  TextBuilder out;
  WriteJson(value, style, 0, out);
  return out.Take();
}

}  // namespace reprise::decode::jinja
