// Text to token ids and back, from a Hugging Face tokenizer.json: byte-level or byte-fallback BPE.
// It runs on the host, and is no part of a capture.
#ifndef REPRISE_DECODE_TOKENIZER_H_
#define REPRISE_DECODE_TOKENIZER_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "reprise/status.h"

namespace reprise::decode {

// Copies share one set of tables. Threads: every method may be called concurrently.
class Tokenizer {
 public:
  // Reads tokenizer.json, and tokenizer_config.json if there is one. kNotFound without
  // tokenizer.json; kUnsupported, naming it, for a setting that changes ids and is not understood.
  static absl::StatusOr<Tokenizer> Load(const std::string& folder);

  // The ids of `text`, which must be valid UTF-8. Special tokens spelled out in the text become
  // their ids. `add_special_tokens` adds those that the tokenizer puts around a text, such as BOS.
  absl::StatusOr<std::vector<int32_t>> Encode(absl::string_view text,
                                              bool add_special_tokens = true) const;

  // The same, or nothing if there are more than `max_ids`. It stops as soon as it knows, so use it
  // on text that may be far too long. A word longer than `max_ids` of the longest token counts as
  // too long even if it is all unknown characters.
  absl::StatusOr<std::optional<std::vector<int32_t>>> EncodeAtMost(
      absl::string_view text, size_t max_ids, bool add_special_tokens = true) const;

  // Valid UTF-8, with U+FFFD for bytes that form no character. An id outside the vocabulary, which
  // a model with padded embeddings can emit, gives no text.
  std::string Decode(absl::Span<const int32_t> ids, bool skip_special_tokens = false) const;

  // The id of a token as tokenizer.json spells it, such as "<|im_end|>".
  std::optional<int32_t> TokenToId(absl::string_view token) const;

  // One more than the largest id, added tokens included.
  int32_t vocab_size() const;

 private:
  friend class TextStream;
  struct Tables;
  explicit Tokenizer(std::shared_ptr<const Tables> tables);

  std::shared_ptr<const Tables> tables_;
};

// Decodes ids one at a time. Every chunk is valid UTF-8, and may be empty while later ids could
// still change it. The chunks joined equal Tokenizer::Decode of all the ids.
// Threads: one caller at a time. It may outlive the Tokenizer that made it.
class TextStream {
 public:
  // With `prompt_ids`, the stream continues that text and does not repeat it: the first word keeps
  // a leading space that a decoder drops at the start of a text.
  explicit TextStream(const Tokenizer& tokenizer, bool skip_special_tokens = false,
                      absl::Span<const int32_t> prompt_ids = {});

  TextStream(TextStream&&) noexcept;
  TextStream& operator=(TextStream&&) noexcept;
  ~TextStream();

  // The text that `id` completes.
  std::string Push(int32_t id);

  // The text still held back, with U+FFFD for an unfinished character. Call it after the last id.
  std::string Finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_TOKENIZER_H_
