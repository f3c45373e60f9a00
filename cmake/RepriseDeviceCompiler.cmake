# Runs a vendor's compiler on .cu files. It gets only the flags built here, never the host
# compiler's: mcc, for one, refuses -pthread. The host compiler links the objects.
if(POLICY CMP0116)
  cmake_policy(SET CMP0116 NEW)
endif()

# The compiler and its flags, for one way to name the language and one to name architectures.
function(_reprise_device_command name language architecture_flag architectures out)
  _reprise_get(${name} ROOT COMPILER HOST_FLAG_PREFIX INCLUDE_DIRECTORIES)
  _reprise_get(package INCLUDE_DIR)
  string(TOUPPER ${name} upper)
  foreach(architecture IN LISTS architectures)
    string(REPLACE "<arch>" "${architecture}" flag "${architecture_flag}")
    string(APPEND language " ${flag}")
  endforeach()
  separate_arguments(flags UNIX_COMMAND "${language} ${REPRISE_${upper}_FLAGS}")
  string(REPLACE "<root>" "${ROOT}" flags "${flags}")
  set(includes "${INCLUDE_DIR}" ${INCLUDE_DIRECTORIES} "${ROOT}/include")
  list(REMOVE_ITEM includes /usr/include)
  list(TRANSFORM includes PREPEND -I)
  set(${out} "${ROOT}/bin/${COMPILER}" ${flags} -std=c++17 ${HOST_FLAG_PREFIX}-fPIC
      ${HOST_FLAG_PREFIX}-fvisibility=hidden ${includes}
      "-DREPRISE_GPU_DIALECT=\"reprise/dialect/${name}.h\"" "-DREPRISE_GPU_BACKEND=\"${name}\""
      PARENT_SCOPE)
endfunction()

