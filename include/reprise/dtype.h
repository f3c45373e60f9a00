// Element types of tensors.
#ifndef REPRISE_DTYPE_H_
#define REPRISE_DTYPE_H_

#include <cstddef>
#include <cstdint>

namespace reprise {

enum class DType : uint8_t { kF32, kF16, kBf16, kI32, kI8 };

constexpr size_t SizeOf(DType dtype) {
  if (dtype == DType::kI8) return 1;
  return dtype == DType::kF16 || dtype == DType::kBf16 ? 2 : 4;
}

constexpr bool IsFloat(DType dtype) { return dtype != DType::kI32 && dtype != DType::kI8; }

constexpr const char* DTypeName(DType dtype) {
  switch (dtype) {
    case DType::kF32:
      return "f32";
    case DType::kF16:
      return "f16";
    case DType::kBf16:
      return "bf16";
    case DType::kI32:
      return "i32";
    case DType::kI8:
      return "i8";
  }
  return "unknown";
}

}  // namespace reprise

#endif  // REPRISE_DTYPE_H_
