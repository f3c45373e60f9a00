#include <ctime>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "decode/chat/renderer.h"
#include "decode/chat/variables.h"
#include "decode/checkpoint/file.h"
#include "decode/checkpoint/json.h"
#include "reprise/decode/chat.h"

namespace reprise::decode {
namespace {

using SpecialTokenTexts = std::map<std::string, std::string>;

struct ChatSource {
  std::string origin;  // For errors.
  std::string text;
};

// By name. Only "default" and "tool_use" are ever chosen.
using ChatSources = std::map<std::string, ChatSource>;

absl::StatusOr<Json> ReadJsonFileOrEmpty(const std::string& path) {
  absl::StatusOr<Json> json = ReadJsonFile(path);
  if (CodeOf(json.status()) == Code::kNotFound) return Json::object();
  return json;
}

absl::StatusOr<ChatSources> ChatSourcesInFiles(const std::string& folder) {
  static constexpr std::pair<const char*, const char*> kFiles[] = {
      {"default", "chat_template.jinja"},
      {"default", "additional_chat_templates/default.jinja"},
      {"tool_use", "additional_chat_templates/tool_use.jinja"}};
  ChatSources sources;
  for (const auto& [name, file] : kFiles) {
    const std::string path = absl::StrCat(folder, "/", file);
    if (!PathExists(path)) continue;
    REPRISE_ASSIGN_OR_RETURN(const File opened, File::OpenRegular(path));
    REPRISE_ASSIGN_OR_RETURN(const std::string text, ReadFile(opened, jinja::kMaxTemplateBytes));
    REPRISE_RETURN_IF_ERROR(Annotate(CheckPlainText(text), path));
    sources[name] = {path, std::string{absl::StripPrefix(text, kByteOrderMark)}};
  }
  return sources;
}

// "chat_template" is a string, a list of names and templates, or an object of them.
absl::Status AddChatSources(const Json& file, const std::string& path, ChatSources* sources) {
  const Json* field = FindField(file, "chat_template");
  if (field == nullptr) return absl::OkStatus();
  const auto add = [&](const std::string& name, const Json& value) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(std::string text, JsonAs<std::string>(value, "chat_template"));
    (*sources)[name] = {absl::StrCat(path, ": chat template"), std::move(text)};
    return absl::OkStatus();
  };
  if (!field->is_structured()) return add("default", *field);
  for (const auto& entry : field->items()) {
    if (field->is_object()) {
      REPRISE_RETURN_IF_ERROR(add(entry.key(), entry.value()));
    } else {
      REPRISE_ASSIGN_OR_RETURN(const auto name, RequiredField<std::string>(entry.value(), "name"));
      REPRISE_RETURN_IF_ERROR(add(name, entry.value().value("template", Json())));
    }
  }
  return absl::OkStatus();
}

// A token is its text, or an object with that as "content". Null unsets it.
void AddSpecialTokenTexts(const Json& file, SpecialTokenTexts* tokens) {
  const auto add = [&](const std::string& name, const Json& value) {
    const Json* text = value.is_object() ? FindField(value, "content") : &value;
    if (text != nullptr && text->is_string()) (*tokens)[name] = text->get<std::string>();
    if (value.is_null()) tokens->erase(name);
  };
  for (const auto& entry : file.items()) {
    if (absl::EndsWith(entry.key(), "_token")) add(entry.key(), entry.value());
  }
  for (const char* group : {"extra_special_tokens", "model_specific_special_tokens"}) {
    const Json* named = FindField(file, group);
    if (named == nullptr || !named->is_object()) continue;
    for (const auto& entry : named->items()) add(entry.key(), entry.value());
  }
}

}  // namespace

struct ChatTemplate::State {
  struct Parsed {
    explicit Parsed(const ChatSource& source)
        : origin(source.origin), body(jinja::Budget::Run([&]() -> absl::StatusOr<jinja::Node> {
            return jinja::ParseTemplate(source.text);
          })) {}

    absl::Status status() const { return Annotate(body.status(), origin); }

    std::string origin;
    absl::StatusOr<jinja::Node> body;
  };

