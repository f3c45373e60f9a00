# reprise_add_kernels(<target> SOURCES <file>... [DESTINATION <folder>])
#
# Builds the sources once for each GPU SDK that is found, as <target>.<backend>.so beside <target>,
# which is a program or a shared library. REPRISE_FIND_KERNEL loads the right one at run time. The
# sources get the target's include folders and definitions. DESTINATION installs the results.
function(reprise_add_kernels target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" DESTINATION SOURCES)
  set(type "")
  if(TARGET ${target})
    get_target_property(type ${target} TYPE)
  endif()
  if(NOT type MATCHES "^(EXECUTABLE|SHARED_LIBRARY|MODULE_LIBRARY)$" OR NOT arg_SOURCES
     OR arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "Use reprise_add_kernels(<target> SOURCES <file>...), where <target> is a "
                        "program or shared library that has already been added")
  endif()
  target_compile_definitions(${target} PRIVATE "REPRISE_KERNEL_TARGET=\"${target}\"")

  # The system's own folder must keep its place at the end of the search.
  set(includes "$<FILTER:$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>,EXCLUDE,^(/usr/include)?$>")
  set(definitions "$<TARGET_PROPERTY:${target},COMPILE_DEFINITIONS>")
  # Where the target goes. Asking for its file would make each of the two depend on the other.
  set(kind LIBRARY)
  if(type STREQUAL "EXECUTABLE")
    set(kind RUNTIME)
  endif()
  set(folder "$<TARGET_GENEX_EVAL:${target},$<TARGET_PROPERTY:${target},${kind}_OUTPUT_DIRECTORY>>")
  get_target_property(default ${target} BINARY_DIR)
  if(CMAKE_CONFIGURATION_TYPES)
    set(per_configuration "/$<CONFIG>")
  endif()
  set(folder "$<IF:$<BOOL:${folder}>,${folder},${default}>${per_configuration}")

  _reprise_get(package SDKS)
  foreach(name IN LISTS SDKS)
    reprise_find_sdk(${name} found)
    if(NOT found)
      continue()
    endif()
    set(module ${target}.${name})
    _reprise_add_module(${module} ${name} SOURCES ${arg_SOURCES}
                        FLAGS "$<$<BOOL:${includes}>:-I$<JOIN:${includes},$<SEMICOLON>-I>>"
                              "-D$<JOIN:${definitions},$<SEMICOLON>-D>")
    target_include_directories(${module} PRIVATE "${includes}")
    target_compile_definitions(${module} PRIVATE "${definitions}")
    set_target_properties(${module} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${folder}")
    add_dependencies(${target} ${module})
    if(arg_DESTINATION)
      install(TARGETS ${module} LIBRARY DESTINATION "${arg_DESTINATION}")
    endif()
  endforeach()
endfunction()
