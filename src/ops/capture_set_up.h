// What operators need done before a capture begins. Loading this library installs the hook.
#ifndef REPRISE_OPS_CAPTURE_SET_UP_H_
#define REPRISE_OPS_CAPTURE_SET_UP_H_

#include "reprise/stream.h"

namespace reprise::ops {

// The kernel plug-in's state for the capture that `stream` is in, or null.
void* KernelStateOfCapture(StreamView stream);

}  // namespace reprise::ops

#endif  // REPRISE_OPS_CAPTURE_SET_UP_H_
