// Device and pinned memory. Device pages are opened when device work starts, and sealed whenever
// the host could learn that none is running: a host access then ends in SIGSEGV.
#ifndef REPRISE_TESTS_STANDIN_CORE_MEMORY_H_
#define REPRISE_TESTS_STANDIN_CORE_MEMORY_H_

#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "core/error.h"

namespace reprise::standin {

// Where memory lives, if not on a device.
inline constexpr int kPinned = -1;
inline constexpr int kPageable = -2;

inline constexpr size_t kAlignment = 256;
// All ones is a NaN in every float format.
inline constexpr int kPoison = 0xff;

// A mapping whose data ends, up to alignment, at a page that always faults.
class Allocation {
 public:
  // Null if the host has no room. The first 32 MiB are poisoned; the rest is committed on use.
  static std::shared_ptr<Allocation> Map(int place, size_t bytes);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  int place() const { return place_; }
  char* data() const { return data_; }
  size_t bytes() const { return bytes_; }
  bool Holds(const void* start, size_t length) const;
  // Unlike Holds, counts the guard pages.
  bool Surrounds(const void* address) const;
  bool SetAccessible(bool accessible) const;

 private:
  Allocation() = default;

  int place_ = kPinned;
  char* mapping_ = nullptr;
  char* pages_ = nullptr;
  char* data_ = nullptr;
  size_t mapping_bytes_ = 0, page_bytes_ = 0, bytes_ = 0;
};

// Thread-safe.
class Memory {
 public:
  static Memory& Get();

  Error Allocate(int place, size_t bytes, void** data);
  void Free(const Allocation& allocation);
  // The allocation that surrounds `address`, or null.
  std::shared_ptr<Allocation> Find(const void* address);
  size_t FreeBytes(int device);

  void BeginDeviceWork();
  void EndDeviceWork();
  void SealIfIdle();

 private:
  Memory();
  void SetOpen(bool open);

  std::mutex mutex_;
  std::map<const void*, std::shared_ptr<Allocation>> allocations_;
  std::vector<size_t> free_bytes_;
  int running_ = 0;
  bool open_ = false;
};

}  // namespace reprise::standin

#endif  // REPRISE_TESTS_STANDIN_CORE_MEMORY_H_
