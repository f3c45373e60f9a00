#include "core/api.h"
#include "core/memory.h"
#include "core/profile.h"
#include "core/state.h"

namespace reprise::standin {

Error CheckDevice(int device) {
  if (GetProfile().devices == 0) return Error::kNoDevice;
  return device >= 0 && device < GetProfile().devices ? Error::kNone : Error::kInvalidDevice;
}

Error GetDevice(int* device) {
  if (device == nullptr) return Error::kInvalidValue;
  *device = ThisThread().device;
  return CheckDevice(*device);
}

Error SetDevice(int device) {
  STANDIN_TRY(CheckDevice(device));
  ThisThread().device = device;
  return Error::kNone;
}

Error EnablePeerAccess(int peer) {
  Call call;
  STANDIN_TRY(Call::Admit());
  STANDIN_TRY(CheckDevice(peer));
  const int device = ThisThread().device;
  if (peer == device) return Error::kPeerUnsupported;
  return call->peers.emplace(device, peer).second ? Error::kNone : Error::kPeerAlreadyEnabled;
}

Error GetFreeMemory(size_t* bytes) {
  STANDIN_TRY(Call::Admit());
  if (bytes == nullptr) return Error::kInvalidValue;
  *bytes = Memory::Get().FreeBytes(ThisThread().device);
  return Error::kNone;
}

Error SynchronizeDevice() {
  Call call;
  Error error = Call::Admit();
  STANDIN_TRY(error);
  for (const auto& [handle, stream] : call->streams) {
    if (stream->device == ThisThread().device && stream->captured.capture != nullptr) {
      error = Violate(*stream->captured.capture, Error::kCaptureUnsupported);
    }
  }
  STANDIN_TRY(error);
  return call.Await(call.Tails(ThisThread().device), Patience::kBlock);
}

Error Allocate(Space space, size_t bytes, void** data) {
  STANDIN_TRY(Call::Admit());
  if (data == nullptr) return Error::kInvalidValue;
  *data = nullptr;
  STANDIN_TRY(Call().CheckUnsafeCall());
  if (bytes == 0) return Error::kNone;
  const int place = space == Space::kHost ? kPinned : ThisThread().device;
  return Memory::Get().Allocate(place, bytes, data);
}

Error Free(Space space, void* data) {
  Call call;
  STANDIN_TRY(Call::Admit());
  if (data == nullptr) return Error::kNone;
  STANDIN_TRY(call.CheckUnsafeCall());
  const std::shared_ptr<Allocation> allocation = Memory::Get().Find(data);
  if (allocation == nullptr || allocation->data() != data ||
      (allocation->place() == kPinned) != (space == Space::kHost)) {
    return Error::kInvalidValue;
  }
  STANDIN_TRY(call.Await(call.Tails(allocation->place()), Patience::kBlock));
  Memory::Get().Free(*allocation);
  return Error::kNone;
}

}  // namespace reprise::standin
