#include "reprise/status.h"

#include <cstddef>
#include <iterator>

#include "absl/strings/cord.h"

namespace reprise {
namespace {

constexpr absl::string_view kCodePayload = "reprise/code";

struct CodeRow {
  Code code;
  const char* name;
  absl::StatusCode canonical;
};

// Where codes share a canonical one, the first is what a foreign status maps to.
constexpr CodeRow kCodes[] = {
    {Code::kOk, "kOk", absl::StatusCode::kOk},
    {Code::kInternal, "kInternal", absl::StatusCode::kInternal},
    {Code::kInvalidArgument, "kInvalidArgument", absl::StatusCode::kInvalidArgument},
    {Code::kNotFound, "kNotFound", absl::StatusCode::kNotFound},
    {Code::kBadFile, "kBadFile", absl::StatusCode::kDataLoss},
    {Code::kUnavailable, "kUnavailable", absl::StatusCode::kUnavailable},
    {Code::kUnsupported, "kUnsupported", absl::StatusCode::kUnimplemented},
    {Code::kOutOfMemory, "kOutOfMemory", absl::StatusCode::kResourceExhausted},
    {Code::kNoDevice, "kNoDevice", absl::StatusCode::kNotFound},
    {Code::kEventNotReady, "kEventNotReady", absl::StatusCode::kUnavailable},
    {Code::kWrongDevice, "kWrongDevice", absl::StatusCode::kInvalidArgument},
    {Code::kNonFinite, "kNonFinite", absl::StatusCode::kInternal},
    {Code::kDeviceLost, "kDeviceLost", absl::StatusCode::kInternal},
    {Code::kUseAfterFree, "kUseAfterFree", absl::StatusCode::kFailedPrecondition},
    {Code::kNotAllowedInCapture, "kNotAllowedInCapture", absl::StatusCode::kFailedPrecondition},
    {Code::kCaptureInvalidated, "kCaptureInvalidated", absl::StatusCode::kFailedPrecondition},
    {Code::kCaptureUnjoined, "kCaptureUnjoined", absl::StatusCode::kFailedPrecondition},
    {Code::kEscapedTemporary, "kEscapedTemporary", absl::StatusCode::kFailedPrecondition},
    {Code::kStaleGraph, "kStaleGraph", absl::StatusCode::kFailedPrecondition},
    {Code::kGraphUpdateFailed, "kGraphUpdateFailed", absl::StatusCode::kFailedPrecondition},
    {Code::kIncompleteKey, "kIncompleteKey", absl::StatusCode::kFailedPrecondition},
    {Code::kForked, "kForked", absl::StatusCode::kFailedPrecondition},
};
static_assert(std::size(kCodes) == static_cast<size_t>(Code::kInternal) + 1);

const CodeRow& RowOf(Code code) {
  for (const CodeRow& row : kCodes) {
    if (row.code == code) return row;
  }
  return kCodes[1];
}

}  // namespace

absl::Status MakeStatus(Code code, absl::string_view message) {
  absl::Status status(RowOf(code).canonical, message);
  // One character is stored inline, so CodeOf reads it back without allocating.
  const char tag = static_cast<char>('A' + static_cast<int>(code));
  status.SetPayload(kCodePayload, absl::Cord(absl::string_view(&tag, 1)));
  return status;
}

Code CodeOf(const absl::Status& status) {
  if (const auto payload = status.GetPayload(kCodePayload); payload && payload->size() == 1) {
    return static_cast<Code>((*payload)[0] - 'A');
  }
  // A failed precondition of someone else's says nothing about which of ours it resembles.
  if (status.code() == absl::StatusCode::kFailedPrecondition) return Code::kInternal;
  for (const CodeRow& row : kCodes) {
    if (row.canonical == status.code()) return row.code;
  }
  return Code::kInternal;
}

const char* CodeName(Code code) { return RowOf(code).name; }

absl::Status Annotate(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  absl::Status annotated(status.code(), absl::StrCat(context, ": ", status.message()));
  status.ForEachPayload(
      [&](absl::string_view type, const absl::Cord& value) { annotated.SetPayload(type, value); });
  return annotated;
}

}  // namespace reprise
