#include "decode/tokenizer/post_processor.h"

#include <string>
#include <utility>

#include "decode/tokenizer/bpe_model.h"
#include "decode/tokenizer/component.h"

namespace reprise::decode {
namespace {

// The ids that one {"SpecialToken": {"id": name}} of a template stands for.
absl::StatusOr<std::vector<int32_t>> TemplateTokenIds(const Json& component, const Json& item) {
  REPRISE_ASSIGN_OR_RETURN(const Json* token, RequiredField<const Json*>(item, "SpecialToken"));
  REPRISE_ASSIGN_OR_RETURN(const std::string name, RequiredField<std::string>(*token, "id"));
  REPRISE_ASSIGN_OR_RETURN(const Json* table,
                           RequiredField<const Json*>(component, "special_tokens"));
  REPRISE_ASSIGN_OR_RETURN(const Json* entry, RequiredField<const Json*>(*table, name));
  REPRISE_ASSIGN_OR_RETURN(auto ids, RequiredField<std::vector<int32_t>>(*entry, "ids"));
  for (const int32_t id : ids) {
    if (id < 0 || id > kMaxTokenId) return Error(Code::kBadFile, Quoted(name), " has id ", id);
  }
  return ids;
}

absl::Status ReadTemplate(const Json& component, PostProcessor* out) {
  REPRISE_ASSIGN_OR_RETURN(const auto items,
                           RequiredField<std::vector<const Json*>>(component, "single"));
  int texts = 0;
  for (const Json* item : items) {
    if (FindField(*item, "Sequence") != nullptr) {
      ++texts;
      continue;
    }
    REPRISE_ASSIGN_OR_RETURN(const std::vector<int32_t> ids, TemplateTokenIds(component, *item));
    std::vector<int32_t>& side = texts == 0 ? out->before : out->after;
    side.insert(side.end(), ids.begin(), ids.end());
  }
  if (texts != 1) return NotSupported("a template that does not hold the text exactly once");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<PostProcessor> PostProcessor::Parse(const Json& tokenizer) {
  PostProcessor parsed;
  bool has_template = false;
  REPRISE_RETURN_IF_ERROR(ForEachComponent(tokenizer, "post_processor", "processors",
                                           [&](const std::string& type, const Json& component) {
                                             if (type == "ByteLevel") return absl::OkStatus();
                                             if (type != "TemplateProcessing") {
                                               return NotSupported("this type");
                                             }
                                             if (std::exchange(has_template, true)) {
                                               return NotSupported("a second template");
                                             }
                                             return ReadTemplate(component, &parsed);
                                           }));
  return parsed;
}

}  // namespace reprise::decode
