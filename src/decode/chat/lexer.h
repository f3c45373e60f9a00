// A template's text as tokens, with Jinja's trim_blocks and lstrip_blocks applied.
#ifndef REPRISE_DECODE_CHAT_LEXER_H_
#define REPRISE_DECODE_CHAT_LEXER_H_

#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "decode/chat/budget.h"

namespace reprise::decode::jinja {

struct Token {
  enum class Type {
    kText,    // Outside the tags.
    kSymbol,  // An operator or a bracket, or one of {{ }} {% %}.
    kName,    // Keywords too.
    kString,  // With its escapes resolved.
    kInteger,
    kFloat,
    kEnd,
  };

  Type type;
  std::string text;
  int line;
};

template <class... Parts>
[[noreturn]] void FailSyntax(const Parts&... parts) {
  FailWith(Code::kBadFile, parts...);
}

// The last token is kEnd.
std::vector<Token> Tokenize(absl::string_view source);

}  // namespace reprise::decode::jinja

#endif  // REPRISE_DECODE_CHAT_LEXER_H_
