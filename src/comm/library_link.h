// One rank's communicator in a vendor's collective library.
#ifndef REPRISE_COMM_LIBRARY_LINK_H_
#define REPRISE_COMM_LIBRARY_LINK_H_

#include <atomic>
#include <future>
#include <memory>

#include "comm/group_state.h"
#include "reprise/backend/collectives.h"

namespace reprise::comm {

// The calls that join and leave can block for good, so they run on threads that can be left behind.
class LibraryLink final : private Supervised {
 public:
  // Collective, and every rank gets the same outcome. The group must outlive the result.
  static absl::StatusOr<std::unique_ptr<LibraryLink>> Join(const Group& group, Device device);

  LibraryLink(GroupState& group, Device device, backend::CollectiveLibrary& library, void* handle);
  LibraryLink(const LibraryLink&) = delete;
  LibraryLink& operator=(const LibraryLink&) = delete;
  ~LibraryLink();

  const char* name() const { return library_.name(); }
  void* handle() const { return handle_; }
  bool CanReduce(DType dtype, Reduction reduction) const {
    return (dtype != DType::kBf16 || has_bf16_) &&
           (reduction != Reduction::kAverage || has_average_);
  }

  // With the device current. Once the link is trusted, an error fails the group, since this rank is
  // then out of step.
  absl::Status Run(const char* name, const backend::Collective& call, void* stream);
  // A trial ends with one of these. The second releases the device from whatever is queued.
  void Trust() { trusted_ = true; }
  void Distrust();

 private:
  absl::Status GetAsyncError() override;
  void GiveUp() override;
  void Release(bool abort);

  GroupState& group_;
  const Device device_;
  backend::CollectiveLibrary& library_;
  void* const handle_;
  const bool has_bf16_;
  const bool has_average_;
  std::atomic<bool> trusted_{false};
  std::atomic<bool> in_call_{false};
  int ticks_since_failure_ = 0;
  std::future<absl::Status> released_;
};

}  // namespace reprise::comm

#endif  // REPRISE_COMM_LIBRARY_LINK_H_
