// Which ranks share a host.
#ifndef REPRISE_COMM_PLACEMENT_H_
#define REPRISE_COMM_PLACEMENT_H_

#include "absl/strings/string_view.h"
#include "reprise/comm/group.h"

namespace reprise::comm {

struct Neighbours {
  int index = 0;  // This rank's place among them.
  int count = 0;
  bool any_anywhere = false;  // Whether any rank at all has a neighbour.
};

// The ranks on this host that give the same `resource`, this one included. Collective.
absl::StatusOr<Neighbours> FindNeighbours(const Group& group, absl::string_view resource);

}  // namespace reprise::comm

#endif  // REPRISE_COMM_PLACEMENT_H_
