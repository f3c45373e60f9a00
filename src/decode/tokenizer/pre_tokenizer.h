// The "pre_tokenizer" of tokenizer.json: cuts text into the words that merges stay within.
#ifndef REPRISE_DECODE_TOKENIZER_PRE_TOKENIZER_H_
#define REPRISE_DECODE_TOKENIZER_PRE_TOKENIZER_H_

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "decode/checkpoint/json.h"
#include "reprise/status.h"

namespace reprise::decode {

class PreTokenizer {
 public:
  struct Piece {
    absl::string_view text;
    bool starts_input;  // Nothing comes before it, not even an added token.
  };
  using Emit = absl::FunctionRef<absl::Status(Piece)>;
  // Turns one piece, which is never empty, into any number of them.
  using Step = std::function<absl::Status(Piece, Emit)>;

  // Understands ByteLevel, Digits, Metaspace and Split.
  static absl::StatusOr<PreTokenizer> Parse(const Json& tokenizer);

  // Emits each word in order. None is empty, and each lives only until `emit` returns.
  absl::Status Split(Piece piece, Emit emit) const { return RunFrom(0, piece, emit); }

 private:
  absl::Status RunFrom(size_t step, Piece piece, Emit emit) const;

  absl::Status Add(const std::string& type, const Json& component);
  absl::Status AddByteLevel(const Json& component);
  absl::Status AddDigits(const Json& component);
  absl::Status AddMetaspace(const Json& component);
  absl::Status AddSplit(const Json& component);

  std::vector<Step> steps_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_TOKENIZER_PRE_TOKENIZER_H_
