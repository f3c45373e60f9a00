#include "checkpoint/hub_fixture.h"

namespace reprise::decode {
namespace {

using HubWithoutCurlTest = test::HubTest;

TEST_F(HubWithoutCurlTest, SaysHowToGetTheModel) {
  EXPECT_ERROR(ResolveModel(kRepo), Code::kUnsupported, "this build has no libcurl");
}

}  // namespace
}  // namespace reprise::decode
