// A Chat as the variables that transformers gives a template.
#ifndef REPRISE_DECODE_CHAT_VARIABLES_H_
#define REPRISE_DECODE_CHAT_VARIABLES_H_

#include <map>
#include <string>

#include "decode/chat/value.h"
#include "reprise/decode/chat.h"

namespace reprise::decode::jinja {

// A dict. Call it within Budget::Run.
Value ChatVariables(const Chat& chat, const std::map<std::string, std::string>& special_tokens);

}  // namespace reprise::decode::jinja

#endif  // REPRISE_DECODE_CHAT_VARIABLES_H_
