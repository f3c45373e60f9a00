// From a checked collective to the library or the group's own link, in or out of a capture.
#ifndef REPRISE_COMM_COLLECTIVE_CALL_H_
#define REPRISE_COMM_COLLECTIVE_CALL_H_

#include <array>
#include <memory>
#include <string>
#include <utility>

#include "comm/library_link.h"
#include "reprise/comm/communicator.h"
#include "runtime/graph_state.h"

namespace reprise::comm {

struct CommunicatorState final : internal::GraphDependency {
  CommunicatorState(Group own_group, Device own_device)
      : group(std::move(own_group)), device(own_device) {}

  // An aborted library's nodes would run, and leave their outputs as they were.
  absl::Status Usable() const override { return group.status(); }

  const Group group;
  const Device device;
  int ranks_sharing_memory = 1;
  CollectiveMode mode = CollectiveMode::kStaged;
  std::string description;
  std::unique_ptr<LibraryLink> library;  // Null for kStaged.
};

struct CollectiveCall {
  const BufferView& dst() const { return buffers[0]; }
  const BufferView& src() const { return buffers[1]; }
  void SetMemory(const BufferView& new_dst, const BufferView& new_src) {
    collective.dst = new_dst.data();
    collective.src = new_src.data();
    buffers = {new_dst, new_src};
  }

  const char* name;
  backend::Collective collective;
  std::array<BufferView, 2> buffers;
  SourceLocation where;
};

absl::Status QueueCollective(const std::shared_ptr<CommunicatorState>& state, StreamView stream,
                             const CollectiveCall& call);

}  // namespace reprise::comm

#endif  // REPRISE_COMM_COLLECTIVE_CALL_H_
