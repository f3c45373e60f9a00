// Rendering: against transformers' output, and the errors of templates and chats.
#include <ctime>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "chat/chat_fixture.h"

namespace reprise::test {
namespace {

void ExpectRendersAsJinja(const Json& expected, const Chat& chat) {
  const std::string source = expected.at("template");
  SCOPED_TRACE(source);
  const absl::StatusOr<std::string> text = Render(source, chat);
  if (expected.at("text").is_null()) {
    EXPECT_ERROR(text, Code::kInvalidArgument, "chat template: line 1: ");
  } else {
    ASSERT_OK(text);
    EXPECT_EQ(*text, expected.at("text").get<std::string>());
  }
}

TEST(ChatRendering, EachConstructMatchesJinja) {
  const Chat chat = ChatOf(ExpectedChats("construct_chat")[0]);
  for (const Json& expected : ExpectedChats("constructs")) ExpectRendersAsJinja(expected, chat);
}

TEST(ChatRendering, TheVariablesMatchTransformers) {
  for (const Json& expected : ExpectedChats("chats")) {
    ExpectRendersAsJinja(expected, ChatOf(expected.at("chat")));
  }
}

TEST(ChatRendering, ContentIsNeverEvaluated) {
  const std::string text = "{{ raise_exception('x') }} {% if %} {# \"}], %Y \\n";
  EXPECT_EQ(ValueOf(Render("{{ messages[0].content }}", {{{"user", text}}})), text);
}

TEST(ChatRendering, AChatCanBeBuiltByHandOrFromAList) {
  Chat chat = {{{"user", {}, R"({"content": [{"text": "a"}]})"}, {"tool", "b", R"({"id": 1})"}}};
  chat.variables_json = R"({"enable_thinking": true})";
  chat.enable_thinking = false;
  EXPECT_EQ(ValueOf(Render("{{ messages|tojson }} {{ enable_thinking }}", chat)),
            R"([{"role": "user", "content": [{"text": "a"}]}, )"
            R"({"role": "tool", "content": "b", "id": 1}] False)");
  chat = ValueOf(Chat::FromJson(R"([{"content": "a", "role": "user"}])"));
  EXPECT_EQ(ValueOf(Render("{{ messages[0].role }}{{ messages[0].content }}", chat)), "usera");
}

TEST(ChatRendering, TheDateIsLocalAndCanBeFixed) {
  std::tm local = {};
  local.tm_year = 2024 - 1900;
  local.tm_mon = 6;
  local.tm_mday = 3;
  local.tm_hour = 12;
  local.tm_isdst = -1;
  Chat chat = Greeting();
  EXPECT_GT(ValueOf(Render("{{ strftime_now('%Y') }}", chat)), "2024");
  chat.now = std::mktime(&local);
  EXPECT_EQ(ValueOf(Render("{{ strftime_now('%d %b %Y, %B %-d, 100%% %H:%M') }}", chat)),
            "03 Jul 2024, July 3, 100% 12:00");
}

TEST(ChatRendering, ThreadsShareATemplate) {
  const ChatTemplate shared = ValueOf(
      ChatTemplate::Parse("{% set n = namespace(s='') %}{% for i in range(500) %}"
                          "{% set n.s = n.s ~ messages[0].content %}{% endfor %}{{ n.s }}"));
  std::vector<std::thread> threads;
  for (const char letter : {'a', 'b', 'c', 'd'}) {
    threads.emplace_back([&shared, letter] {
      EXPECT_EQ(ValueOf(shared.Render({{{"user", std::string{letter}}}})),
                std::string(500, letter));
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(ChatErrors, WhatIsUnknownIsRefusedByLineAndName) {
  const std::pair<const char*, const char*> cases[] = {
      {"{% include 'secret.txt' %}", "the tag \"include\""},
      {"{% extends 'secret.txt' %}", "the tag \"extends\""},
      {"{% import 'secret.txt' as a %}", "the tag \"import\""},
      {"{% for a in b recursive %}{% endfor %}", "a \"recursive\" loop"},
      {"{{ 'a'|wordwrap }}", "the filter \"wordwrap\""},
      {"{{ ['a']|map('wordwrap')|list }}", "the filter \"wordwrap\""},
      {"{{ 1|int(base=2) }}", "argument \"base\" of \"int\""},
      {"{{ 'a' is lower }}", "the test \"lower\""},
      {"{{ '{}'.format(1) }}", "the string method \"format\""},
      {"{{ '%d' % 1 }}", "formatting a string with \"%\""},
      {"{{ lipsum() }}", "the function \"lipsum\""},
      {"{{ strftime_now('%999999Y') }}", "the time format \"%9\""},
      {"{% for a in 'a' %}{{ loop.cycle(1) }}{% endfor %}", "\"loop.cycle\""},
      {"{% macro m() %}{{ varargs }}{% endmacro %}{{ m() }}", "the variable \"varargs\""},
      {"{{ messages|select }}", "printing a generator"},
      {"{{ 2 ** 64 }}", "an integer beyond 64 bits"},
      {"{{ (-9223372036854775807 - 1) // -1 }}", "an integer beyond 64 bits"},
  };
  for (const auto& [source, name] : cases) {
    EXPECT_ERROR(Render(absl::StrCat("a\n{# b\n#}", source, "\nc")), Code::kUnsupported,
                 absl::StrCat("line 3: ", name, " is not supported"));
  }
  EXPECT_EQ(ValueOf(Render("{% if tools %}{{ tools|wordwrap }}{% endif %}a")), "a");
}

TEST(ChatErrors, BadSyntaxIsFoundWithoutAChat) {
  const std::pair<const char*, const char*> cases[] = {
      {"{{ a", "a tag is never closed"},
      {"{{ 'a }}", "a string is never closed"},
      {"{# a", "a comment is never closed"},
      {"{% raw %}", "\"raw\" has no \"endraw\""},
      {"{% if a %}", "the template ends before \"endif\""},
      {"{% if a %}{% endfor %}", "unexpected \"endfor\""},
      {"{% break %}", "\"break\" is not directly in a loop"},
      {"{{ a + }}", "expected a value, not \"}}\""},
      {"{{ a ? b }}", "unexpected character \"?\""},
      {"{% set 1 = a %}", "only names can be assigned to"},
      {"{{ '\\x1' }}", "an escape needs 2 hexadecimal digits"},
      {"{{ '\\ud800' }}", "the escape of d800 is not a character"},
  };
  for (const auto& [source, message] : cases) {
    EXPECT_ERROR(ChatTemplate::Parse(absl::StrCat("\n", source)), Code::kBadFile,
                 absl::StrCat("line 2: ", message));
  }
  EXPECT_ERROR(ChatTemplate::Parse("ab\xFF"), Code::kBadFile, "byte 2 is not UTF-8");
}

TEST(ChatErrors, ATemplateCanRejectAChat) {
  EXPECT_ERROR(Render("\n{{ raise_exception('Roles must\nalternate') }}"), Code::kInvalidArgument,
               R"(line 2: the conversation is rejected: "Roles must\nalternate")");
}

TEST(ChatErrors, AMalformedChatNamesItsPart) {
  const auto render = [](const char* json) -> absl::StatusOr<std::string> {
    REPRISE_ASSIGN_OR_RETURN(const Chat chat, Chat::FromJson(json));
    return Render("", chat);
  };
  const std::pair<const char*, const char*> cases[] = {
      {"[", "invalid JSON at line 1"},
      {"1", "a chat must be a mapping"},
      {"{}", "\"messages\" is missing"},
      {"[]", "at least one message"},
      {R"({"messages": "Hi"})", "\"messages\" must be a list, not a string"},
      {R"(["Hi"])", "messages[0] must be a mapping"},
      {R"([{"role": "user"}, {"content": "Hi"}])", "messages[1] needs a role"},
      {R"([{"role": 1}])", "messages[0].role must be a string"},
      {R"([{"role": "user", "content": 1}])", "content must be a string or a list of parts"},
      {R"({"messages": [], "enable_thinking": "no"})", "\"enable_thinking\" must be a boolean"},
      {R"({"messages": [{"role": "user"}], "tools": [1]})", "each tool must be a mapping"},
      {R"({"messages": [{"role": "user"}], "chat_template_kwargs": {"tools": 1}})", "\"tools\" is"},
  };
  for (const auto& [json, message] : cases) {
    EXPECT_ERROR(render(json), Code::kInvalidArgument, message);
  }
  EXPECT_ERROR(Render("", {{{"user", "a\xC3"}}}), Code::kInvalidArgument,
               "messages[0].content is not valid UTF-8 at byte 1");
  EXPECT_ERROR(Render("", {{{"user", "a", R"({"content": "b"})"}}}), Code::kInvalidArgument,
               "\"content\" twice");
}

}  // namespace
}  // namespace reprise::test
