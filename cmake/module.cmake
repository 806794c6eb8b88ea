# add_module(FOLDER DEPENDENCY...) makes a library of the C files in src/FOLDER, named as the folder
# with "_" for "/", and its tests.
function(add_module folder)
    string(REPLACE "/" "_" name ${folder})
    file(GLOB sources CONFIGURE_DEPENDS src/${folder}/*.c)
    list(FILTER sources EXCLUDE REGEX "/main\\.c$")
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC ${ARGN})
    add_module_tests(${folder} ${name})
endfunction()

# In tests/FOLDER, each test_*.c becomes a cmocka test of the library NAME, and each probe_*.c a
# program that the Python tests drive; other C files there are linked into all of those.
function(add_module_tests folder name)
    if(NOT SAMEWISE_TESTS)
        return()
    endif()

    file(GLOB programs CONFIGURE_DEPENDS tests/${folder}/test_*.c tests/${folder}/probe_*.c)
    file(GLOB support CONFIGURE_DEPENDS tests/${folder}/*.c)
    list(FILTER support EXCLUDE REGEX "/(test|probe)_[^/]*$")
    foreach(source ${programs})
        get_filename_component(program ${source} NAME_WE)
        add_executable(${program} ${source} ${support})
        target_include_directories(${program} PRIVATE tests)
        target_link_libraries(${program} ${name} PkgConfig::cmocka)
        set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
        if(program MATCHES "^test_")
            add_test(NAME ${program} COMMAND ${program})
        endif()
    endforeach()
endfunction()

# add_optional(MODULE FILE PACKAGE) is for a file that needs only the headers of a pkg-config
# package, since it loads the library at run time. Without them, its namesake in absent/ takes its
# place. The tests need the real one.
function(add_optional module file package)
    pkg_check_modules(${package} QUIET ${package})
    if(${package}_FOUND)
        target_include_directories(${module} SYSTEM PRIVATE ${${package}_INCLUDE_DIRS})
    elseif(SAMEWISE_TESTS)
        message(FATAL_ERROR "The tests need the package ${package}")
    else()
        set_source_files_properties(src/${module}/${file} PROPERTIES HEADER_FILE_ONLY ON)
        target_sources(${module} PRIVATE src/${module}/absent/${file})
    endif()
endfunction()
