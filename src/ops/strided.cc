#include "ops/strided.h"

#include "runtime/overlap.h"

namespace reprise::ops {
namespace {

bool IsSameView(const TensorView& a, const TensorView& b) {
  bool same = a.data() == b.data() && a.dtype() == b.dtype() && a.shape() == b.shape();
  for (int axis = 0; same && axis < a.rank(); ++axis) {
    same = a.dim(axis) == 1 || a.stride(axis) == b.stride(axis);
  }
  return same;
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

absl::StatusOr<int> ResolveAxis(const char* name, const TensorView& view, int axis) {
  if (axis >= -view.rank() && axis < view.rank()) return axis < 0 ? axis + view.rank() : axis;
  return Invalid(name, " is ", view.ToString(), ", which has no axis ", axis);
}

absl::Status CheckDType(const char* name, const TensorView& view, DType dtype) {
  if (view.present() && view.dtype() == dtype) return absl::OkStatus();
  return Invalid(name, " is ", view.ToString(), ", but must be ", DTypeName(dtype));
}

absl::StatusOr<TensorView> BroadcastTo(const char* name, const TensorView& view,
                                       const char* target_name, const TensorView& target) {
  if (view.present() && view.shape() == target.shape()) return view;
  const TensorView repeated = view.Broadcast(target.shape());
  if (repeated.valid()) return repeated;
  return Invalid(name, " is ", view.ToString(), ", which does not broadcast to ", target_name, ", ",
                 target.ToString(), "; counting from the last, each axis must match or be 1");
}

absl::Status CheckOutputApart(const char* name, const TensorView& output,
                              std::initializer_list<const TensorView*> inputs,
                              std::initializer_list<const TensorView*> replaceable) {
  REPRISE_RETURN_IF_ERROR(CheckOutput(name, output, {}));
  for (const TensorView* input : inputs) {
    if (!MayShareMemory(output, *input)) continue;
    return Invalid(name, " overlaps another argument, ", input->ToString());
  }
  for (const TensorView* input : replaceable) {
    if (IsSameView(output, *input) || !MayShareMemory(output, *input)) continue;
    return Invalid(name, " overlaps another argument, ", input->ToString(),
                   ", without being the same elements");
  }
  return absl::OkStatus();
}

}  // namespace reprise::ops
