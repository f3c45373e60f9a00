#include "reprise/ops/weight.h"

#include <utility>

#include "ops/encoded_weight.h"
#include "reprise/copy.h"
#include "reprise/enqueue.h"

namespace reprise::ops {

absl::Status RefuseWeightInCapture(StreamView stream, SourceLocation where) {
  const auto refuse_capture = [&](void*) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const CaptureInfo capture, stream.GetCaptureInfo());
    if (capture.status == CaptureStatus::kNone) return absl::OkStatus();
    return Error(Code::kNotAllowedInCapture, "it waits for the device; make weights beforehand");
  };
  return Enqueue(stream, "Weight::Create", {}, refuse_capture, where);
}

absl::StatusOr<Weight> Weight::Create(StreamView stream, DType dtype, Dims shape,
                                      absl::FunctionRef<absl::Status(const TensorView&)> fill,
                                      SourceLocation where) {
  REPRISE_RETURN_IF_ERROR(RefuseWeightInCapture(stream, where));
  REPRISE_ASSIGN_OR_RETURN(const size_t bytes, ByteSize(dtype, shape));
  REPRISE_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(stream, bytes, where));
  REPRISE_RETURN_IF_ERROR(fill(TensorView(buffer, dtype, shape)));
  REPRISE_RETURN_IF_ERROR(stream.Synchronize(where));
  Weight weight;
  weight.view_ = weight.outline_ = {buffer.view().AsReadOnly(), dtype, shape};
  weight.has_plain_copy_ = true;
  weight.plain_buffer_ = std::move(buffer);
  return weight;
}

absl::StatusOr<Weight> Weight::FromHost(StreamView stream, DType dtype, Dims shape,
                                        const void* elements, SourceLocation where) {
  return Create(
      stream, dtype, shape,
      [&](const TensorView& view) { return Upload(stream, view.memory(), elements, where); },
      where);
}

}  // namespace reprise::ops
