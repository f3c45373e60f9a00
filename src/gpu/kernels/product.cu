// The patches that turn a convolution into a matrix product.
#include <algorithm>
#include <cstdint>

#include "gpu/kernels/elements.h"
#include "gpu/portable_kernels.h"

namespace reprise::gpu {
namespace {

constexpr int kUnfoldThreads = 128;

// A thread has one pixel of y, for a share of the images and channels.
template <class Bits>
__global__ __launch_bounds__(kUnfoldThreads) void Unfold(const backend::UnfoldParams p) {
  const int64_t pixel = int64_t{blockIdx.x} * kUnfoldThreads + threadIdx.x;
  if (pixel >= p.count) return;
  const int64_t top = (p.first + pixel) / p.y_width * p.down.stride - p.down.padding;
  const int64_t left = (p.first + pixel) % p.y_width * p.across.stride - p.across.padding;
  for (int64_t image = blockIdx.z; image < p.images; image += gridDim.z) {
    for (int64_t channel = blockIdx.y; channel < p.channels; channel += gridDim.y) {
      const Bits* const plane =
          static_cast<const Bits*>(p.x) + image * p.image_stride + channel * p.channel_stride;
      Bits* patch = static_cast<Bits*>(p.patches.data) + pixel +
                    (image * p.channels + channel) * p.down.taps * p.across.taps * p.patches.stride;
      for (int64_t i = 0, row = top; i < p.down.taps; ++i, row += p.down.dilation) {
        for (int64_t j = 0, column = left; j < p.across.taps; ++j, column += p.across.dilation) {
          const bool inside =
              row >= 0 && row < p.down.size && column >= 0 && column < p.across.size;
          *patch = inside ? plane[row * p.down.x_stride + column * p.across.x_stride] : Bits{0};
          patch += p.patches.stride;
        }
      }
    }
    if (p.bias == nullptr) continue;
    Bits* const y =
        static_cast<Bits*>(p.y.data) + image * p.y.batch_stride + pixel * p.y.column_stride;
    for (int64_t output = blockIdx.y; output < p.outputs; output += gridDim.y) {
      y[output * p.y.row_stride] = static_cast<const Bits*>(p.bias)[output];
    }
  }
}

backend::Result LaunchUnfold(const backend::UnfoldParams& p,
                             const backend::KernelContext& context) {
  const dim3 blocks(static_cast<unsigned>(DivideUp<int64_t>(p.count, kUnfoldThreads)),
                    static_cast<unsigned>(std::min(p.channels, kMaxGridSide)),
                    static_cast<unsigned>(std::min(p.images, kMaxGridSide)));
  return Launch(p.dtype == DType::kF32 ? &Unfold<uint32_t> : &Unfold<uint16_t>, blocks,
                kUnfoldThreads, context.stream, p);
}

}  // namespace

void AddProductKernels(backend::KernelTable& table) { table.unfold = {&LaunchUnfold}; }

}  // namespace reprise::gpu
