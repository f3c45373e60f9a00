// How a collective combines the ranks' elements. Plain data, because plug-ins read it.
#ifndef REPRISE_COMM_REDUCTION_H_
#define REPRISE_COMM_REDUCTION_H_

#include <cstdint>

namespace reprise::comm {

// kMin and kMax may or may not give NaN where a rank has one. kAverage is for floats only.
enum class Reduction : uint8_t { kSum, kProduct, kMin, kMax, kAverage };

}  // namespace reprise::comm

#endif  // REPRISE_COMM_REDUCTION_H_
