// GPT-2's spelling of each byte as one printable character, in which byte-level tokens are written.
#ifndef REPRISE_DECODE_TOKENIZER_BYTE_ALPHABET_H_
#define REPRISE_DECODE_TOKENIZER_BYTE_ALPHABET_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace reprise::decode {

void AppendInByteAlphabet(absl::string_view bytes, std::string* out);

// The bytes that `token` spells, or nullopt if it holds a character outside the alphabet.
std::optional<std::string> FromByteAlphabet(absl::string_view token);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_TOKENIZER_BYTE_ALPHABET_H_
