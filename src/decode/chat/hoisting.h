// Jinja decides whose a variable is before it runs. A name that a block sets, with no condition and
// before any mention there or around it, is undefined from the start of that block: a loop or macro
// that reads it early does not see the caller's variable of that name.
#ifndef REPRISE_DECODE_CHAT_HOISTING_H_
#define REPRISE_DECODE_CHAT_HOISTING_H_

#include "decode/chat/parser.h"

namespace reprise::decode::jinja {

// Starts each block of the template with statements that make such names undefined.
void HoistVariables(Node* body);

}  // namespace reprise::decode::jinja

#endif  // REPRISE_DECODE_CHAT_HOISTING_H_
