#include "decode/tokenizer/utf8.h"

namespace reprise::decode {

// utf8proc cannot tell an unfinished character from an invalid one, nor how long either is.
Utf8Character FirstMultibyteCharacter(absl::string_view text) {
  using Kind = Utf8Character::Kind;
  const auto lead = static_cast<uint8_t>(text.front());
  if (lead < 0xC2 || lead > 0xF4) return {Kind::kInvalid, 1, 0};
  const size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  int32_t code_point = lead & (0x7F >> length);
  for (size_t i = 1; i < length; ++i) {
    if (i == text.size()) return {Kind::kUnfinished, i, 0};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < low || byte > high) return {Kind::kInvalid, i, 0};
    code_point = code_point << 6 | (byte & 0x3F);
    low = 0x80;
    high = 0xBF;
  }
  return {Kind::kValid, length, code_point};
}

Utf8Character LastCharacter(absl::string_view text) {
  size_t start = text.size() - 1;
  while ((text[start] & 0xC0) == 0x80) --start;
  return FirstCharacter(text.substr(start));
}

size_t ValidUtf8Length(absl::string_view text) {
  size_t length = 0;
  while (length < text.size()) {
    const Utf8Character character = FirstCharacter(text.substr(length));
    if (character.kind != Utf8Character::Kind::kValid) break;
    length += character.length;
  }
  return length;
}

void DrainUtf8(std::string* bytes, std::string* text) {
  absl::string_view rest = *bytes;
  while (true) {
    const size_t valid = ValidUtf8Length(rest);
    text->append(rest.data(), valid);
    rest.remove_prefix(valid);
    if (rest.empty()) break;
    const Utf8Character bad = FirstCharacter(rest);
    if (bad.kind == Utf8Character::Kind::kUnfinished) break;
    text->append(kReplacementCharacter);
    rest.remove_prefix(bad.length);
  }
  bytes->erase(0, bytes->size() - rest.size());
}

}  // namespace reprise::decode
