#include "prompt.h"

#include <utility>

namespace reprise::tool {

PromptEncoder::PromptEncoder(std::string folder)
    : folder_(std::move(folder)), tokenizer_(decode::Tokenizer::Load(folder_)) {}

absl::StatusOr<std::optional<std::vector<int32_t>>> PromptEncoder::Encode(const Prompt& prompt,
                                                                          size_t max_ids) {
  if (const auto* ids = std::get_if<std::vector<int32_t>>(&prompt.content)) return *ids;
  if (!tokenizer_.ok()) {
    return Error(CodeOf(tokenizer_.status()), tokenizer_.status().message(),
                 " (--prompt-ids needs no tokenizer)");
  }
  const auto naming_file = [&](auto result) -> decltype(result) {
    if (result.ok() || prompt.file.empty()) return result;
    return Annotate(result.status(), prompt.file);
  };
  decode::Chat chat;
  if (const auto* text = std::get_if<std::string>(&prompt.content)) {
    if (!prompt.chat && !prompt.system && !prompt.thinking) {
      return naming_file(tokenizer_->EncodeAtMost(*text, max_ids));
    }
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
  REPRISE_ASSIGN_OR_RETURN(const std::string rendered, naming_file((*template_)->Render(chat)));
  return tokenizer_->EncodeAtMost(rendered, max_ids, /*add_special_tokens=*/false);
}

}  // namespace reprise::tool
