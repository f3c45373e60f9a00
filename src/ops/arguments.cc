#include "ops/arguments.h"

#include <string>

#include "absl/strings/str_join.h"

namespace reprise::ops {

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

}  // namespace reprise::ops
