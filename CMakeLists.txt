cmake_minimum_required(VERSION 3.22)

# Ranks and KV transfers refuse another version, so raise it with any change of the arithmetic.
project(samewise VERSION 0.2.0 LANGUAGES C)

option(SAMEWISE_TESTS "Build the C tests, which need cmocka" OFF)
option(SAMEWISE_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(SAMEWISE_FUZZ "Build the fuzz targets with libFuzzer, which needs clang" OFF)
option(SAMEWISE_SANITIZE_THREADS "Build with ThreadSanitizer" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_FLAGS_RELEASE "-O2 -g") # Assertions stay on.
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The program and libsamewise are linked from the same objects, so they give the same bits.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-fno-semantic-interposition)

# Same bits: the compiler must never fuse a multiply and an add of its own accord.
add_compile_options(-ffp-contract=off -fno-math-errno)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Werror -Wno-missing-field-initializers
                    -Wno-unused-parameter
                    "$<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes;-Wmissing-prototypes>")
add_compile_definitions(_GNU_SOURCE SAMEWISE_VERSION="${PROJECT_VERSION}")
include_directories(src)
if(SAMEWISE_SANITIZE)
    add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all
                        -fno-omit-frame-pointer)
    add_link_options(-fsanitize=address,undefined)
elseif(SAMEWISE_SANITIZE_THREADS)
    add_compile_options(-O1 -fsanitize=thread)
    add_link_options(-fsanitize=thread)
endif()

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
foreach(package jansson libutf8proc libpcre2-8 libcrypto libssl libcurl libevent libevent_openssl
        libevent_pthreads libedit libxxhash hwloc minizip yaml-0.1 libjpeg libpng libwebp
        libwebpdemux sndfile soxr)
    pkg_check_modules(${package} QUIET IMPORTED_TARGET ${package})
    if(NOT ${package}_FOUND)
        list(APPEND missing ${package})
    endif()
endforeach()
if(missing)
    list(JOIN missing ", " missing)
    message(FATAL_ERROR "pkg-config does not find ${missing}. On Debian and Ubuntu, "
                        "`make dependencies` in samewise's source installs them.")
endif()
if(SAMEWISE_TESTS)
    pkg_check_modules(cmocka REQUIRED QUIET IMPORTED_TARGET cmocka)
    enable_language(CXX) # for the emulated GPU
    enable_testing()
endif()

include(cmake/kernels.cmake)
include(cmake/fuzz.cmake)
include(cmake/module.cmake)
include(cmake/cuda.cmake)

add_module(base PkgConfig::jansson PkgConfig::libutf8proc PkgConfig::hwloc Threads::Threads m
           ${CMAKE_DL_LIBS})
add_module(text/tokenizer base PkgConfig::libpcre2-8 PkgConfig::libcrypto)
add_module(text/template text_tokenizer)
add_module(text/grammar text_tokenizer PkgConfig::libxxhash)
add_module(text/schema text_grammar)
add_module(text/reply text_schema)
add_module(media base PkgConfig::libjpeg PkgConfig::libpng PkgConfig::libwebp
           PkgConfig::libwebpdemux PkgConfig::sndfile PkgConfig::soxr PkgConfig::libcurl
           PkgConfig::libcrypto)
add_module(checkpoint base PkgConfig::libpcre2-8 PkgConfig::minizip)
add_module(checkpoint/hub checkpoint media PkgConfig::libcurl PkgConfig::libcrypto)
add_module(plan checkpoint)
add_module(models plan)
add_module(backend plan)
add_module(backend/cpu backend kernels)
add_cuda_module(backend)
add_module(cluster backend PkgConfig::libcrypto)
add_optional(cluster world.c ompi-c)
add_optional(cluster fabric.c ucx)
add_module(transfer cluster PkgConfig::libevent PkgConfig::libevent_pthreads)
add_module(engine text_grammar media models backend_cpu backend_cuda transfer PkgConfig::libcrypto
           PkgConfig::libxxhash)
add_module(api engine text_reply text_tokenizer text_template checkpoint_hub)
file(GLOB api_parts CONFIGURE_DEPENDS src/api/*/*.c)
target_sources(api PRIVATE ${api_parts})
add_module(server api PkgConfig::libevent PkgConfig::libevent_pthreads PkgConfig::libevent_openssl
           PkgConfig::libssl)
file(GLOB web_files CONFIGURE_DEPENDS src/server/web/*)
set_source_files_properties(src/server/web.c PROPERTIES OBJECT_DEPENDS "${web_files}"
                            COMPILE_DEFINITIONS WEB_FOLDER="${PROJECT_SOURCE_DIR}/src/server/web")
add_module(flags api PkgConfig::yaml-0.1)
add_module(cli server flags PkgConfig::libedit)

add_executable(samewise src/cli/main.c)
target_link_libraries(samewise cli)

include(cmake/library.cmake)
include(cmake/install.cmake)

if(SAMEWISE_TESTS)
    include(tests/backend/cpu/kernels/harness.cmake)
    include(tests/reliability/faults.cmake)
endif()