  static absl::StatusOr<ChatTemplate> Create(const ChatSources& sources, SpecialTokenTexts tokens) {
    auto state = std::make_shared<State>();
    state->special_tokens = std::move(tokens);
    if (sources.count("tool_use") > 0) state->for_tools.emplace(sources.at("tool_use"));
    if (sources.count("default") > 0) {
      // A fault in the template for tools is left for a chat that has some.
      REPRISE_RETURN_IF_ERROR(state->usual.emplace(sources.at("default")).status());
    }
    return ChatTemplate(std::move(state));
  }

  std::optional<Parsed> usual;
  std::optional<Parsed> for_tools;
  SpecialTokenTexts special_tokens;
};

ChatTemplate::ChatTemplate(std::shared_ptr<const State> state) : state_(std::move(state)) {}

absl::StatusOr<ChatTemplate> ChatTemplate::Load(const std::string& folder) {
  if (!IsDirectory(folder)) return Error(Code::kNotFound, folder, " is not a folder");
  const std::string config_path = folder + "/tokenizer_config.json";
  REPRISE_ASSIGN_OR_RETURN(const Json config, ReadJsonFileOrEmpty(config_path));

  REPRISE_ASSIGN_OR_RETURN(ChatSources sources, ChatSourcesInFiles(folder));
  if (sources.empty()) {
    REPRISE_RETURN_IF_ERROR(Annotate(AddChatSources(config, config_path, &sources), config_path));
  }
  if (sources.empty()) {
    const std::string path = folder + "/chat_template.json";
    REPRISE_ASSIGN_OR_RETURN(const Json file, ReadJsonFileOrEmpty(path));
    REPRISE_RETURN_IF_ERROR(Annotate(AddChatSources(file, path, &sources), path));
  }
  if (sources.empty()) {
    return Error(
        Code::kNotFound, folder, " has no chat template",
        PathExists(config_path)
            ? "; use"
            : ", and no tokenizer_config.json, which usually holds it; copy that file, use",
        " an instruction-tuned model, or give a plain prompt");
  }

  SpecialTokenTexts tokens;
  AddSpecialTokenTexts(config, &tokens);
  // transformers reads the older file only beside an older configuration, which it then overrides.
  if (!config.contains("added_tokens_decoder")) {
    REPRISE_ASSIGN_OR_RETURN(const Json map,
                             ReadJsonFileOrEmpty(folder + "/special_tokens_map.json"));
    AddSpecialTokenTexts(map, &tokens);
  }
  return State::Create(sources, std::move(tokens));
}

absl::StatusOr<ChatTemplate> ChatTemplate::Parse(absl::string_view source,
                                                 SpecialTokenTexts special_tokens) {
  return State::Create({{"default", {"chat template", std::string{source}}}},
                       std::move(special_tokens));
}

absl::StatusOr<std::string> ChatTemplate::Render(const Chat& chat) const {
  const auto& chosen =
      !chat.tools_json.empty() && state_->for_tools ? state_->for_tools : state_->usual;
  if (!chosen) {
    return Error(
        Code::kInvalidArgument,
        "none of the checkpoint's chat templates is named \"default\"; save the one to use "
        "as chat_template.jinja");
  }
  REPRISE_RETURN_IF_ERROR(chosen->status());
  bool in_template = false;
  absl::StatusOr<std::string> text = jinja::Budget::Run([&]() -> absl::StatusOr<std::string> {
    const jinja::Value variables = jinja::ChatVariables(chat, state_->special_tokens);
    in_template = true;
    return jinja::RenderTemplate(*chosen->body, variables, chat.now.value_or(std::time(nullptr)));
  });
  if (!text.ok() && in_template) return Annotate(text.status(), chosen->origin);
  return text;
}

absl::StatusOr<std::vector<int32_t>> ChatTemplate::Encode(const Chat& chat,
                                                          const Tokenizer& tokenizer) const {
  REPRISE_ASSIGN_OR_RETURN(const std::string text, Render(chat));
  return tokenizer.Encode(text, /*add_special_tokens=*/false);
}

}  // namespace reprise::decode
