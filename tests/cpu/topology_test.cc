#include "cpu/topology.h"

#include <cstdlib>
#include <vector>

#include "support/test_support.h"

namespace reprise::cpu {
namespace {

backend::Result PlaceWith(const char* variable, const char* value,
                          std::vector<Placement>* placements) {
  setenv(variable, value, 1);
  const backend::Result result = PlaceDevices(placements);
  unsetenv(variable);
  return result;
}

// Placements are never freed, so these stay reachable.
std::vector<Placement>& KeptPlacements() {
  static auto* const kept = new std::vector<Placement>;
  return *kept;
}

TEST(TopologyTest, DevicesShareCoresWhenThereAreTooFew) {
  std::vector<Placement>& placements = KeptPlacements();
  const size_t first = placements.size();
  ASSERT_TRUE(PlaceWith("REPRISE_CPU_DEVICES", "64", &placements).ok());
  ASSERT_EQ(placements.size(), first + 64);
  for (const Placement& placement : placements) {
    EXPECT_GE(placement.properties.multiprocessors, 1);
    EXPECT_STRNE(placement.properties.cpu_list, "");
  }
}

TEST(TopologyTest, TheThreadCountCanBeSet) {
  ASSERT_TRUE(PlaceWith("REPRISE_CPU_THREADS", "37", &KeptPlacements()).ok());
  EXPECT_EQ(KeptPlacements().back().properties.multiprocessors, 37);
}

TEST(TopologyTest, ABadCountNamesItsVariable) {
  for (const char* variable : {"REPRISE_CPU_DEVICES", "REPRISE_CPU_THREADS"}) {
    for (const char* value : {"0", "-1", "two", "2x", "1.5", "99999999999"}) {
      const backend::Result result = PlaceWith(variable, value, &KeptPlacements());
      EXPECT_EQ(result.code, Code::kInvalidArgument) << value;
      EXPECT_STREQ(result.call, variable);
    }
  }
}

}  // namespace
}  // namespace reprise::cpu
