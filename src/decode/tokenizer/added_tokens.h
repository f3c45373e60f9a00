// Tokens that are matched whole in the text, before BPE sees it.
#ifndef REPRISE_DECODE_TOKENIZER_ADDED_TOKENS_H_
#define REPRISE_DECODE_TOKENIZER_ADDED_TOKENS_H_

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "decode/checkpoint/json.h"
#include "decode/tokenizer/bpe_model.h"
#include "reprise/status.h"

namespace reprise::decode {

struct AddedToken {
  int32_t id = kNoToken;
  std::string text;          // As it is matched and decoded: normalized, if `normalized`.
  bool special = false;      // Decoding can skip it.
  bool normalized = false;   // Matched after the normalizer has run, not before.
  bool single_word = false;  // Not matched beside a word character.
  bool lstrip = false;       // Swallows the white space before it.
  bool rstrip = false;       // Swallows the white space after it.
};

// Finds added tokens in text: the leftmost first, and there the longest.
class AddedTokenFinder {
 public:
  void Add(const AddedToken& token);

  // Visits the tokens and the text between them, in order. `text` is valid UTF-8.
  absl::Status Split(absl::string_view text, absl::FunctionRef<void(int32_t id)> on_token,
                     absl::FunctionRef<absl::Status(absl::string_view part)> on_text) const;

 private:
  // The longest token that `text` starts with, or null.
  const AddedToken* Match(absl::string_view text) const;

  // A trie whose root is node 0. A child is keyed by its parent's number and a byte.
  absl::flat_hash_map<size_t, size_t> children_;
  absl::flat_hash_map<size_t, AddedToken> token_at_;
  std::bitset<256> first_bytes_;
};

// The added tokens by their spelling in the file.
using AddedTokens = std::map<std::string, AddedToken>;

// Adds one entry of "added_tokens" or "added_tokens_decoder", or updates the flags of a known one.
// As in `tokenizers`, its id is that of the vocabulary, or else `*next_id`, which then goes up.
absl::Status ReadAddedToken(const Json& entry, const BpeModel& model, int32_t* next_id,
                            AddedTokens* tokens);

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_TOKENIZER_ADDED_TOKENS_H_
