#include "decode/tokenizer/component.h"

#include "decode/tokenizer/utf8.h"

namespace reprise::decode {
namespace {

absl::Status VisitComponent(
    const Json& component, absl::string_view list_key,
    absl::FunctionRef<absl::Status(const std::string&, const Json&)> visit) {
  REPRISE_ASSIGN_OR_RETURN(const std::string type, RequiredField<std::string>(component, "type"));
  if (type != "Sequence") return Annotate(visit(type, component), Quoted(type));
  REPRISE_ASSIGN_OR_RETURN(const auto members,
                           RequiredField<std::vector<const Json*>>(component, list_key));
  for (const Json* member : members) {
    REPRISE_RETURN_IF_ERROR(VisitComponent(*member, list_key, visit));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ForEachComponent(
    const Json& tokenizer, absl::string_view stage, absl::string_view list_key,
    absl::FunctionRef<absl::Status(const std::string&, const Json&)> visit) {
  const Json* component = FindField(tokenizer, stage);
  if (component == nullptr) return absl::OkStatus();
  return Annotate(VisitComponent(*component, list_key, visit), stage);
}

absl::Status NotSupported(absl::string_view what) {
  return Error(Code::kUnsupported, what,
               " is not supported; tokenize elsewhere and pass token ids instead");
}

absl::StatusOr<Metaspace> Metaspace::Parse(const Json& component) {
  Metaspace parsed;
  REPRISE_ASSIGN_OR_RETURN(parsed.marker, RequiredField<std::string>(component, "replacement"));
  if (parsed.marker.empty() || FirstCharacter(parsed.marker).length != parsed.marker.size()) {
    return Error(Code::kBadFile, "\"replacement\" must be one character");
  }
  REPRISE_ASSIGN_OR_RETURN(parsed.split, FieldOr(component, "split", true));
  // Older files have only add_prefix_space.
  REPRISE_ASSIGN_OR_RETURN(const bool prefix, FieldOr(component, "add_prefix_space", true));
  REPRISE_ASSIGN_OR_RETURN(const std::string scheme,
                           FieldOr<std::string>(component, "prepend_scheme", "always"));
  if (scheme == "never" || !prefix) {
    parsed.prepend = Prepend::kNever;
  } else if (scheme == "first") {
    parsed.prepend = Prepend::kFirst;
  } else if (scheme != "always") {
    return NotSupported("prepend_scheme " + Quoted(scheme));
  }
  return parsed;
}

}  // namespace reprise::decode
