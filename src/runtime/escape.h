// Users' text inside JSON and DOT.
#ifndef REPRISE_RUNTIME_ESCAPE_H_
#define REPRISE_RUNTIME_ESCAPE_H_

#include <string>

#include "absl/strings/string_view.h"

namespace reprise::internal {

// `text` in double quotes. The two formats agree on these escapes and on no others, so any other
// control character becomes a space.
inline std::string Quoted(absl::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') quoted += '\\';
    if (c == '\n') {
      quoted += "\\n";
    } else {
      quoted += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return quoted += '"';
}

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_ESCAPE_H_
