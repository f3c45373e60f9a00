// The strings and regular expressions that tokenizer.json searches text for.
#ifndef REPRISE_DECODE_TOKENIZER_PATTERN_H_
#define REPRISE_DECODE_TOKENIZER_PATTERN_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "decode/checkpoint/json.h"
#include "reprise/status.h"

namespace reprise::decode {

// Copies share the compiled form. Threads: every method may be called concurrently.
class Pattern {
 public:
  static absl::StatusOr<Pattern> Literal(const std::string& text);

  // `source` is in Oniguruma's syntax, which `tokenizers` uses. A construct to which PCRE2 gives
  // another meaning is translated or refused.
  static absl::StatusOr<Pattern> Regex(const std::string& source);

  // From a component's "pattern": {"String": ...} or {"Regex": ...}.
  static absl::StatusOr<Pattern> Parse(const Json& component);

  // Cuts `text`, which is valid UTF-8, into matches and the stretches between them, and visits each
  // in order. Only a match can be empty.
  absl::Status Partition(
      absl::string_view text,
      absl::FunctionRef<absl::Status(absl::string_view part, bool is_match)> visit) const;

 private:
  struct Program;
  static absl::StatusOr<Pattern> Compile(const std::string& source, bool literal);

  std::shared_ptr<const Program> program_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_TOKENIZER_PATTERN_H_
