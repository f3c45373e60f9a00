#include "request_file.h"

#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "decode/checkpoint/json.h"

namespace reprise::tool {
namespace {

using decode::Json;

constexpr size_t kMaxNotedMembers = 10;

template <class T, class Target>
absl::Status ReadInto(Target& target, const Json& value, const std::string& key) {
  REPRISE_ASSIGN_OR_RETURN(target, decode::JsonAs<T>(value, key));
  return absl::OkStatus();
}

absl::Status ReadPromptMember(absl::string_view line, const std::string& key, const Json& value,
                              ReadText read_text, Prompt& prompt) {
  if (key == "prompt") return ReadInto<std::string>(prompt.content, value, key);
  if (key == "prompt_ids") return ReadInto<std::vector<int32_t>>(prompt.content, value, key);
  if (key == "messages") {
    // From the text, since templates print members in the order in which they were written.
    REPRISE_ASSIGN_OR_RETURN(prompt.content, decode::Chat::FromJson(line));
    return absl::OkStatus();
  }
  REPRISE_ASSIGN_OR_RETURN(const std::string path, decode::JsonAs<std::string>(value, key));
  // The system would end the name there, and so open another file.
  if (path.find('\0') != std::string::npos) {
    return Error(Code::kBadFile, "\"prompt_file\" is ", decode::Quoted(path), ", which is no path");
  }
  REPRISE_ASSIGN_OR_RETURN(prompt.content, read_text(path, kMaxPromptBytes));
  prompt.file = path;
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

absl::Status ReadOrder(absl::string_view line, ReadText read_text, Order& order,
                       std::set<std::string>& unknown) {
  if (line.size() > kMaxPromptBytes) {
    return Error(Code::kBadFile, "the request is longer than the limit of ", kMaxPromptBytes,
                 " bytes");
  }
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
  if (!object.is_object()) {
    return Error(Code::kBadFile, "a request must be a JSON object",
                 object.is_array() ? "; put each on a line of its own, as `jq -c '.[]'` does" : "");
  }
  if (const Json* id = decode::FindField(object, "id")) order.id = id->dump();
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
      REPRISE_RETURN_IF_ERROR(ReadPromptMember(line, key, member.value(), read_text, order.prompt));
    } else if (const std::optional<absl::Status> read = ReadSetting(key, member.value(), order)) {
      REPRISE_RETURN_IF_ERROR(*read);
    } else if ((of_messages.count(key) == 0 || !has_messages) &&
               unknown.size() < kMaxNotedMembers) {
      unknown.insert(decode::Quoted(key));
    }
  }
  if (given == 1) return absl::OkStatus();
  return Error(Code::kBadFile, "a request needs exactly one of ", absl::StrJoin(prompts, ", "));
}

// What is wrong with the file as a whole, before any line takes memory.
absl::StatusOr<size_t> CountRequests(const std::string& path, absl::string_view text) {
  size_t count = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    const absl::string_view stripped = absl::StripAsciiWhitespace(line);
    if (++count == 1 && (stripped == "[" || stripped == "{")) {
      return Error(Code::kBadFile, path,
                   " spreads JSON over several lines; write each request on a line of its own, as "
                   "`jq -c ",
                   stripped == "[" ? "'.[]'" : ".", "` does");
    }
    if (count > kMaxRequests) {
      return Error(Code::kBadFile, path, " has more than the limit of ", kMaxRequests,
                   " requests; split it");
    }
  }
  if (count > 0) return count;
  return Error(Code::kBadFile, path, " has no requests; write a JSON object on each line");
}

}  // namespace

absl::StatusOr<RequestFile> ReadRequestFile(const std::string& path, const Order& defaults,
                                            ReadText read) {
  REPRISE_ASSIGN_OR_RETURN(const std::string text, read(path, decode::kMaxTextFileBytes));
  REPRISE_ASSIGN_OR_RETURN(const size_t count, CountRequests(path, text));
  size_t total_bytes = text.size();
  const auto read_prompt = [&](const std::string& prompt_path, size_t max_bytes) {
    absl::StatusOr<std::string> prompt = read(prompt_path, max_bytes);
    if (prompt.ok()) total_bytes += prompt->size();
    return prompt;
  };
  RequestFile file;
  file.orders.reserve(count);
  size_t number = 0;
  for (const absl::string_view line : absl::StrSplit(text, '\n')) {
    ++number;
    if (absl::StripAsciiWhitespace(line).empty()) continue;
    Order& order = file.orders.emplace_back(defaults);
    order.line = number;
    order.error = ReadOrder(line, read_prompt, order, file.unknown_members);
    if (total_bytes > decode::kMaxTextFileBytes) {
      return Error(Code::kBadFile, path, " and its prompt files are longer than the limit of ",
                   decode::kMaxTextFileBytes, " bytes; split it before line ", number);
    }
  }
  return file;
}

}  // namespace reprise::tool
