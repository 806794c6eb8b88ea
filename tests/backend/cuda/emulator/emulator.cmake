# build/tests/emulator/libcuda.so.1 holds every kernel twice: as for Hopper, and as for the others.
set(emulator_folder ${PROJECT_BINARY_DIR}/tests/emulator)

file(GLOB emulator_sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*.c)
set_source_files_properties(${emulator_sources} PROPERTIES COMPILE_OPTIONS -fno-strict-aliasing)
foreach(source ${cuda_sources})
    get_filename_component(name ${source} NAME_WE)
    foreach(hopper 0 1)
        set(wrapper ${PROJECT_BINARY_DIR}/cuda/emulated/${name}_${hopper}.cpp)
        configure_file(${CMAKE_CURRENT_LIST_DIR}/kernels.cpp.in ${wrapper} @ONLY)
        list(APPEND emulated_kernels ${wrapper})
    endforeach()
endforeach()

# A GPU faults on a misaligned access, so those are caught in every build. Warnings are nvcc's job.
# The rest keeps the sanitized build short.
set(kernel_options -std=gnu++17 -O1 -g1 -w -fno-strict-aliasing -fno-exceptions -fno-rtti
    -fno-inline-functions-called-once -fno-sanitize=null,object-size,pointer-overflow
    -fsanitize=alignment -fno-sanitize-recover=all)
set_source_files_properties(${emulated_kernels} PROPERTIES COMPILE_OPTIONS "${kernel_options}")

add_library(emulator SHARED ${emulator_sources} ${emulated_kernels} src/base/memory.c)
target_include_directories(emulator PRIVATE ${CMAKE_CURRENT_LIST_DIR})
target_include_directories(emulator SYSTEM PRIVATE ${cuda_headers})
target_compile_options(emulator PRIVATE -fvisibility=hidden)
target_link_options(emulator PRIVATE -fsanitize=alignment)
target_link_libraries(emulator PkgConfig::jansson Threads::Threads m)
set_target_properties(emulator PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${emulator_folder})

# The stand-in for NCCL calls whichever driver the process has loaded.
add_library(nccl SHARED tests/backend/cuda/nccl/nccl.c src/base/memory.c)
target_include_directories(nccl SYSTEM PRIVATE ${cuda_headers})
target_link_libraries(nccl PkgConfig::jansson)
set_target_properties(nccl PROPERTIES SUFFIX .so.2 LIBRARY_OUTPUT_DIRECTORY tests/nccl)

# Each C test runs on an H100, and on the GPU with the least shared memory.
file(GLOB cuda_tests ${CMAKE_CURRENT_LIST_DIR}/../test_*.c)
foreach(source ${cuda_tests})
    get_filename_component(test ${source} NAME_WE)
    target_link_libraries(${test} backend_cpu) # the reference
    set(path LD_LIBRARY_PATH=${emulator_folder}:${PROJECT_BINARY_DIR}/tests/nccl)
    add_test(NAME ${test}_on_ampere COMMAND ${test})
    set_tests_properties(${test} PROPERTIES ENVIRONMENT ${path})
    set_tests_properties(${test}_on_ampere PROPERTIES
                         ENVIRONMENT "${path};SAMEWISE_EMULATOR=capability=86")
endforeach()
