// Users' functions that run in stream order.
#ifndef REPRISE_RUNTIME_HOST_FUNCTION_H_
#define REPRISE_RUNTIME_HOST_FUNCTION_H_

#include "reprise/status.h"

namespace reprise::internal {

// Refuses a blocking call from inside a host function, where it would wait for itself.
absl::Status CheckMayBlock(const char* call, SourceLocation where);

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_HOST_FUNCTION_H_
