// What the stages of tokenizer.json share: each is null, one component, or a Sequence of them.
#ifndef REPRISE_DECODE_TOKENIZER_COMPONENT_H_
#define REPRISE_DECODE_TOKENIZER_COMPONENT_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "decode/checkpoint/json.h"
#include "reprise/status.h"

namespace reprise::decode {

// Visits the components of `stage` in order. A Sequence lists its own under `list_key`. Errors name
// the stage and the component.
absl::Status ForEachComponent(
    const Json& tokenizer, absl::string_view stage, absl::string_view list_key,
    absl::FunctionRef<absl::Status(const std::string& type, const Json& component)> visit);

// kUnsupported: "<what> is not supported".
absl::Status NotSupported(absl::string_view what);

// The settings of Metaspace, which is both a pre-tokenizer and a decoder.
struct Metaspace {
  enum class Prepend { kAlways, kFirst, kNever };

  static absl::StatusOr<Metaspace> Parse(const Json& component);

  std::string marker;  // Stands for a space.
  Prepend prepend = Prepend::kAlways;
  bool split = true;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_TOKENIZER_COMPONENT_H_
