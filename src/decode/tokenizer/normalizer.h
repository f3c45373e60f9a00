// The "normalizer" of tokenizer.json: rewrites text before it is split.
#ifndef REPRISE_DECODE_TOKENIZER_NORMALIZER_H_
#define REPRISE_DECODE_TOKENIZER_NORMALIZER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "decode/checkpoint/json.h"
#include "reprise/status.h"

namespace reprise::decode {

class Normalizer {
 public:
  using Step = std::function<absl::Status(std::string* text)>;

  // Understands NFC, NFD, NFKC, NFKD, Prepend and Replace.
  static absl::StatusOr<Normalizer> Parse(const Json& tokenizer);

  // `text` is valid UTF-8, and so is the result.
  absl::StatusOr<std::string> Apply(absl::string_view text) const;

 private:
  std::vector<Step> steps_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_TOKENIZER_NORMALIZER_H_
