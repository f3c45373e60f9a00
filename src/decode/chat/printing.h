// Values as text, spelled as Python spells them.
#ifndef REPRISE_DECODE_CHAT_PRINTING_H_
#define REPRISE_DECODE_CHAT_PRINTING_H_

#include <optional>
#include <string>

#include "decode/chat/value.h"

namespace reprise::decode::jinja {

// str(), which is empty for an undefined value.
std::string ToText(const Value& value);

// The options of json.dumps().
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string comma = ", ";
  std::string colon = ": ";
};

std::string ToJson(const Value& value, const JsonStyle& style = {});

}  // namespace reprise::decode::jinja

#endif  // REPRISE_DECODE_CHAT_PRINTING_H_
