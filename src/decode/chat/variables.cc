#include "decode/chat/variables.h"

#include <optional>
#include <utility>

#include "decode/chat/builtins.h"
#include "decode/chat/printing.h"
#include "decode/checkpoint/json.h"
#include "decode/tokenizer/utf8.h"

namespace reprise::decode {
namespace jinja {
namespace {

Value CheckedKind(const Value& value, Kind kind, absl::string_view name) {
  if (value.Is(kind)) return value;
  Fail(name, " must be ", Value::Sequence(kind, {}).Describe(), ", not ", value.Describe());
}

Value CheckedText(absl::string_view text, absl::string_view name) {
  if (const size_t valid = ValidUtf8Length(text); valid != text.size()) {
    Fail(name, " is not valid UTF-8 at byte ", valid);
  }
  return Value::String(text);
}

// The member, unless it is absent or null.
std::optional<Value> Member(const Value& dict, absl::string_view key) {
  const Value* found = dict.Find(key);
  return found == nullptr || found->Is(Kind::kNone) ? std::optional<Value>() : *found;
}

void Put(Values* dict, absl::string_view key, const Value& value) {
  dict->insert(dict->end(), {Value::String(key), value});
}

// The keys and values of a JSON object, or of no text.
Values MembersOfJson(const std::string& json, absl::string_view name) {
  return json.empty() ? Values()
                      : CheckedKind(ValueFromJson(json, name), Kind::kDict, name).items();
}

Value MessageValue(const ChatMessage& message, const std::string& name) {
  if (message.role.empty()) Fail(name, " needs a role, such as \"user\"");
  Values items;
  Put(&items, "role", CheckedText(message.role, name + ".role"));
  if (message.content) Put(&items, "content", CheckedText(*message.content, name + ".content"));
  const Values fields = MembersOfJson(message.fields_json, name + ".fields_json");
  for (size_t i = 0; i < fields.size(); i += 2) {
    const absl::string_view key = fields[i].text();
    if (fields[i + 1].Is(Kind::kNone)) continue;
    if (key == "role" || (key == "content" && message.content)) {
      Fail(name, " has ", Quoted(key), " twice; leave it out of fields_json");
    }
    if (key == "content" && !fields[i + 1].IsString() && !fields[i + 1].Is(Kind::kList)) {
      Fail(name, ".content must be a string or a list of parts, not ", fields[i + 1].Describe());
    }
    Put(&items, key, fields[i + 1]);
  }
  // Reasoning goes by three names, and transformers fills in the two that templates read.
  Value dict = Value::Dict(items);
  for (const char* key : {"reasoning_content", "thinking", "reasoning"}) {
    if (const std::optional<Value> reasoning = Member(dict, key)) {
      items.insert(items.begin(), {Value::String("thinking"), *reasoning});
      Put(&items, "reasoning_content", *reasoning);
      return Value::Dict(items);
    }
  }
  return dict;
}

ChatMessage MessageFromValue(const Value& value, const std::string& name) {
  CheckedKind(value, Kind::kDict, name);
  ChatMessage message;
  Values fields;
  for (size_t i = 0; i < value.items().size(); i += 2) {
    const absl::string_view key = value.items()[i].text();
    const Value& field = value.items()[i + 1];
    if (key == "role") {
      message.role = ToText(CheckedKind(field, Kind::kString, name + ".role"));
    } else if (key == "content" && field.IsString()) {
      message.content = ToText(field);
    } else {
      Put(&fields, key, field);
    }
  }
  if (!fields.empty()) message.fields_json = ToJson(Value::Dict(fields));
  return message;
}

Chat ChatFromValue(const Value& value) {
  const Value request = value.Is(Kind::kList) ? Value::Dict({Value::String("messages"), value})
                                              : CheckedKind(value, Kind::kDict, "a chat");
  const auto member = [&](const char* key, Kind kind) {
    const std::optional<Value> found = Member(request, key);
    return found ? CheckedKind(*found, kind, Quoted(key)) : found;
  };
  const std::optional<Value> messages = member("messages", Kind::kList);
  if (!messages) Fail("\"messages\" is missing");
  Chat chat;
  for (const Value& message : messages->items()) {
    chat.messages.push_back(
        MessageFromValue(message, absl::StrCat("messages[", chat.messages.size(), "]")));
  }
  if (auto tools = member("tools", Kind::kList)) chat.tools_json = ToJson(*tools);
  if (auto add = member("add_generation_prompt", Kind::kBool)) {
    chat.add_generation_prompt = add->IsTrue();
  }
  if (auto think = member("enable_thinking", Kind::kBool)) chat.enable_thinking = think->IsTrue();
  if (auto more = member("chat_template_kwargs", Kind::kDict)) chat.variables_json = ToJson(*more);
  return chat;
}

}  // namespace

Value ChatVariables(const Chat& chat, const std::map<std::string, std::string>& special_tokens) {
  if (chat.messages.empty()) Fail("a chat needs at least one message");
  Values variables;
  for (const auto& [name, text] : special_tokens) Put(&variables, name, CheckedText(text, name));
  Put(&variables, "documents", Value::None());

  const Values more = MembersOfJson(chat.variables_json, "variables_json");
  for (size_t i = 0; i < more.size(); i += 2) {
    if (IsOneOf(more[i].text(), {"messages", "tools", "add_generation_prompt"})) {
      Fail(Quoted(more[i].text()), " is a setting of the chat, and cannot be among its variables");
    }
    Put(&variables, more[i].text(), more[i + 1]);
  }

  Values messages;
  messages.reserve(chat.messages.size());
  for (const ChatMessage& message : chat.messages) {
    messages.push_back(MessageValue(message, absl::StrCat("messages[", messages.size(), "]")));
  }
  Put(&variables, "messages", Value::Sequence(Kind::kList, std::move(messages)));

  const Value tools = chat.tools_json.empty() ? Value::None()
                                              : CheckedKind(ValueFromJson(chat.tools_json, "tools"),
                                                            Kind::kList, "tools");
  for (const Value& tool : tools.items()) CheckedKind(tool, Kind::kDict, "each tool");
  Put(&variables, "tools", tools);
  Put(&variables, "add_generation_prompt", Value::Bool(chat.add_generation_prompt));
  if (chat.enable_thinking) Put(&variables, "enable_thinking", Value::Bool(*chat.enable_thinking));
  return Value::Dict(variables);
}

}  // namespace jinja

absl::StatusOr<Chat> Chat::FromJson(absl::string_view json) {
  return jinja::Budget::Run([&]() -> absl::StatusOr<Chat> {
    return jinja::ChatFromValue(jinja::ValueFromJson(json, "the chat"));
  });
}

}  // namespace reprise::decode
