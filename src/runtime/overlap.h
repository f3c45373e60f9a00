// Whether two strided ranges of memory share a byte.
#ifndef REPRISE_RUNTIME_OVERLAP_H_
#define REPRISE_RUNTIME_OVERLAP_H_

#include <cstddef>
#include <cstdint>

namespace reprise::internal {

// `rows` runs of `width` bytes, `pitch` apart. Neither count is 0.
struct Runs {
  uintptr_t begin() const { return reinterpret_cast<uintptr_t>(data); }
  uintptr_t end() const { return begin() + (rows - 1) * pitch + width; }

  const void* data;
  size_t width, rows, pitch;
};

// Errs towards true when ranges of different pitches interleave.
inline bool Overlap(const Runs& a, const Runs& b) {
  if (a.begin() > b.begin()) return Overlap(b, a);
  if (b.begin() >= a.end()) return false;
  if (a.rows == 1 || a.pitch == 0 || (b.rows > 1 && a.pitch != b.pitch)) return true;
  // Different columns of one matrix interleave without touching.
  const size_t column = (b.begin() - a.begin()) % a.pitch;
  return column < a.width || column + b.width > a.pitch;
}

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_OVERLAP_H_
