// Running a parsed template.
#ifndef REPRISE_DECODE_CHAT_RENDERER_H_
#define REPRISE_DECODE_CHAT_RENDERER_H_

#include <ctime>
#include <string>

#include "decode/chat/parser.h"
#include "decode/chat/value.h"

namespace reprise::decode::jinja {

// `variables` is a dict. Call it within Budget::Run.
std::string RenderTemplate(const Node& body, const Value& variables, std::time_t now);

}  // namespace reprise::decode::jinja

#endif  // REPRISE_DECODE_CHAT_RENDERER_H_