# Compiles a small kernel. On failure, appends the command and its output to `log`.
function(_reprise_try_device_command command log out)
  set(folder "${CMAKE_BINARY_DIR}/CMakeFiles/reprise")
  file(WRITE "${folder}/probe.cu" [[
#include "reprise/kernel.h"
namespace gpu = reprise::gpu;
__global__ void Probe(gpu::Half* x) { *x = gpu::FromFloat<gpu::Half>(gpu::ShuffleXor(gpu::ToFloat(*x), 1)); }
bool Launch(gpu::Half* x) { return gpu::Launch(Probe, 1, 128, nullptr, x).ok(); }
]])
  file(REMOVE "${folder}/probe.o")
  execute_process(COMMAND ${command} -c probe.cu -o probe.o WORKING_DIRECTORY "${folder}"
                  RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(result EQUAL 0 AND EXISTS "${folder}/probe.o")
    set(${out} TRUE PARENT_SCOPE)
  else()
    list(JOIN command " " line)
    file(APPEND "${log}" "${line} -c ${folder}/probe.cu\nended with ${result}:\n${output}\n")
    set(${out} FALSE PARENT_SCOPE)
  endif()
endfunction()

# Sets `command` and `targets` in the caller to the first flags that work, or to nothing. Of the
# default architectures, it keeps those that the compiler takes.
function(_reprise_search_flags name chosen log)
  _reprise_get(${name} LANGUAGE_FLAGS ARCHITECTURE_FLAGS ARCHITECTURES HOST_FLAG_PREFIX)
  set(command "" PARENT_SCOPE)
  set(targets "" PARENT_SCOPE)
  # A vendor's clang takes the newest GCC on the machine, which may have no C++ headers.
  set(languages ${LANGUAGE_FLAGS})
  set(headers ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  list(FILTER headers INCLUDE REGEX "/c\\+\\+/")
  if(headers AND NOT HOST_FLAG_PREFIX)
    list(JOIN headers "' -stdlib++-isystem '" headers)
    list(TRANSFORM LANGUAGE_FLAGS APPEND " -stdlib++-isystem '${headers}'")
    list(APPEND languages ${LANGUAGE_FLAGS})
  endif()
  foreach(language IN LISTS languages)
    foreach(flag IN LISTS ARCHITECTURE_FLAGS)
      set(taken ${chosen})
      if(NOT chosen)
        set(taken ${ARCHITECTURES})
      endif()
      _reprise_device_command(${name} "${language}" "${flag}" "${taken}" attempt)
      _reprise_try_device_command("${attempt}" "${log}" works)
      if(NOT works)
        set(taken "")
      endif()
      if(NOT works AND NOT chosen)
        foreach(architecture IN LISTS ARCHITECTURES)
          set(more ${taken} ${architecture})
          _reprise_device_command(${name} "${language}" "${flag}" "${more}" attempt)
          _reprise_try_device_command("${attempt}" "${log}" works)
          if(works)
            set(taken ${more})
          endif()
        endforeach()
      endif()
      if(taken)
        _reprise_device_command(${name} "${language}" "${flag}" "${taken}" found)
        set(command "${found}" PARENT_SCOPE)
        set(targets "${taken}" PARENT_SCOPE)
        return()
      endif()
    endforeach()
  endforeach()
endfunction()

# Gives the reason in `out` if the SDK's compiler does not work. Only success is cached.
function(_reprise_choose_flags name out)
  string(TOUPPER ${name} upper)
  set(REPRISE_${upper}_ARCHITECTURES "" CACHE STRING
      "Targets of ${name} kernels; if empty, all known ones that the compiler takes")
  set(REPRISE_${upper}_FLAGS "" CACHE STRING "More flags for the ${name} compiler")
  set(chosen ${REPRISE_${upper}_ARCHITECTURES})
  _reprise_get(${name} ROOT COMPILER LANGUAGE_FLAGS ARCHITECTURE_FLAGS ARCHITECTURES)
  _reprise_device_command(${name} "" "" "" base)
  file(TIMESTAMP "${ROOT}/bin/${COMPILER}" built)
  string(MD5 key "${base} ${built} ${chosen} ${LANGUAGE_FLAGS} ${ARCHITECTURE_FLAGS} ${ARCHITECTURES}")
  set(cached _reprise_${name}_${key})
  if(NOT ${cached}_targets)
    set(log "${CMAKE_BINARY_DIR}/CMakeFiles/reprise/${name}-compiler.log")
    file(WRITE "${log}" "")
    _reprise_search_flags(${name} "${chosen}" "${log}")
    if(NOT targets)
      file(READ "${log}" first LIMIT 1500)
      string(REPLACE "\n" "\n  " first "${first}")
      string(CONCAT problem "${ROOT}/bin/${COMPILER} cannot compile a kernel. Check "
             "REPRISE_${upper}_ARCHITECTURES and REPRISE_${upper}_FLAGS. ${log} has every attempt, "
             "and begins:\n  ${first}")
      set(${out} "${problem}" PARENT_SCOPE)
      return()
    endif()
    set(${cached}_command "${command}" CACHE INTERNAL "")
    set(${cached}_targets "${targets}" CACHE INTERNAL "")
  endif()
  _reprise_set(${name} DEVICE_COMMAND ${${cached}_command})
  list(JOIN ${cached}_targets ", " targets)
  _reprise_set(${name} TARGETS "${targets}")
  set(${out} "" PARENT_SCOPE)
endfunction()

# A loadable library on one vendor's runtime, which exports only what is marked. The vendor's
# compiler takes the .cu sources, with FLAGS, and the host compiler the rest.
#   _reprise_add_module(<target> <sdk> SOURCES <file>... [FLAGS <flag>...])
function(_reprise_add_module target name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;FLAGS")
  _reprise_get(${name} DEVICE_COMMAND RUNTIME_FILE)
  _reprise_get(package INCLUDE_DIR)
  add_library(${target} MODULE)
  set(folder "${CMAKE_CURRENT_BINARY_DIR}/CMakeFiles/${target}.dir")
  file(MAKE_DIRECTORY "${folder}")
  foreach(source IN LISTS arg_SOURCES)
    get_filename_component(source "${source}" ABSOLUTE)
    if(NOT source MATCHES "\\.cu$")
      target_sources(${target} PRIVATE "${source}")
      continue()
    endif()
    get_filename_component(file "${source}" NAME)
    string(MD5 unique "${source}")
    string(SUBSTRING ${unique} 0 8 unique)
    set(object "${folder}/${file}.${unique}.o")
    set(tracking DEPFILE "${object}.d")
    set(tracking_flags -MD -MF "${object}.d")
    if(NOT POLICY CMP0116)  # Before CMake 3.20.
      file(RELATIVE_PATH known_as "${CMAKE_BINARY_DIR}" "${object}")
      list(APPEND tracking_flags -MT "${known_as}")
      if(NOT CMAKE_GENERATOR MATCHES "Ninja")
        set(tracking IMPLICIT_DEPENDS CXX "${source}")
      endif()
    endif()
    add_custom_command(OUTPUT "${object}"
                       COMMAND ${DEVICE_COMMAND} $<IF:$<CONFIG:Debug>,-O0,-O3> ${arg_FLAGS}
                               ${tracking_flags} -c "${source}" -o "${object}"
                       DEPENDS "${source}" ${tracking} COMMAND_EXPAND_LISTS VERBATIM
                       COMMENT "Building ${name} object ${file}")
    target_sources(${target} PRIVATE "${object}")
  endforeach()
  target_include_directories(${target} PRIVATE "${INCLUDE_DIR}")
  target_link_libraries(${target} PRIVATE reprise_sdk_${name})
  target_compile_features(${target} PRIVATE cxx_std_17)
  # An RPATH, unlike a RUNPATH, also serves the SDK's own dependencies, and comes before a
  # LD_LIBRARY_PATH that may hold another vendor's libcudart or libcublas.
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
  get_filename_component(libraries "${RUNTIME_FILE}" DIRECTORY)
  set_target_properties(${target} PROPERTIES LINKER_LANGUAGE CXX CXX_VISIBILITY_PRESET hidden
                        VISIBILITY_INLINES_HIDDEN ON INSTALL_RPATH "${libraries}"
                        INSTALL_RPATH_USE_LINK_PATH ON)
endfunction()
