// From a checked operator call to the device's kernels.
#ifndef REPRISE_OPS_LAUNCHER_H_
#define REPRISE_OPS_LAUNCHER_H_

#include "absl/types/span.h"
#include "reprise/backend/kernels.h"
#include "reprise/buffer.h"
#include "reprise/enqueue.h"

namespace reprise::ops {

// The device's kernels, loaded on first use, without the tuned ones if REPRISE_KERNELS=portable.
absl::StatusOr<const backend::Kernels*> KernelsFor(Device device);

// Launches the kernels of one operator call.
class Launcher {
 public:
  template <class Params>
  using Slot = backend::Kernel<Params> backend::KernelTable::*;

  Launcher(StreamView stream, void* native, const backend::Kernels& kernels, SourceLocation where)
      : stream_(stream),
        device_(stream.device()),
        native_(native),
        kernels_(kernels),
        where_(where) {}

  // The best kernel that accepts `params`, or null.
  template <class Params>
  const backend::Kernel<Params>* Find(Slot<Params> slot, const Params& params) const {
    for (const backend::KernelTable* table : {&kernels_.tuned, &kernels_.portable}) {
      const backend::Kernel<Params>& kernel = table->*slot;
      if (kernel.launch != nullptr &&
          (kernel.accepts == nullptr || kernel.accepts(params, device_.properties()))) {
        return &kernel;
      }
    }
    return nullptr;
  }

  template <class Params>
  absl::Status Launch(const backend::Kernel<Params>& kernel, const Params& params) const {
    const DeviceProperties& properties = device_.properties();
    Buffer scratch;
    if (kernel.scratch_bytes != nullptr) {
      REPRISE_ASSIGN_OR_RETURN(scratch, Scratch(kernel.scratch_bytes(params, properties)));
    }
    return ToStatus(device_,
                    kernel.launch(params, {&properties, device_.index(), native_, scratch.data()}));
  }

  template <class Params>
  absl::Status Launch(Slot<Params> slot, const Params& params) const {
    if (const auto* kernel = Find(slot, params)) return Launch(*kernel, params);
    return Error(Code::kUnsupported, device_.name(), " has no kernel for this dtype and size");
  }

  absl::StatusOr<Buffer> Scratch(size_t bytes) const {
    return Buffer::Allocate(stream_, bytes, where_);
  }

 private:
  const StreamView stream_;
  const Device device_;
  void* const native_;
  const backend::Kernels& kernels_;
  const SourceLocation where_;
};

// Declares `buffers`, then calls `body` with a Launcher. Checks belong in `body`, so that a capture
// ends with their error.
template <class Body>
absl::Status RunOperator(StreamView stream, const char* name, absl::Span<const BufferView> buffers,
                         SourceLocation where, const Body& body) {
  const auto launch = [&](void* native) -> absl::Status {
    const Device device = stream.device();
    for (const BufferView& buffer : buffers) {
      if (buffer.kind() == MemoryKind::kPinned && !device.Supports(Feature::kMappedPinnedMemory)) {
        return Error(Code::kUnsupported, "kernels on ", device.name(),
                     " cannot use pinned memory; copy it to the device");
      }
    }
    REPRISE_ASSIGN_OR_RETURN(const backend::Kernels* kernels, KernelsFor(device));
    return body(Launcher(stream, native, *kernels, where));
  };
  return Enqueue(stream, name, buffers, launch, where);
}

}  // namespace reprise::ops

#endif  // REPRISE_OPS_LAUNCHER_H_
