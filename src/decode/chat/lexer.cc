#include "decode/chat/lexer.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "decode/chat/text.h"
#include "decode/checkpoint/json.h"
#include "decode/tokenizer/utf8.h"

namespace reprise::decode::jinja {
namespace {

class Lexer {
 public:
  explicit Lexer(absl::string_view source) : rest_(source) {}

  std::vector<Token> Run() {
    while (!rest_.empty()) {
      size_t tag = rest_.find('{');
      while (tag != kNoPosition && !OpensTag(rest_.substr(tag, 2))) tag = rest_.find('{', tag + 1);
      if (tag == kNoPosition) {
        Emit(Token::Type::kText, Take(rest_.size()));
        break;
      }
      const char kind = ReadTextAndOpening(tag);
      if (kind == '#') {
        SkipComment();
      } else if (const size_t length = kind == '%' ? LengthOfBareTag(rest_, "raw") : 0) {
        ReadRaw(length);
      } else {
        ReadTag(kind == '%');
      }
    }
    Emit(Token::Type::kEnd, "");
    return std::move(tokens_);
  }

 private:
  static bool OpensTag(absl::string_view two) { return two == "{{" || two == "{%" || two == "{#"; }

  // The length of " word %}" at the start of `text`, or 0.
  static size_t LengthOfBareTag(absl::string_view text, absl::string_view word) {
    absl::string_view rest = StripLeft(text);
    if (!absl::ConsumePrefix(&rest, word)) return 0;
    rest = StripLeft(rest);
    const size_t closing = LengthOfClosing(rest, /*block=*/true);
    return closing == 0 ? 0 : text.size() - rest.size() + closing;
  }

  static size_t LengthOfClosing(absl::string_view text, bool block) {
    const size_t sign = absl::StartsWith(text, "-") || (block && absl::StartsWith(text, "+"));
    return text.substr(sign, 2) == (block ? "%}" : "}}") ? sign + 2 : 0;
  }

  absl::string_view Take(size_t length) {
    const absl::string_view taken = rest_.substr(0, length);
    rest_.remove_prefix(taken.size());
    line_ += std::count(taken.begin(), taken.end(), '\n');
    Budget::SetLine(line_);
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  void SkipSpace() { Take(rest_.size() - StripLeft(rest_).size()); }

  void Emit(Token::Type type, absl::string_view text) {
    tokens_.push_back({type, std::string{text}, line_});
  }

  // Returns the second character of the tag that starts at `tag`.
  char ReadTextAndOpening(size_t tag) {
    const bool starts_line = at_line_start_;
    absl::string_view text = Take(tag);
    const char kind = Take(2)[1];
    if (absl::ConsumePrefix(&rest_, "-")) {
      text = StripRight(text);
    } else if (!absl::ConsumePrefix(&rest_, "+") && kind != '{') {
      const size_t last_line = text.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && StripLeft(text.substr(last_line)).empty()) {
        text = text.substr(0, last_line);
      }
    }
    if (!text.empty()) Emit(Token::Type::kText, text);
    return kind;
  }

  // Takes `length` bytes that end a tag, and the whitespace that their sign removes.
  void Close(size_t length, bool trim_newline) {
    const absl::string_view taken = Take(length);
    const char sign = length > 2 ? taken[length - 3] : ' ';
    if (sign == '-') {
      SkipSpace();
    } else if (sign != '+' && trim_newline && absl::StartsWith(rest_, "\n")) {
      Take(1);
    }
  }

  void SkipComment() {
    const size_t end = rest_.find("#}");
    if (end == kNoPosition) FailSyntax("a comment is never closed");
    Close(end + 2, /*trim_newline=*/true);
  }

  void ReadRaw(size_t opening_length) {
    Close(opening_length, /*trim_newline=*/false);
    for (size_t tag = rest_.find("{%"); tag != kNoPosition; tag = rest_.find("{%", tag + 2)) {
      absl::string_view inside = rest_.substr(tag + 2);
      if (!absl::ConsumePrefix(&inside, "-")) absl::ConsumePrefix(&inside, "+");
      if (const size_t length = LengthOfBareTag(inside, "endraw")) {
        ReadTextAndOpening(tag);
        return Close(length, /*trim_newline=*/true);
      }
    }
    FailSyntax("\"raw\" has no \"endraw\"");
  }

  void ReadTag(bool block) {
    Emit(Token::Type::kSymbol, block ? "{%" : "{{");
    int open_braces = 0;  // Within a mapping, "}}" does not end the tag.
    for (SkipSpace(); open_braces > 0 || LengthOfClosing(rest_, block) == 0; SkipSpace()) {
      if (rest_.empty()) FailSyntax("a tag is never closed");
      const char c = rest_[0];
      open_braces += (c == '{') - (c == '}');
      if (c == '"' || c == '\'') {
        ReadString();
      } else if (absl::ascii_isdigit(c)) {
        ReadNumber();
      } else if (absl::ascii_isalpha(c) || c == '_') {
        Emit(Token::Type::kName, Take(EndOfName(0)));
      } else {
        ReadSymbol();
      }
    }
    Emit(Token::Type::kSymbol, block ? "%}" : "}}");
    Close(LengthOfClosing(rest_, block), /*trim_newline=*/block);
  }

