// UTF-8: validating it, and repairing it as a stream.
#ifndef REPRISE_DECODE_TOKENIZER_UTF8_H_
#define REPRISE_DECODE_TOKENIZER_UTF8_H_

#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace reprise::decode {

inline constexpr char kReplacementCharacter[] = "\xEF\xBF\xBD";

struct Utf8Character {
  enum class Kind {
    kValid,
    kUnfinished,  // The text ends, and more bytes could complete it.
    kInvalid,
  };

  Kind kind;
  // At least 1. For a bad character, the bytes that Unicode advises replacing with one U+FFFD.
  size_t length;
  int32_t code_point;  // Where it is valid.
};

Utf8Character FirstMultibyteCharacter(absl::string_view text);

// `text` must not be empty.
inline Utf8Character FirstCharacter(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0x80) return {Utf8Character::Kind::kValid, 1, lead};
  return FirstMultibyteCharacter(text);
}

// `text` must be valid and not empty.
Utf8Character LastCharacter(absl::string_view text);

// The length of the longest prefix that is valid.
size_t ValidUtf8Length(absl::string_view text);

// Moves `bytes` to the end of `text`, with U+FFFD for each bad character. An unfinished one at the
// end stays in `bytes`.
void DrainUtf8(std::string* bytes, std::string* text);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_TOKENIZER_UTF8_H_
