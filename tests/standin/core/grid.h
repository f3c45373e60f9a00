// Runs a kernel's grid.
#ifndef REPRISE_TESTS_STANDIN_CORE_GRID_H_
#define REPRISE_TESTS_STANDIN_CORE_GRID_H_

#include "core/error.h"
#include "standin/device.h"

namespace reprise::standin {

// Runs the blocks in order on the calling thread, each block's threads on fibers. A trap, or a
// barrier or warp call that can never complete, is explained on stderr and gives kLaunchFailure.
Error RunGrid(const Kernel& kernel, Index3 grid_size, Index3 block_size);

}  // namespace reprise::standin

#endif  // REPRISE_TESTS_STANDIN_CORE_GRID_H_
