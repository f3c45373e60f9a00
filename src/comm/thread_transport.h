// The link between ranks that are threads of one process.
#ifndef REPRISE_COMM_THREAD_TRANSPORT_H_
#define REPRISE_COMM_THREAD_TRANSPORT_H_

#include <memory>
#include <vector>

#include "reprise/backend/collectives.h"

namespace reprise::comm {

// One for each rank, in order.
std::vector<std::unique_ptr<backend::Transport>> MakeThreadTransports(int size);

}  // namespace reprise::comm

#endif  // REPRISE_COMM_THREAD_TRANSPORT_H_
