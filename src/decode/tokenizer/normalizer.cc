#include "decode/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "decode/tokenizer/component.h"
#include "decode/tokenizer/pattern.h"

namespace reprise::decode {
namespace {

absl::Status AppendInUnicodeForm(absl::string_view text, int form, std::string* out) {
  utf8proc_uint8_t* mapped = nullptr;
  const utf8proc_ssize_t length =
      utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                   static_cast<utf8proc_ssize_t>(text.size()), &mapped,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | form));
  const std::unique_ptr<utf8proc_uint8_t, void (*)(void*)> owner(mapped, std::free);
  if (length < 0) {
    return Error(Code::kInvalidArgument, "cannot normalize the text: ", utf8proc_errmsg(length));
  }
  out->append(reinterpret_cast<const char*>(mapped), length);
  return absl::OkStatus();
}

Normalizer::Step UnicodeFormStep(int form) {
  return [form](std::string* text) {
    if (std::all_of(text->begin(), text->end(), absl::ascii_isascii)) return absl::OkStatus();
    // utf8proc 2.8 drops U+11A7 after a Hangul syllable. It combines with nothing, so go around it.
    static constexpr char kJungseongOYae[] = "\xE1\x86\xA7";
    std::string normalized;
    const char* separator = "";
    for (const absl::string_view part : absl::StrSplit(*text, kJungseongOYae)) {
      normalized += std::exchange(separator, kJungseongOYae);
      REPRISE_RETURN_IF_ERROR(AppendInUnicodeForm(part, form, &normalized));
    }
    *text = std::move(normalized);
    return absl::OkStatus();
  };
}

absl::StatusOr<Normalizer::Step> PrependStep(const Json& component) {
  REPRISE_ASSIGN_OR_RETURN(std::string prefix, RequiredField<std::string>(component, "prepend"));
  return Normalizer::Step([prefix](std::string* text) {
    if (!text->empty()) text->insert(0, prefix);
    return absl::OkStatus();
  });
}

absl::StatusOr<Normalizer::Step> ReplaceStep(const Json& component) {
  REPRISE_ASSIGN_OR_RETURN(Pattern pattern, Pattern::Parse(component));
  REPRISE_ASSIGN_OR_RETURN(std::string content, RequiredField<std::string>(component, "content"));
  return Normalizer::Step([pattern, content](std::string* text) {
    std::string replaced;
    absl::Status status = pattern.Partition(*text, [&](absl::string_view part, bool is_match) {
      absl::StrAppend(&replaced, is_match ? content : part);
      return absl::OkStatus();
    });
    *text = std::move(replaced);
    return status;
  });
}

absl::StatusOr<Normalizer::Step> ParseNormalizerStep(const std::string& type,
                                                     const Json& component) {
  if (type == "NFC") return UnicodeFormStep(UTF8PROC_COMPOSE);
  if (type == "NFD") return UnicodeFormStep(UTF8PROC_DECOMPOSE);
  if (type == "NFKC") return UnicodeFormStep(UTF8PROC_COMPOSE | UTF8PROC_COMPAT);
  if (type == "NFKD") return UnicodeFormStep(UTF8PROC_DECOMPOSE | UTF8PROC_COMPAT);
  if (type == "Prepend") return PrependStep(component);
  if (type == "Replace") return ReplaceStep(component);
  return NotSupported("this type");
}

}  // namespace

absl::StatusOr<Normalizer> Normalizer::Parse(const Json& tokenizer) {
  Normalizer normalizer;
  REPRISE_RETURN_IF_ERROR(ForEachComponent(
      tokenizer, "normalizer", "normalizers", [&](const std::string& type, const Json& component) {
        REPRISE_ASSIGN_OR_RETURN(normalizer.steps_.emplace_back(),
                                 ParseNormalizerStep(type, component));
        return absl::OkStatus();
      }));
  return normalizer;
}

absl::StatusOr<std::string> Normalizer::Apply(absl::string_view text) const {
  std::string normalized(text);
  for (const Step& step : steps_) REPRISE_RETURN_IF_ERROR(step(&normalized));
  return normalized;
}

}  // namespace reprise::decode
