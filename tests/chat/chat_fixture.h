// What the chat tests share.
#ifndef REPRISE_TESTS_CHAT_CHAT_FIXTURE_H_
#define REPRISE_TESTS_CHAT_CHAT_FIXTURE_H_

#include <string>

#include "decode/checkpoint/json.h"
#include "reprise/decode/chat.h"
#include "support/test_support.h"

namespace reprise::test {

using decode::Chat;
using decode::ChatTemplate;
using decode::Json;

inline Json ExpectedChats(const std::string& group) {
  Json cases = ValueOf(decode::ReadJsonFile(REPRISE_CHAT_EXPECTED)).at(group);
  EXPECT_FALSE(cases.empty());
  return cases;
}

inline Chat ChatOf(const Json& text) { return ValueOf(Chat::FromJson(text.get<std::string>())); }

inline Chat Greeting() { return {{{"user", "Hi"}}}; }

inline absl::StatusOr<std::string> Render(const std::string& source,
                                          const Chat& chat = Greeting()) {
  REPRISE_ASSIGN_OR_RETURN(
      const ChatTemplate parsed,
      ChatTemplate::Parse(source, {{"bos_token", "<s>"}, {"eos_token", "</s>"}}));
  return parsed.Render(chat);
}

}  // namespace reprise::test

#endif  // REPRISE_TESTS_CHAT_CHAT_FIXTURE_H_
