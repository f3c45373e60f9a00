#include "request_file.h"

#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "decode/checkpoint/json.h"
#include "output.h"
#include "text_flags.h"

namespace reprise::tool {
namespace {

using decode::Json;

template <class T, class Target>
absl::Status ReadInto(Target& target, const Json& value, const std::string& key) {
  REPRISE_ASSIGN_OR_RETURN(target, decode::JsonAs<T>(value, key));
  return absl::OkStatus();
}

absl::Status ReadPromptMember(absl::string_view line, const std::string& key, const Json& value,
                              Prompt& prompt) {
  if (key == "prompt") return ReadInto<std::string>(prompt.content, value, key);
  if (key == "prompt_ids") return ReadInto<std::vector<int32_t>>(prompt.content, value, key);
  if (key == "messages") {
    // From the text, since templates print members in the order in which they were written.
    REPRISE_ASSIGN_OR_RETURN(prompt.content, decode::Chat::FromJson(line));
    return absl::OkStatus();
  }
  REPRISE_ASSIGN_OR_RETURN(const std::string path, decode::JsonAs<std::string>(value, key));
  REPRISE_ASSIGN_OR_RETURN(prompt.content, ReadTextFile(path));
  return absl::OkStatus();
}

// Nothing for a key that is not a setting.
std::optional<absl::Status> ReadSetting(const std::string& key, const Json& value, Order& order) {
  decode::Request& request = order.request;
  if (key == "max_tokens") return ReadInto<int64_t>(order.max_tokens, value, key);
  if (key == "temperature") return ReadInto<float>(request.temperature, value, key);
  if (key == "top_k") return ReadInto<int64_t>(request.top_k, value, key);
  if (key == "top_p") return ReadInto<float>(request.top_p, value, key);
  if (key == "min_p") return ReadInto<float>(request.min_p, value, key);
  if (key == "repetition_penalty") return ReadInto<float>(request.repetition_penalty, value, key);
  if (key == "presence_penalty") return ReadInto<float>(request.presence_penalty, value, key);
  if (key == "frequency_penalty") return ReadInto<float>(request.frequency_penalty, value, key);
  if (key == "end_tokens") return ReadInto<std::vector<int32_t>>(request.end_tokens, value, key);
  if (key == "ignore_eos") return ReadInto<bool>(request.ignore_eos, value, key);
  if (key == "chat") return ReadInto<bool>(order.prompt.chat, value, key);
  if (key == "system") return ReadInto<std::string>(order.prompt.system, value, key);
  if (key == "thinking" || key == "enable_thinking") {
    return ReadInto<bool>(order.prompt.thinking, value, key);
  }
  if (key == "stop") {
    const Json list = value.is_string() ? Json::array({value}) : value;
    return ReadInto<std::vector<std::string>>(request.stop, list, key);
  }
  if (key != "seed") return std::nullopt;
  // A table with gaps in a column writes its whole numbers as 7.0.
  if (!value.is_number_unsigned() && decode::JsonAs<int64_t>(value, key).value_or(-1) < 0) {
    return Error(Code::kBadFile, "\"seed\" is ", decode::DescribeJson(value),
                 ", but must be a whole number from 0 up");
  }
  request.seed = value.get<uint64_t>();
  return absl::OkStatus();
}

absl::Status ReadOrder(absl::string_view line, Order& order, std::set<std::string>& unknown) {
  const std::set<std::string> prompts = {"prompt", "prompt_file", "prompt_ids", "messages"};
  const std::set<std::string> of_messages = {"tools", "add_generation_prompt",
                                             "chat_template_kwargs"};
  const absl::StatusOr<Json> parsed = decode::ParseJson(line);
  if (!parsed.ok()) {
    // The parser's line is not the file's.
    return Error(Code::kBadFile,
                 absl::StrReplaceAll(parsed.status().message(), {{"line 1, ", ""}}));
  }
  const Json& object = *parsed;
  if (!object.is_object()) return Error(Code::kBadFile, "a request must be a JSON object");
  order.id = object.value("id", Json());
  // The line's own switch wins over the flag's, also where the template takes it as a variable.
  const Json* variables = decode::FindField(object, "chat_template_kwargs");
  const bool has_messages = decode::FindField(object, "messages") != nullptr;
  if (has_messages && variables != nullptr && variables->contains("enable_thinking")) {
    order.prompt.thinking.reset();
  }
  int given = 0;
  for (const auto& member : object.items()) {
    const std::string& key = member.key();
    if (member.value().is_null() || key == "id") continue;
    if (prompts.count(key) != 0) {
      ++given;
      REPRISE_RETURN_IF_ERROR(ReadPromptMember(line, key, member.value(), order.prompt));
    } else if (const std::optional<absl::Status> read = ReadSetting(key, member.value(), order)) {
      REPRISE_RETURN_IF_ERROR(*read);
    } else if (of_messages.count(key) == 0 || !has_messages) {
      unknown.insert(decode::Quoted(key));
    }
  }
  if (given == 1) return absl::OkStatus();
  return Error(Code::kBadFile, "a request needs exactly one of ", absl::StrJoin(prompts, ", "));
}

}  // namespace

absl::StatusOr<std::vector<Order>> ReadRequestFile(const std::string& path, const Order& defaults) {
  REPRISE_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path));
  std::vector<Order> orders;
  std::set<std::string> unknown;
  size_t number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    Order& order = orders.emplace_back(defaults);
    order.line = number;
    order.error = ReadOrder(line, order, unknown);
  }
  if (orders.empty()) {
    return Error(Code::kBadFile, path, " has no requests; write a JSON object on each line");
  }
  if (!unknown.empty()) {
    PrintNote("note: ignoring these members of requests: " + absl::StrJoin(unknown, ", "));
  }
  return orders;
}

}  // namespace reprise::tool
