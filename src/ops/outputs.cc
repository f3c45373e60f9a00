#include "ops/outputs.h"

#include "ops/arguments.h"
#include "runtime/overlap.h"

namespace reprise::ops {
namespace {

// Whether some axis steps past all the others, and so on down: then no two elements coincide.
bool HasDistinctElements(const TensorView& view) {
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (view.dim(axis) <= 1) continue;
    int64_t inner_reach = 0;
    for (int other = 0; other < view.rank(); ++other) {
      if (other != axis && view.stride(other) <= view.stride(axis)) {
        inner_reach += (view.dim(other) - 1) * view.stride(other);
      }
    }
    if (view.stride(axis) <= inner_reach) return false;
  }
  return true;
}

// Runs that are `pitch` elements apart and cover the view.
internal::Runs RunsAtPitch(const TensorView& view, int64_t pitch) {
  size_t width = 1;
  size_t rows = 1;
  for (int axis = 0; axis < view.rank(); ++axis) {
    const int64_t reach = (view.dim(axis) - 1) * view.stride(axis);
    if (view.stride(axis) % pitch == 0) {
      rows += reach / pitch;
    } else {
      width += reach;
    }
  }
  const size_t element = SizeOf(view.dtype());
  return {view.data(), width * element, rows, pitch * element};
}

// Slices of one tensor along any axis are apart at the pitch of the axis outside that one.
bool ApartAtSomePitchOf(const TensorView& a, const TensorView& b) {
  const auto element = static_cast<int64_t>(SizeOf(b.dtype()));
  for (int axis = 0; axis < a.rank(); ++axis) {
    const auto pitch = a.stride(axis) * static_cast<int64_t>(SizeOf(a.dtype()));
    if (a.dim(axis) == 1 || pitch == 0 || pitch % element != 0) continue;
    if (!Overlap(RunsAtPitch(a, a.stride(axis)), RunsAtPitch(b, pitch / element))) return true;
  }
  return false;
}

bool MayShareMemory(const TensorView& a, const TensorView& b) {
  const auto whole = [](const TensorView& view) {
    return internal::Runs{view.data(), view.memory().size(), 1, view.memory().size()};
  };
  return !a.empty() && !b.empty() && Overlap(whole(a), whole(b)) && !ApartAtSomePitchOf(a, b) &&
         !ApartAtSomePitchOf(b, a);
}

}  // namespace

absl::Status CheckStridedOutput(const char* name, const TensorView& output, ViewList inputs,
                                ViewList replaceable) {
  if (output.memory().read_only()) return Invalid(name, " is read-only");
  if (output.memory().size() == 0) return absl::OkStatus();
  if (!HasDistinctElements(output)) {
    return Invalid(name, " is ", output.ToString(), ", whose elements overlap");
  }
  for (const TensorView* input : inputs) {
    if (!MayShareMemory(output, *input)) continue;
    return Invalid(name, " overlaps another argument, ", input->ToString());
  }
  for (const TensorView* input : replaceable) {
    if (SameElements(output, *input) || !MayShareMemory(output, *input)) continue;
    return Invalid(name, " overlaps another argument, ", input->ToString(),
                   ", without being the same elements");
  }
  return absl::OkStatus();
}

}  // namespace reprise::ops
