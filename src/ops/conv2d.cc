#include "reprise/ops/conv2d.h"

#include <algorithm>

#include "ops/arguments.h"
#include "ops/launcher.h"
#include "ops/matmul.h"

namespace reprise::ops {
namespace {

// The patches of as many pixels and images as fit in this are multiplied at a time.
constexpr int64_t kConvPatchBytes = int64_t{32} << 20;
// Rows of patches start on 16-byte boundaries, which BLAS is fastest with.
constexpr int64_t kConvPixelStep = 8;

// Spatial axis 0 or 1.
absl::StatusOr<backend::ConvAxis> CheckConvAxis(int axis, const TensorView& x,
                                                const TensorView& weight,
                                                const Conv2dOptions& options) {
  const backend::ConvAxis result = {x.dim(2 + axis),       x.stride(2 + axis),
                                    weight.dim(2 + axis),  options.stride[axis],
                                    options.padding[axis], options.dilation[axis]};
  if (result.stride < 1 || result.dilation < 1 || result.padding < 0 ||
      std::max({result.stride, result.dilation, result.padding}) > INT32_MAX) {
    return Invalid("the stride is ", result.stride, ", the dilation ", result.dilation,
                   " and the padding ", result.padding,
                   ", but they must be at least 1, 1 and 0, and below 2^31");
  }
  if (result.size < 1 || std::max(result.size, result.taps) > INT32_MAX) {
    return Invalid("x is ", x.ToString(), " and the weight ", weight.ToString(),
                   ", but a height or width must be 1 to 2^31 - 1");
  }
  if (result.dilation * (result.taps - 1) >= result.size + 2 * result.padding) {
    return Invalid("the weight is ", weight.ToString(), ", which once dilated does not fit in x, ",
                   x.ToString(), ", once padded");
  }
  return result;
}

int64_t ConvolvedSize(const backend::ConvAxis& axis) {
  return (axis.size + 2 * axis.padding - axis.dilation * (axis.taps - 1) - 1) / axis.stride + 1;
}

// For all of y at once, and without the patches.
absl::StatusOr<backend::UnfoldParams> CheckConv2d(const TensorView& y, const TensorView& x,
                                                  const TensorView& weight,
                                                  const Conv2dOptions& options) {
  REPRISE_RETURN_IF_ERROR(CheckFloat("x", x));
  if (x.rank() != 4 || x.dim(1) == 0) {
    return Invalid("x is ", x.ToString(),
                   ", but must be [images, channels, height, width], with a channel or more");
  }
  const int64_t outputs = weight.dim(0);
  if (options.groups < 1 || x.dim(1) % options.groups != 0 || outputs % options.groups != 0) {
    return Invalid("groups is ", options.groups, ", but must divide the ", x.dim(1),
                   " channels and the ", outputs, " outputs");
  }
  REPRISE_RETURN_IF_ERROR(
      CheckTensor("the weight", weight, x.dtype(), {kAny, x.dim(1) / options.groups, kAny, kAny}));
  if (weight.empty()) return Invalid("the weight is ", weight.ToString(), ", which is empty");
  REPRISE_RETURN_IF_ERROR(CheckOptional("the bias", options.bias, x.dtype(), {outputs}));
  REPRISE_ASSIGN_OR_RETURN(const backend::ConvAxis down, CheckConvAxis(0, x, weight, options));
  REPRISE_ASSIGN_OR_RETURN(const backend::ConvAxis across, CheckConvAxis(1, x, weight, options));

  const int64_t height = ConvolvedSize(down);
  const int64_t width = ConvolvedSize(across);
  if (y.dtype() != x.dtype() || y.shape() != Dims{x.dim(0), outputs, height, width}) {
    return Invalid("y is ", y.ToString(), ", but must be ", DTypeName(x.dtype()), "[", x.dim(0),
                   ", ", outputs, ", ", height, ", ", width, "]");
  }
  const int64_t pixel_stride = width > 1 ? y.stride(3) : height > 1 ? y.stride(2) : 1;
  if (!y.empty() && ((height > 1 && y.stride(2) != width * pixel_stride) ||
                     (pixel_stride != 1 && outputs > 1 && y.stride(1) != 1))) {
    return Invalid("y is ", y.ToString(),
                   ", but must be channels first or channels last, with no gap between rows");
  }
  REPRISE_RETURN_IF_ERROR(CheckOutput("y", y, {&x}));
  const backend::MatrixBatch planes = {y.data(), y.stride(1), pixel_stride, y.stride(0)};
  return backend::UnfoldParams{x.dtype(),   x.dim(0),
                               x.dim(1),    outputs,
                               x.data(),    x.stride(0),
                               x.stride(1), down,
                               across,      width,
                               /*first=*/0, y.empty() ? 0 : height * width,
                               {},          ViewOf(options.bias).data(),
                               planes};
}

// Each group's outputs are its weights times its rows of the patches.
absl::Status ConvolvePart(const Launcher& launcher, const backend::UnfoldParams& part,
                          const TensorView& weight, int64_t groups) {
  REPRISE_RETURN_IF_ERROR(launcher.Launch(&backend::KernelTable::unfold, part));
  const int64_t outputs = part.outputs / groups;
  const int64_t inputs = weight.elements() / part.outputs;
  const int64_t group_patches = inputs * part.patches.stride;
  const backend::MatrixBatch weights = {weight.data(), inputs, 1, 0};
  const backend::MatrixBatch patches = {part.patches.data, part.patches.stride, 1, 0};
  return LaunchProducts(launcher,
                        {part.dtype, part.dtype, 1, outputs, part.count, inputs, weights, patches,
                         part.y, 1, part.bias == nullptr ? 0.0F : 1.0F},
                        {{groups, outputs * inputs, group_patches, outputs * part.y.row_stride},
                         {part.images, 0, groups * group_patches, part.y.batch_stride}});
}

}  // namespace

absl::Status Conv2d(StreamView stream, const TensorView& y, const TensorView& x,
                    const Weight& weight, const Conv2dOptions& options, SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const backend::UnfoldParams whole,
                             CheckConv2d(y, x, weight.view(), options));
    if (y.empty()) return absl::OkStatus();
    const auto element = static_cast<int64_t>(SizeOf(whole.dtype));
    const int64_t step_bytes =
        kConvPixelStep * whole.channels * whole.down.taps * whole.across.taps * element;
    const int64_t most_steps = std::max<int64_t>(kConvPatchBytes / step_bytes, 1);
    const int64_t steps = std::min((whole.count - 1) / kConvPixelStep + 1, most_steps);
    const int64_t pixels = steps * kConvPixelStep;
    const int64_t images = std::min(whole.images, most_steps / steps);
    REPRISE_ASSIGN_OR_RETURN(
        const Scratch patches,
        launcher.AllocateScratch(static_cast<size_t>(images * steps * step_bytes)));

    backend::UnfoldParams part = whole;
    part.patches = {patches.data, pixels};
    for (int64_t image = 0; image < whole.images; image += images) {
      part.images = std::min(images, whole.images - image);
      part.x = static_cast<const char*>(whole.x) + image * whole.image_stride * element;
      for (part.first = 0; part.first < whole.count; part.first += pixels) {
        part.count = std::min(pixels, whole.count - part.first);
        part.y = whole.y.From(image * whole.y.batch_stride + part.first * whole.y.column_stride,
                              whole.dtype);
        REPRISE_RETURN_IF_ERROR(ConvolvePart(launcher, part, weight.view(), options.groups));
      }
    }
    return absl::OkStatus();
  };
  return RunOperator(
      stream, "Conv2d", std::tie(y, x, weight.view(), ViewOf(options.bias)),
      std::tie(options.stride[0], options.stride[1], options.padding[0], options.padding[1],
               options.dilation[0], options.dilation[1], options.groups),
      where, run);
}

}  // namespace reprise::ops
