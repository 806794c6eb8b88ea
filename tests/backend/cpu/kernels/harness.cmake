# check_kernels holds every tier: those of this architecture, and all four in emulation.
file(GLOB harness CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/check_*.c)
add_executable(check_kernels ${harness})
target_link_libraries(check_kernels kernels)
set_target_properties(check_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
foreach(tier avx2 avx512 avx512_bf16 neon)
    add_tier(check_kernels emulated_${tier} ${tier} -DEMULATED -O1)
endforeach()
add_integer_tier(check_kernels emulated_avx2 avx2 -DEMULATED -O1)
add_integer_tier(check_kernels emulated_avx512_vnni avx512 -DEMULATED -DDOT_PRODUCTS -O1)
target_compile_definitions(check_kernels PRIVATE WITH_EMULATED_TIERS)
add_test(NAME check_kernels COMMAND check_kernels)

# On x86-64, check_kernels_arm holds the real NEON instructions, for qemu.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT SAMEWISE_SANITIZE)
    set(kernels ${PROJECT_SOURCE_DIR}/src/backend/cpu/kernels)
    set(cross aarch64-linux-gnu-gcc -std=c11 -D_GNU_SOURCE -I${PROJECT_SOURCE_DIR}/src -O3
        -ffp-contract=off -fno-math-errno -fno-schedule-insns -Wall -Werror)
    file(GLOB kernel_sources ${kernels}/*)
    macro(add_arm_table source prefix table tier)
        list(APPEND arm_tables arm_${prefix}_${table}.o)
        add_custom_command(OUTPUT arm_${prefix}_${table}.o DEPENDS ${kernel_sources} VERBATIM
            COMMAND ${cross} -DTIER_${tier} -DKERNELS=${prefix}_${table} -DKERNELS_NAME="${table}"
                    ${ARGN} -c ${kernels}/${source} -o arm_${prefix}_${table}.o)
    endmacro()
    foreach(name portable neon)
        add_arm_table(table.c kernels ${name} ${name})
        add_arm_table(integer_table.c integers ${name} ${name})
    endforeach()
    add_arm_table(integer_table.c integers neon_dot neon -march=armv8.2-a+dotprod -DDOT_PRODUCTS)
    add_custom_command(OUTPUT tests/check_kernels_arm DEPENDS ${harness} ${arm_tables}
        COMMAND ${cross} -static ${harness} ${kernels}/tiers.c ${arm_tables} -lm
                -o tests/check_kernels_arm)
    add_custom_target(cross_compiled ALL DEPENDS tests/check_kernels_arm)
endif()
