#include "reprise/graph_key.h"

#include <cstring>

#include "runtime/access.h"

namespace reprise {

void GraphKey::Add(double value) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof(bits));
  words_.push_back(bits);
}

void GraphKey::Add(const BufferView& view) {
  Add(reinterpret_cast<uintptr_t>(internal::Access::BlockOf(view)));
  Add(internal::Access::GenerationOf(view));
  Add(reinterpret_cast<uintptr_t>(view.data()));
  Add(view.size());
  Add(view.read_only());
}

void GraphKey::Add(const TensorView& view) {
  Add(view.memory());
  AddLayout(view);
}

void GraphKey::AddLayout(const TensorView& view) {
  Add(view.dtype());
  Add(view.rank());
  for (const int64_t dim : view.shape()) Add(dim);
  for (const int64_t stride : view.strides()) Add(stride);
}

}  // namespace reprise
