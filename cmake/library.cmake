# libsamewise, and the Python package over it as it lies in the build folder.
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Where libsamewise is installed, under the prefix")
include(GNUInstallDirs)

file(GLOB library_sources CONFIGURE_DEPENDS src/library/*.c)
add_library(library SHARED ${library_sources})
target_link_libraries(library PRIVATE flags)
target_include_directories(library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                          $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)

# A detached thread may outlive samewise_close by a moment, so the code is never unloaded.
set(exports ${PROJECT_SOURCE_DIR}/src/library/exports.map)
target_link_options(library PRIVATE LINKER:--version-script=${exports} LINKER:-z,nodelete)
set_target_properties(library PROPERTIES OUTPUT_NAME samewise EXPORT_NAME samewise
                                         LINK_DEPENDS ${exports})
if(NOT SKBUILD) # A wheel cannot hold links.
    set_target_properties(library PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
endif()

file(RELATIVE_PATH program ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR}/samewise)
target_compile_definitions(library PRIVATE PROGRAM_FROM_LIBRARY="${program}")
add_module_tests(library library)
if(SAMEWISE_TESTS)
    add_executable(example_stream examples/stream.c)
    target_link_libraries(example_stream library)
    set_target_properties(example_stream PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
endif()

# PYTHONPATH=build/python then imports the sources, with this build's library.
set(package ${PROJECT_BINARY_DIR}/python/samewise)
file(REMOVE_RECURSE ${package})
file(MAKE_DIRECTORY ${package}/bin ${package}/lib)
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/python/samewise
     python/samewise/*.py)
foreach(entry ${entries})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/python/samewise/${entry} ${package}/${entry} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../../samewise ${package}/bin/samewise SYMBOLIC)
file(CREATE_LINK ../../../libsamewise.so ${package}/lib/libsamewise.so SYMBOLIC)
