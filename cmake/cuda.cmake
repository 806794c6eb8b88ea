# The CUDA back end is built if the toolkit is found. Nothing links against NVIDIA's libraries: the
# kernels are embedded as fat binaries, and the driver is loaded at run time.
option(SAMEWISE_CUDA "Build the CUDA back end, if nvcc is found" ON)
set(SAMEWISE_CUDA_ARCHITECTURES "sm_80;sm_90a;compute_80" CACHE STRING
    "What nvcc compiles the kernels for. With none, only the tests' emulator runs them")

# Sets `cuda_headers` to the folder of cuda.h, if there is a toolkit that is new enough.
function(find_cuda_toolkit)
    find_program(SAMEWISE_NVCC nvcc HINTS ENV CUDA_HOME PATH_SUFFIXES bin PATHS /usr/local/cuda)
    if(NOT SAMEWISE_NVCC)
        return()
    endif()
    execute_process(COMMAND ${SAMEWISE_NVCC} --version OUTPUT_VARIABLE about)
    string(REGEX MATCH "release ([0-9.]+)" release "${about}")
    if(NOT release OR CMAKE_MATCH_1 VERSION_LESS 12.4)
        message(WARNING "${SAMEWISE_NVCC} is older than 12.4, so the CUDA back end is left out")
        return()
    endif()
    execute_process(COMMAND ${SAMEWISE_NVCC} -E -x cu /dev/null OUTPUT_QUIET
                    RESULT_VARIABLE failure ERROR_VARIABLE complaint)
    if(failure)
        message(WARNING "nvcc does not work here, so the CUDA back end is left out: ${complaint}")
        return()
    endif()
    file(REAL_PATH ${SAMEWISE_NVCC} nvcc)
    get_filename_component(programs ${nvcc} DIRECTORY)
    find_path(headers cuda.h HINTS ${programs}/../include NO_CACHE REQUIRED)
    set(cuda_headers ${headers} PARENT_SCOPE)
endfunction()

# Compiles SOURCE to IMAGE. What ptxas says of registers and spills is kept beside it, as .log.
function(add_cuda_image image source)
    if(NOT SAMEWISE_CUDA_ARCHITECTURES)
        add_custom_command(OUTPUT ${image} COMMAND ${CMAKE_COMMAND} -E touch ${image})
        return()
    endif()
    foreach(code ${SAMEWISE_CUDA_ARCHITECTURES})
        string(REPLACE "sm_" "compute_" virtual ${code})
        list(APPEND codes_of_${virtual} ${code})
        list(APPEND virtuals ${virtual})
    endforeach()
    list(REMOVE_DUPLICATES virtuals)
    foreach(virtual ${virtuals})
        list(JOIN codes_of_${virtual} "," codes)
        list(APPEND targets "-gencode=arch=${virtual},code=[${codes}]")
    endforeach()

    # Same bits: as on the CPU, a multiply and an add are fused only where the source says so.
    file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
    add_custom_command(
        OUTPUT ${image}
        BYPRODUCTS ${image}.log
        COMMAND sh -c [["$@" 2> "$0" || { grep -v "^ptxas info" "$0"; false; }]] ${image}.log
                ${SAMEWISE_NVCC} -fatbin ${targets} -std=c++17 --fmad=false -Werror=all-warnings
                -Xptxas=-v -Xfatbin=-compress-all -I${PROJECT_SOURCE_DIR}/src
                -MD -MF ${image}.d -o ${image} ${source}
        DEPENDS ${source}
        DEPFILE ${image}.d
        COMMENT "Building CUDA kernels ${name}"
        VERBATIM)
endfunction()

# Gives MODULE the list `cuda_images`, with an image for each SOURCE.
function(embed_cuda_images module)
    set(folder ${PROJECT_BINARY_DIR}/cuda)
    foreach(source ${ARGN})
        get_filename_component(name ${source} NAME_WE)
        add_cuda_image(${folder}/${name}.fatbin ${source})
        list(APPEND images ${folder}/${name}.fatbin)
        string(APPEND embedded "EMBED(${name}_image, \"${folder}/${name}.fatbin\");\n")
        string(APPEND listed "${name}_image, ")
    endforeach()
    configure_file(cmake/cuda_images.c.in ${folder}/images.c @ONLY)
    set_source_files_properties(${folder}/images.c PROPERTIES OBJECT_DEPENDS "${images}")
    target_sources(${module} PRIVATE ${folder}/images.c)
endfunction()

# add_cuda_module(DEPENDENCY...) is add_module for backend/cuda. The tests need the real one.
function(add_cuda_module)
    if(SAMEWISE_CUDA)
        find_cuda_toolkit()
    endif()
    if(NOT cuda_headers AND SAMEWISE_CUDA AND SAMEWISE_TESTS)
        message(FATAL_ERROR "The tests need the CUDA toolkit, 12.4 or later")
    elseif(NOT cuda_headers)
        add_library(backend_cuda STATIC src/backend/cuda/absent/cuda.c)
        target_link_libraries(backend_cuda PUBLIC ${ARGN})
        return()
    endif()

    add_module(backend/cuda ${ARGN})
    target_include_directories(backend_cuda SYSTEM PRIVATE ${cuda_headers})
    file(GLOB cuda_sources CONFIGURE_DEPENDS src/backend/cuda/kernels/*.cu)
    embed_cuda_images(backend_cuda ${cuda_sources})
    if(SAMEWISE_TESTS)
        include(tests/backend/cuda/emulator/emulator.cmake)
    endif()
endfunction()
