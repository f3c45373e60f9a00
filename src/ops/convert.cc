#include "reprise/ops/convert.h"

#include <algorithm>
#include <array>

#include "absl/container/inlined_vector.h"
#include "ops/launcher.h"
#include "ops/strided.h"

namespace reprise::ops {
namespace {

backend::MapParams MapThatCopies(const TensorView& dst, const TensorView& src) {
  return {StridedOf(dst, src, TensorView()), ElementsOf(dst), ElementsOf(src), {}};
}

absl::Status CheckConcat(const TensorView& y, absl::Span<const TensorView> parts, int axis) {
  if (parts.empty()) return Invalid("there are no parts; give at least one");
  REPRISE_RETURN_IF_ERROR(RefuseI8("y", y));
  int64_t left = y.dim(axis);
  for (size_t i = 0; i < parts.size(); ++i) {
    const TensorView& part = parts[i];
    bool fits = part.dtype() == y.dtype() && part.rank() == y.rank();
    for (int other = 0; other < y.rank(); ++other) {
      fits &= other == axis || part.dim(other) == y.dim(other);
    }
    if (!fits) {
      return Invalid("part ", i, " is ", part.ToString(), " and y ", y.ToString(),
                     ", but they may differ only in the size of axis ", axis);
    }
    REPRISE_RETURN_IF_ERROR(CheckOutput("y", y, {&part}));
    if (left >= 0) left -= part.dim(axis);
  }
  if (left == 0) return absl::OkStatus();
  return Invalid("y is ", y.ToString(), ", but the parts add up to ", left < 0 ? "more" : "less",
                 " than that along axis ", axis);
}

}  // namespace

absl::Status Convert(StreamView stream, const TensorView& dst, const TensorView& src,
                     SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    if (!dst.present() || !src.present() || dst.shape() != src.shape()) {
      return Invalid("dst is ", dst.ToString(), " and src ", src.ToString(),
                     ", but they must have one shape");
    }
    REPRISE_RETURN_IF_ERROR(RefuseI8("dst", dst));
    REPRISE_RETURN_IF_ERROR(RefuseI8("src", src));
    REPRISE_RETURN_IF_ERROR(CheckOutput("dst", dst, {&src}));
    if (dst.empty()) return absl::OkStatus();
    return launcher.Launch(&backend::KernelTable::map, MapThatCopies(dst, src));
  };
  return RunOperator(stream, "Convert", std::tie(dst, src), std::tie(), where, run);
}

absl::Status Concat(StreamView stream, const TensorView& y, absl::Span<const TensorView> parts,
                    int axis, SourceLocation where) {
  constexpr size_t kBatch = backend::ConcatParams::kMaxParts;
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const int along, ResolveAxis("y", y, axis));
    REPRISE_RETURN_IF_ERROR(CheckConcat(y, parts, along));
    int64_t start = 0;
    for (size_t first = 0; first < parts.size(); first += kBatch) {
      std::array<backend::MapParams, kBatch> copies;
      int count = 0;
      for (const TensorView& part : parts.subspan(first, kBatch)) {
        if (!part.empty()) {
          copies[count++] = MapThatCopies(y.Slice(along, start, part.dim(along)), part);
        }
        start += part.dim(along);
      }
      if (count == 0) continue;
      REPRISE_RETURN_IF_ERROR(launcher.Launch(&backend::KernelTable::concat,
                                              backend::ConcatParams{copies.data(), count}));
    }
    return absl::OkStatus();
  };
  absl::InlinedVector<BufferView, kBatch + 1> buffers = {y.memory()};
  for (const TensorView& part : parts) buffers.push_back(part.memory());
  const auto arguments = [&] {
    GraphKey key(axis);
    key.AddLayout(y);
    for (const TensorView& part : parts) key.AddLayout(part);
    return key;
  };
  return RunWithBuffers(stream, "Concat", buffers, arguments, where, run);
}

}  // namespace reprise::ops
