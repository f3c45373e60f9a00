#include "ops/arguments.h"

#include <string>

#include "absl/strings/str_join.h"
#include "runtime/overlap.h"

namespace reprise::ops {
namespace {

// The first axis gives the runs, and the rest of the view their width.
internal::Runs RunsOf(const TensorView& view) {
  const size_t bytes = view.memory().size();
  if (view.dim(0) <= 1) return {view.data(), bytes, 1, bytes};
  const auto rows = static_cast<size_t>(view.dim(0));
  const size_t pitch = static_cast<size_t>(view.stride(0)) * SizeOf(view.dtype());
  return {view.data(), bytes - (rows - 1) * pitch, rows, pitch};
}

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

}  // namespace

absl::Status NotFloat(const char* name, const TensorView& view) {
  return Invalid(name, " is ", view.ToString(), ", but must be f32, f16 or bf16");
}

absl::Status Mismatch(const char* name, const TensorView& view, DType dtype, Dims shape) {
  const std::string dims = absl::StrJoin(shape, ", ", [](std::string* out, int64_t dim) {
    out->append(dim == kAny ? "any" : std::to_string(dim));
  });
  return Invalid(name, " is ", view.ToString(), ", but must be ", DTypeName(dtype), "[", dims,
                 "] with its last axis contiguous");
}

absl::Status CheckStridedOutput(const char* name, const TensorView& output,
                                std::initializer_list<const TensorView*> inputs) {
  if (output.memory().read_only()) return Invalid(name, " is read-only");
  if (output.memory().size() == 0) return absl::OkStatus();
  if (!HasDistinctElements(output)) {
    return Invalid(name, " is ", output.ToString(), ", whose elements overlap");
  }
  for (const TensorView* input : inputs) {
    if (input->memory().size() != 0 && Overlap(RunsOf(output), RunsOf(*input))) {
      return Invalid(name, " overlaps another argument, ", input->ToString());
    }
  }
  return absl::OkStatus();
}

}  // namespace reprise::ops
