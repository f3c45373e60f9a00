function(run)
  execute_process(COMMAND ${ARGN} RESULT_VARIABLE result OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(NOT result EQUAL 0)
    message(FATAL_ERROR "${ARGN}\nfailed with ${result}:\n${output}")
  endif()
endfunction()

set(prefix "${SCRATCH}/moved prefix")
file(REMOVE_RECURSE "${SCRATCH}")
run("${CMAKE_COMMAND}" --install "${BUILD}" --prefix "${SCRATCH}/prefix")
file(RENAME "${SCRATCH}/prefix" "${prefix}")

file(GLOB_RECURSE installed RELATIVE "${prefix}" "${prefix}/*")
foreach(file IN LISTS installed)
  if(file MATCHES "standin")
    message(FATAL_ERROR "a stand-in was installed: ${file}")
  endif()
  # This covers the libraries' run paths as well as the package's files.
  file(STRINGS "${prefix}/${file}" lines REGEX "/(lib|include|prefix)")
  foreach(folder "${BUILD}/lib" "${SCRATCH}/prefix")
    string(FIND "${lines}" "${folder}" found)
    if(NOT found EQUAL -1)
      message(FATAL_ERROR "${file} refers to ${folder}")
    endif()
  endforeach()
endforeach()

run("${prefix}/bin/reprise" --help)
run("${CMAKE_COMMAND}" -S "${SOURCE}/examples/consumer" -B "${SCRATCH}/consumer" -G "${GENERATOR}"
    "-DCMAKE_PREFIX_PATH=${prefix}" "-DCMAKE_CXX_COMPILER=${COMPILER}" "-DCMAKE_CXX_FLAGS=${FLAGS}"
    "-Dabsl_DIR=${ABSL_DIR}")
run("${CMAKE_COMMAND}" --build "${SCRATCH}/consumer")
