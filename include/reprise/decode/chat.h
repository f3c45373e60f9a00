// Conversations to prompts, through a checkpoint's own Jinja chat template.
// It runs on the host, and is no part of a capture.
#ifndef REPRISE_DECODE_CHAT_H_
#define REPRISE_DECODE_CHAT_H_

#include <cstdint>
#include <ctime>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "reprise/decode/tokenizer.h"
#include "reprise/status.h"

namespace reprise::decode {

// {"user", "Hello"} is a whole message. All text is UTF-8, and is never evaluated as a template.
struct ChatMessage {
  std::string role;
  std::optional<std::string> content = {};
  // Empty, or a JSON object of further fields, such as "reasoning_content" and "tool_calls".
  // Content that is a list of parts goes here too, as "content". Null fields are dropped.
  std::string fields_json = {};
};

struct Chat {
  // From a JSON list of messages, or an object with "messages" and any of "tools",
  // "add_generation_prompt", "enable_thinking" and "chat_template_kwargs" (the variables). Other
  // members are ignored, so a whole request can be passed. Pass the text as it was written:
  // templates print members in their order, which many JSON libraries lose.
  static absl::StatusOr<Chat> FromJson(absl::string_view json);

  std::vector<ChatMessage> messages;
  // Empty, or a JSON list of the tools' schemas.
  std::string tools_json = {};
  // Ends the prompt with the start of the assistant's turn.
  bool add_generation_prompt = true;
  // Unset leaves the choice to the template. One without the switch ignores it.
  std::optional<bool> enable_thinking = {};
  // Empty, or a JSON object of further variables for the template, such as "documents".
  std::string variables_json = {};
  // For templates that print the date, which they do in local time. Unset is the present.
  std::optional<std::time_t> now = {};
};

// Gives what transformers' apply_chat_template gives. A template cannot reach files, and its time
// and memory are bounded; docs/chat.md lists the limits and the part of Jinja that is understood.
// Copies share one parsed template. Threads: every method may be called concurrently.
class ChatTemplate {
 public:
  // Reads the template and the special tokens of the checkpoint in `folder`. kNotFound if it has no
  // template, as base models do not; kBadFile or kUnsupported, with the line, if it does not parse.
  static absl::StatusOr<ChatTemplate> Load(const std::string& folder);

  // The same from a template's text. `special_tokens` maps names such as "bos_token" to their text.
  static absl::StatusOr<ChatTemplate> Parse(absl::string_view source,
                                            std::map<std::string, std::string> special_tokens = {});

  // The prompt's text. kInvalidArgument if `chat` is malformed or empty, if the template rejects it
  // or fails on it, or at a limit; kUnsupported, with line and name, on reaching an unknown filter,
  // test, method or function.
  absl::StatusOr<std::string> Render(const Chat& chat) const;

  // The prompt's ids: that text, encoded without adding a second BOS. As in transformers, a special
  // token that a message spells out becomes that token.
  absl::StatusOr<std::vector<int32_t>> Encode(const Chat& chat, const Tokenizer& tokenizer) const;

 private:
  struct State;
  explicit ChatTemplate(std::shared_ptr<const State> state);

  std::shared_ptr<const State> state_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_CHAT_H_
