// A prompt as a user gives it, and its token ids.
#ifndef REPRISE_TOOLS_REPRISE_PROMPT_H_
#define REPRISE_TOOLS_REPRISE_PROMPT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "reprise/decode/chat.h"
#include "reprise/decode/tokenizer.h"

namespace reprise::tool {

// Of a prompt's file, or of a request's line. It is millions of tokens, and a chat's limit too.
inline constexpr size_t kMaxPromptBytes = size_t{16} << 20;

struct Prompt {
  // Ids are taken as they are, whatever the rest says.
  std::variant<std::string, std::vector<int32_t>, decode::Chat> content;
  // Each of these makes a text the user's message in a chat.
  bool chat = false;
  std::optional<std::string> system = std::nullopt;  // Unless the chat begins with its own.
  std::optional<bool> thinking = std::nullopt;       // Likewise, unless it has its own switch.
  std::string file = {};                             // That the text came from, for errors.
};

// A checkpoint need have only what its prompts use: ids need no tokenizer, and text no template.
class PromptEncoder {
 public:
  explicit PromptEncoder(std::string folder);

  const absl::StatusOr<decode::Tokenizer>& tokenizer() const { return tokenizer_; }
  // Nothing for a text of more than `max_ids`.
  absl::StatusOr<std::optional<std::vector<int32_t>>> Encode(const Prompt& prompt,
                                                             size_t max_ids = SIZE_MAX);

 private:
  std::string folder_;
  absl::StatusOr<decode::Tokenizer> tokenizer_;
  std::optional<absl::StatusOr<decode::ChatTemplate>> template_;  // Read when first needed.
};

}  // namespace reprise::tool

#endif  // REPRISE_TOOLS_REPRISE_PROMPT_H_
