// Finding SDKs, and saying why their libraries do not load.
#include "doctor/fixture.h"

namespace reprise::test {
namespace {

using Sdks = DoctorFixture;

TEST_F(Sdks, AreFoundWithoutTheirPlugins) {
  variables["MUSA_ROOT"] = REPRISE_STANDINS "/sdks/musa5";
  variables["COREX_ROOT"] = REPRISE_STANDINS "/sdks/corex";
  variables["QY_ROOT"] = REPRISE_STANDINS "/sdks/qy";
  const Json backends = Backends();
  for (const char* name : {"cuda", "corex", "qy", "musa"}) {
    Json backend = Named(backends, name);
    EXPECT_EQ(backend["status"], "not built");
    EXPECT_EQ(backend["sdks"][0]["lacks"], Json::array());
    EXPECT_EQ(Named(backend["libraries"], "BLAS", "role")["loads"], true);
  }
  Json musa = Named(backends, "musa");
  EXPECT_EQ(musa["api_version"], "5.1");
  EXPECT_TRUE(HasProblem(musa, "no musa plug-in", "-DREPRISE_WITH_MUSA=ON"));
  EXPECT_EQ(Named(backends, "qy")["sdks"][0]["root"], REPRISE_STANDINS "/sdks/qy/sdk");
}

TEST_F(Sdks, AreFoundByTheCompilerOnThePath) {
  variables["PATH"] = REPRISE_STANDINS "/sdks/musa4/bin";
  EXPECT_THAT(Named(Named(Backends(), "musa")["sdks"], "mcc on the PATH", "found_by").dump(),
              HasSubstr("/sdks/musa4"));
}

TEST_F(Sdks, VersionsComeFromTheirFilesOrFolders) {
  Install(REPRISE_EMPTY_LIBRARY, "musa/lib/libmusart.so.5");
  scratch.Write("musa/version.json",
                R"({"mcc": {"version": "1"}, "musa_toolkits": {"version": "5.2.0"}})");
  Install(REPRISE_EMPTY_LIBRARY, "a \"b\" $c/lib64/libcudart.so");
  scratch.Write("a \"b\" $c/release-corex.txt", "Iluvatar CoreX SDK 4.4.0\r\n");
  Install(REPRISE_EMPTY_LIBRARY, "cuda-12.4/lib64/libcudart.so");
  scratch.Write("cuda-12.4/version.json", "[cut short");
  variables["MUSA_ROOT"] = scratch / "musa";
  variables["COREX_ROOT"] = scratch / "a \"b\" $c/";
  variables["CUDAToolkit_ROOT"] = scratch / "cuda-12.4";
  const Json backends = Backends();
  Json musa = Named(backends, "musa")["sdks"][0];
  EXPECT_EQ(musa["version"], "5.2.0");
  EXPECT_TRUE(HasProblem(Named(backends, "musa"), "no musa plug-in", "install the whole SDK"));
  EXPECT_EQ(musa["lacks"], Json({"bin/mcc", "include/musa_runtime.h", "libmusart.so"}));
  EXPECT_EQ(Named(backends, "corex")["sdks"][0]["version"], "4.4.0");
  EXPECT_EQ(Named(backends, "cuda")["sdks"][0]["version"], "12.4");
}

TEST_F(Sdks, AVariableThatNamesNoneIsAProblem) {
  variables["MUSA_ROOT"] = scratch / "nowhere";
  variables["QY_ROOT"] = scratch.path();
  variables["CUDA_HOME"] = REPRISE_STANDINS "/sdks/corex";
  variables["COREX_ROOT"] = REPRISE_STANDINS "/sdks/qy/sdk";
  const Json backends = Backends();
  EXPECT_TRUE(HasProblem(Named(backends, "musa"), "nowhere: no such folder", "set MUSA_ROOT"));
  EXPECT_TRUE(HasProblem(Named(backends, "qy"), "no libcurt.so", "set QY_ROOT"));
  EXPECT_TRUE(HasProblem(Named(backends, "corex"), "it holds the qy SDK", "set COREX_ROOT"));
  EXPECT_FALSE(HasProblem(Named(backends, "cuda"), "CUDA_HOME", ""));
}

TEST_F(Sdks, CoreXIsNotTakenForNvidiasBecauseOfItsNvcc) {
  for (const char* file : {"bin/clang++", "bin/nvcc", "include/cuda_runtime.h", "bin/ixsmi"}) {
    scratch.Write(std::string("corex/") + file, "");
  }
  Install(REPRISE_EMPTY_LIBRARY, "corex/lib64/libcudart.so");
  variables["COREX_ROOT"] = variables["CUDA_HOME"] = scratch / "corex";
  const Json backends = Backends();
  EXPECT_EQ(Named(backends, "corex")["sdks"][0]["root"], scratch / "corex");
  EXPECT_THAT(Named(backends, "cuda")["tried"].dump(), HasSubstr("it holds the corex SDK"));
}

TEST_F(Sdks, AMissingDriverLibraryNamesItsPackage) {
  Install(REPRISE_NEEDS_MUSA, "musa/lib/libmusart.so");
  variables["MUSA_ROOT"] = scratch / "musa";
  Json musa = Named(Backends(), "musa");
  EXPECT_EQ(Named(musa["libraries"], "runtime", "role")["loads"], false);
  EXPECT_TRUE(HasProblem(musa, "libmusa.so.100 is missing", "libmthreads-compute"));
}

TEST_F(Sdks, AFolderOffTheLoadersPathIsNamedAndTheCureWorks) {
  AddPlugins("musa", REPRISE_NEEDS_MUSART);
  Install(REPRISE_EMPTY_LIBRARY, "musa/lib/libmusart.so.100");
  variables["MUSA_ROOT"] = scratch / "musa";
  EXPECT_TRUE(HasProblem(Named(Backends(), "musa"), "not on the loader's path",
                         "add " + scratch / "musa/lib" + " to LD_LIBRARY_PATH"));
  variables["LD_LIBRARY_PATH"] = scratch / "musa/lib";
  EXPECT_EQ(Named(Backends(), "musa")["libraries"][0]["loads"], true);
}

TEST_F(Sdks, APluginOfAnotherReleaseMustBeRebuilt) {
  AddPlugins("musa", REPRISE_NEEDS_MUSART);
  variables["MUSA_ROOT"] = REPRISE_STANDINS "/sdks/musa5";
  EXPECT_TRUE(HasProblem(Named(Backends(), "musa"), "has libmusart.so.5 instead", "rebuild"));
}

TEST_F(Sdks, DamagedForeignAndCrashingLibrariesAreToldApart) {
  std::string foreign = FileText(REPRISE_EMPTY_LIBRARY);
  foreign[18] = 2;  // e_machine: SPARC.
  scratch.Write("crashes/lib/libmusart.so", foreign);
  scratch.Write("crashes/lib/libmublas.so", "cut");
  Install(REPRISE_AILING, "crashes/lib/libmccl.so.2");
  variables["MUSA_ROOT"] = scratch / "crashes";
  const Json musa = Named(Backends(), "musa");
  EXPECT_TRUE(HasProblem(musa, "libmusart.so is not built for this processor", "this machine"));
  EXPECT_TRUE(HasProblem(musa, "libmublas.so: file too short", "reinstall"));
  EXPECT_TRUE(HasProblem(musa, "libmccl.so.2 crashed", "driver"));
}

TEST_F(Sdks, TwoQyFoldersAreAProblemAndOneNamedTwiceIsNot) {
  Install(REPRISE_EMPTY_LIBRARY, "one/lib/libcurt.so");
  Install(REPRISE_EMPTY_LIBRARY, "two/lib/libcurt.so");
  std::filesystem::create_directory_symlink(scratch / "one", scratch / "alias");
  variables["LD_LIBRARY_PATH"] = scratch / "one/lib:" + scratch / "alias/lib/";
  EXPECT_FALSE(HasProblem(Named(Backends(), "qy"), "LD_LIBRARY_PATH has", ""));
  variables["LD_LIBRARY_PATH"] += ":" + scratch / "two/lib";
  EXPECT_TRUE(HasProblem(Named(Backends(), "qy"), "two/lib, which crashes", "keep only one"));
}

TEST_F(Sdks, AClashOfNamesIsBlamedOnTheFolderThatComesFirst) {
  variables["QY_ROOT"] = REPRISE_STANDINS "/sdks/qy";
  variables["LD_LIBRARY_PATH"] =
      REPRISE_STANDINS "/sdks/cuda/lib64:" REPRISE_STANDINS "/sdks/qy/sdk/lib";
  const Json backends = Backends();
  EXPECT_TRUE(HasProblem(Named(backends, "qy"), "libcublas.so clashes", "/sdks/cuda/lib64 off"));
  EXPECT_FALSE(HasProblem(Named(backends, "cuda"), "clashes", ""));
}

TEST_F(Sdks, APluginThatGetsAnotherVendorsRuntimeSaysWhose) {
  variables["REPRISE_PLUGIN_PATH"] = REPRISE_STANDINS "/corex";
  variables["LD_PRELOAD"] = REPRISE_STANDINS "/sdks/qy/sdk/lib/libcurt.so";
  variables["ASAN_OPTIONS"] = "verify_asan_link_order=0";
  Json corex = Named(Backends(), "corex");
  EXPECT_EQ(corex["status"], "no device");
  EXPECT_TRUE(HasProblem(corex, "the plug-in got qy's", "LD_PRELOAD"));
}

}  // namespace
}  // namespace reprise::test
