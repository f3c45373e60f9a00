include("${SOURCE}/tests/support/commands.cmake")

file(REMOVE_RECURSE "${SCRATCH}")
run("${CMAKE_COMMAND}" --install "${BUILD}" --prefix "${SCRATCH}/prefix")
file(RENAME "${SCRATCH}/prefix" "${PREFIX}")

file(GLOB_RECURSE installed RELATIVE "${PREFIX}" "${PREFIX}/*")
foreach(file IN LISTS installed)
  if(file MATCHES "standin")
    message(FATAL_ERROR "a stand-in was installed: ${file}")
  endif()
  # This covers the libraries' run paths as well as the package's files.
  file(STRINGS "${PREFIX}/${file}" lines REGEX "/(lib|include|prefix)")
  foreach(folder "${BUILD}/lib" "${SCRATCH}/prefix")
    string(FIND "${lines}" "${folder}" found)
    if(NOT found EQUAL -1)
      message(FATAL_ERROR "${file} refers to ${folder}")
    endif()
  endforeach()
endforeach()

build_example(consumer consumer)
