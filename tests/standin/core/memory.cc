#include "core/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "core/profile.h"

namespace reprise::standin {
namespace {

constexpr size_t kHugePage = 2 << 20;
constexpr size_t kMostPoisoned = 32 << 20;
constexpr size_t kMostPinned = size_t{1} << 40;

size_t RoundUp(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }

// Wraps to a huge number if `address` lies before `base`.
size_t Offset(const void* address, const void* base) {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(base);
}

}  // namespace

std::shared_ptr<Allocation> Allocation::Map(int place, size_t bytes) {
  const size_t page_bytes = RoundUp(bytes, sysconf(_SC_PAGESIZE));
  const size_t mapping_bytes = page_bytes + 2 * kHugePage;
  void* mapping =
      mmap(nullptr, mapping_bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  std::shared_ptr<Allocation> made(new Allocation);
  made->place_ = place;
  made->mapping_ = static_cast<char*>(mapping);
  made->mapping_bytes_ = mapping_bytes;
  made->pages_ = made->mapping_ + kHugePage - Offset(mapping, nullptr) % kHugePage;
  made->page_bytes_ = page_bytes;
  made->data_ = made->pages_ + page_bytes - RoundUp(bytes, kAlignment);
  made->bytes_ = bytes;
  // Sealing costs time for each page, so large ones make it cheap.
  madvise(made->pages_, page_bytes, MADV_HUGEPAGE);
  if (!made->SetAccessible(true)) return nullptr;
  std::memset(made->data_, kPoison, std::min(bytes, kMostPoisoned));
  return made;
}

Allocation::~Allocation() { munmap(mapping_, mapping_bytes_); }

bool Allocation::Holds(const void* start, size_t length) const {
  return Offset(start, data_) <= bytes_ && length <= bytes_ - Offset(start, data_);
}

bool Allocation::Surrounds(const void* address) const {
  return Offset(address, mapping_) < mapping_bytes_;
}

bool Allocation::SetAccessible(bool accessible) const {
  return mprotect(pages_, page_bytes_, accessible ? PROT_READ | PROT_WRITE : PROT_NONE) == 0;
}

Memory::Memory() : free_bytes_(GetProfile().devices, GetProfile().memory_bytes) {}

Memory& Memory::Get() {
  static auto* memory = new Memory;
  return *memory;
}

Error Memory::Allocate(int place, size_t bytes, void** data) {
  const std::lock_guard lock(mutex_);
  if (bytes > (place == kPinned ? kMostPinned : free_bytes_[place])) return Error::kOutOfMemory;
  const std::shared_ptr<Allocation> allocation = Allocation::Map(place, bytes);
  if (allocation == nullptr) return Error::kOutOfMemory;
  if (place != kPinned) {
    if (running_ == 0) SetOpen(false);
    if (!allocation->SetAccessible(open_)) return Error::kOutOfMemory;
    free_bytes_[place] -= bytes;
  }
  *data = allocation->data();
  allocations_[*data] = allocation;
  return Error::kNone;
}

void Memory::Free(const Allocation& allocation) {
  const std::lock_guard lock(mutex_);
  if (allocations_.erase(allocation.data()) != 0 && allocation.place() != kPinned) {
    free_bytes_[allocation.place()] += allocation.bytes();
  }
}

std::shared_ptr<Allocation> Memory::Find(const void* address) {
  const std::lock_guard lock(mutex_);
  auto near = allocations_.upper_bound(address);
  if (near != allocations_.end() && near->second->Surrounds(address)) return near->second;
  if (near != allocations_.begin() && (--near)->second->Surrounds(address)) return near->second;
  return nullptr;
}

size_t Memory::FreeBytes(int device) {
  const std::lock_guard lock(mutex_);
  return free_bytes_[device];
}

void Memory::BeginDeviceWork() {
  const std::lock_guard lock(mutex_);
  ++running_;
  SetOpen(true);
}

void Memory::EndDeviceWork() {
  const std::lock_guard lock(mutex_);
  --running_;
}

void Memory::SealIfIdle() {
  const std::lock_guard lock(mutex_);
  if (running_ == 0) SetOpen(false);
}

void Memory::SetOpen(bool open) {
  if (open == open_) return;
  open_ = open;
  for (const auto& [data, allocation] : allocations_) {
    if (allocation->place() != kPinned && !allocation->SetAccessible(open)) {
      std::perror("stand-in: mprotect on device memory");
      std::abort();
    }
  }
}

}  // namespace reprise::standin