  char At(size_t position) const { return position < rest_.size() ? rest_[position] : '\0'; }

  size_t EndOfName(size_t end) const {
    while (absl::ascii_isalnum(At(end)) || At(end) == '_') ++end;
    return end;
  }

  size_t EndOfDigits(size_t end) const {
    while (absl::ascii_isdigit(At(end + (At(end) == '_')))) ++end;
    return end;
  }

  void ReadSymbol() {
    for (const char* pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (absl::StartsWith(rest_, pair)) return Emit(Token::Type::kSymbol, Take(2));
    }
    if (!absl::StrContains("+-*/%~<>=.,:|()[]{}", rest_[0])) {
      FailSyntax("unexpected character ", Quoted(rest_.substr(0, OffsetOfCodePoint(rest_, 1))));
    }
    Emit(Token::Type::kSymbol, Take(1));
  }

  void ReadNumber() {
    const size_t whole = EndOfDigits(0);
    size_t end = whole;
    if (tokens_.back().type != Token::Type::kSymbol || tokens_.back().text != ".") {  // As in a.0.1
      if (At(end) == '.' && absl::ascii_isdigit(At(end + 1))) end = EndOfDigits(end + 1);
      const size_t exponent = end + 1 + (At(end + 1) == '+' || At(end + 1) == '-');
      if (absl::ascii_tolower(At(end)) == 'e' && absl::ascii_isdigit(At(exponent))) {
        end = EndOfDigits(exponent);
      }
    }
    Emit(end == whole ? Token::Type::kInteger : Token::Type::kFloat,
         absl::StrReplaceAll(Take(end), {{"_", ""}}));
  }

  void ReadString() {
    const char quote = Take(1)[0];
    size_t end = 0;
    while (end < rest_.size() && rest_[end] != quote) end += rest_[end] == '\\' ? 2 : 1;
    if (end >= rest_.size()) FailSyntax("a string is never closed");
    std::string text;
    for (absl::string_view body = rest_.substr(0, end); !body.empty();) {
      text += absl::ConsumePrefix(&body, "\\") ? TakeEscape(&body)
                                               : EncodeCodePoint(TakeCodePoint(&body));
    }
    Emit(Token::Type::kString, text);
    Take(end + 1);
  }

  // What follows a backslash, by Python's rules.
  static std::string TakeEscape(absl::string_view* body) {
    const char c = body->front();
    if (c == 'N' || !absl::ascii_isascii(c)) {
      Refuse("the escape of ", Quoted(body->substr(0, OffsetOfCodePoint(*body, 1))));
    }
    const size_t octal =
        std::min(body->substr(0, 3).find_first_not_of("01234567"), body->substr(0, 3).size());
    const size_t digits = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : octal;
    if (octal == 0) body->remove_prefix(1);
    if (digits == 0) {
      const size_t known = absl::string_view{"\\'\"abfnrtv"}.find(c);
      if (known != kNoPosition) return {"\\'\"\a\b\f\n\r\t\v"[known]};
      return c == '\n' ? "" : std::string{'\\', c};
    }
    const std::string number{body->substr(0, digits)};
    if (number.size() < digits ||
        !std::all_of(number.begin(), number.end(), absl::ascii_isxdigit)) {
      FailSyntax("an escape needs ", digits, " hexadecimal digits");
    }
    body->remove_prefix(digits);
    const int64_t code = std::stoll(number, nullptr, octal > 0 ? 8 : 16);
    if (code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      FailSyntax("the escape of ", number, " is not a character");
    }
    return EncodeCodePoint(code);
  }

  absl::string_view rest_;
  std::vector<Token> tokens_;
  int line_ = 1;
  bool at_line_start_ = true;
};

}  // namespace

std::vector<Token> Tokenize(absl::string_view source) {
  if (source.size() > kMaxTemplateBytes) {
    FailSyntax("the text passes the limit of ", kMaxTemplateBytes >> 10, " KiB");
  }
  if (const size_t valid = ValidUtf8Length(source); valid != source.size()) {
    FailSyntax("byte ", valid, " is not UTF-8; save the template as UTF-8");
  }
  const std::string text = absl::StrReplaceAll(source, {{"\r\n", "\n"}, {"\r", "\n"}});
  return Lexer(absl::StripSuffix(text, "\n")).Run();
}

}  // namespace reprise::decode::jinja
