// Scratch for kernels that work on one row at a time.
#ifndef REPRISE_CPU_KERNELS_ROW_ROOMS_H_
#define REPRISE_CPU_KERNELS_ROW_ROOMS_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "cpu/team.h"
#include "reprise/backend/rounding.h"
#include "reprise/device_properties.h"

namespace reprise::cpu {

// A room of `size` elements for each thread, or for each row if those are fewer.
template <class T>
struct RowRooms {
  size_t Bytes(const DeviceProperties& device) const {
    return sizeof(T) * static_cast<size_t>(size * std::min<int64_t>(rows, device.multiprocessors));
  }

  // Calls body(row, room) for every row. `cost` is about how many elements one row touches.
  template <class Body>
  void Run(Team& team, void* scratch, int64_t cost, const Body& body) const {
    const int64_t batch = 8192 / cost + 1;
    team.Run(DivideUp(rows, batch), [&](int64_t begin, int64_t end, int thread) {
      for (int64_t row = begin * batch; row < std::min(end * batch, rows); ++row) {
        body(row, static_cast<T*>(scratch) + (rows < team.size() ? row : thread) * size);
      }
    });
  }

  int64_t rows, size;
};

}  // namespace reprise::cpu

#endif  // REPRISE_CPU_KERNELS_ROW_ROOMS_H_
