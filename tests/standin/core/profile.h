// The hardware that the stand-in pretends to be.
#ifndef REPRISE_TESTS_STANDIN_CORE_PROFILE_H_
#define REPRISE_TESTS_STANDIN_CORE_PROFILE_H_

#include <cstddef>

#include "standin/device.h"

namespace reprise::standin {

struct Profile {
  const char* name = "";
  const char* backend = "";
  int architecture = 80;
  int lanes = 32;
  bool has_graphs = true;
  bool has_bf16 = true;
  bool maps_host_memory = true;
  // A captured GEMM goes wrong if the leading dimension of its output is larger.
  int widest_replay = 0x7fffffff;
  int devices = 2;
  size_t memory_bytes = size_t{8} << 30;  // Of each device.
  int multiprocessors = 4;
  int shared_bytes = 48 << 10;
  int l2_bytes = 4 << 20;
  int max_threads = 1024;
  Index3 max_block = {1024, 1024, 64};
  Index3 max_grid = {0x7fffffff, 65535, 65535};
  int max_pitch = 0x7fffffff;
};

// Defined by the vendor's face.
Profile VendorProfile();

// The vendor's profile with the REPRISE_STANDIN_ settings applied. A bad setting ends the
// process with status 2, so that no test passes on hardware other than it asked for.
const Profile& GetProfile();

}  // namespace reprise::standin

#endif  // REPRISE_TESTS_STANDIN_CORE_PROFILE_H_
