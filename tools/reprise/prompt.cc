#include "prompt.h"

#include <utility>

namespace reprise::tool {

PromptEncoder::PromptEncoder(std::string folder)
    : folder_(std::move(folder)), tokenizer_(decode::Tokenizer::Load(folder_)) {}

absl::StatusOr<std::vector<int32_t>> PromptEncoder::Encode(const Prompt& prompt) {
  if (const auto* ids = std::get_if<std::vector<int32_t>>(&prompt.content)) return *ids;
  if (!tokenizer_.ok()) {
    return Error(CodeOf(tokenizer_.status()), tokenizer_.status().message(),
                 " (--prompt-ids needs no tokenizer)");
  }
  decode::Chat chat;
  if (const auto* text = std::get_if<std::string>(&prompt.content)) {
    if (!prompt.chat && !prompt.system && !prompt.thinking) return tokenizer_->Encode(*text);
    chat.messages = {{"user", *text}};
  } else {
    chat = std::get<decode::Chat>(prompt.content);
  }
  if (prompt.system && !chat.messages.empty() && chat.messages[0].role != "system") {
    chat.messages.insert(chat.messages.begin(), {"system", prompt.system});
  }
  if (!chat.enable_thinking) chat.enable_thinking = prompt.thinking;
  if (!template_) template_ = decode::ChatTemplate::Load(folder_);
  REPRISE_RETURN_IF_ERROR(template_->status());
  return (*template_)->Encode(chat, *tokenizer_);
}

}  // namespace reprise::tool
